#!/bin/sh
# From two PTX files to ./demo, with kernelfit and gcc alone. Arguments go to pack: try --gpu local --show-steps.
set -eu
here=$(dirname "$0")
cuda=${CUDA_HOME:-/usr/local/cuda}

kernelfit pack "$here/scale.ptx" -o affine.o --header affine.h "$@"
kernelfit pack "$here/total.ptx" -o reduce.o --header reduce.h "$@" \
    --signature "total(const float *values, unsigned count, float *sum)"
gcc -Wall "$here/main.c" affine.o reduce.o -o demo \
    -I. -isystem "$cuda/include" -L"$cuda/lib64" -L"$cuda/lib" -lcudart_static -ldl -lpthread -lrt
