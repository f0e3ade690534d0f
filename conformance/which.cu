// Each image is built with a NUMBER of its own, so a launch shows which one the driver took.
extern "C" __global__ void which(unsigned *out) { *out = NUMBER; }
