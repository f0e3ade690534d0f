__constant__ unsigned *frame;

extern "C" __global__ void __raygen__paint() { *frame = 1; }
