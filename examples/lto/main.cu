#include <cmath>
#include <cstdio>

__device__ float step(float x, float rate);

__global__ void settle(float *values, float rate, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = i;
    for (int n = 0; n < steps; n++) x = step(x, rate);
    values[i] = x;
}

int main() {
    const int blocks = 4096, threads = 256, steps = 4096, runs = 20;
    float *values, last = 0, ms = 0;
    cudaEvent_t start, stop;
    cudaMalloc(&values, blocks * threads * sizeof(float));
    cudaEventCreate(&start);
    cudaEventCreate(&stop);
    for (int run = -1; run < runs; run++) {
        if (run == 0) cudaEventRecord(start);
        settle<<<blocks, threads>>>(values, 0.5f, steps);
    }
    cudaError_t error = cudaGetLastError();
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(error));
        return 1;
    }
    cudaEventRecord(stop);
    cudaMemcpy(&last, values + blocks * threads - 1, sizeof last, cudaMemcpyDeviceToHost);
    cudaEventElapsedTime(&ms, start, stop);
    printf("settled at %g in %.3f ms\n", last, ms / runs);
    return std::fabs(last - 2.0f) > 1e-5f;
}
