cmake_minimum_required(VERSION 3.19)
project(settle LANGUAGES CXX CUDA)

execute_process(COMMAND kernelfit cmake-dir OUTPUT_VARIABLE kernelfit_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(kernelfit REQUIRED)

add_executable(settle main.cu step.cu)
kernelfit_target_architectures(settle GPUS A100 H100 LTO)
kernelfit_check(settle GPUS A100 H100 B200)
