struct Affine {
    float gain;
    double offset;
    int count;
};

__constant__ float bias;
__device__ unsigned launches;

__global__ void scale(float *values, Affine how) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < how.count) values[i] = values[i] * how.gain + how.offset + bias;
    if (i == 0) launches++;
}
