#include <stdio.h>
#include <stdlib.h>

#include "affine.h" /* from scale.ptx */
#include "reduce.h" /* from total.ptx */

#define CHECK(call)                                                      \
    do {                                                                 \
        cudaError_t error = (call);                                      \
        if (error != cudaSuccess) {                                      \
            fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error)); \
            exit(1);                                                     \
        }                                                                \
    } while (0)

struct Affine {
    float gain;
    double offset;
    int count;
};

int main(void) {
    float values[5] = {1, 2, 3, 4, 0}, bias = 0.25f, *device;
    struct Affine how = {2.0f, 0.5, 4};
    dim3 grid = {1, 1, 1}, block = {32, 1, 1};
    unsigned launches = 0;

    CHECK(cudaMalloc((void **)&device, sizeof values));
    CHECK(cudaMemcpy(device, values, sizeof values, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpyToSymbol(affine_bias, &bias, sizeof bias, 0, cudaMemcpyHostToDevice));
    CHECK(affine_scale_launch(grid, block, 0, 0, device, &how));
    CHECK(reduce_total_launch(grid, block, 0, 0, device, 4, device + 4));
    CHECK(cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost));
    CHECK(cudaMemcpyFromSymbol(&launches, affine_launches, sizeof launches, 0, cudaMemcpyDeviceToHost));
    printf("sum %g after %u launch\n", values[4], launches);
    return values[4] != 23.0f || launches != 1;
}
