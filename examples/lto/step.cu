// In a file of its own, so that only link-time optimisation can inline it.
__device__ float step(float x, float rate) { return x * rate + 1.0f; }
