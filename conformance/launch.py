"""Launches `which` from each fatbin named on standard input, and prints what it wrote, or null."""

import json
import sys
from ctypes import addressof, byref, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from kernelfit.device.bindings import Cuda


def written(cuda, path, out):
    api, module, kernel, value = cuda.api, c_void_p(), c_void_p(), c_uint()
    if cuda.load_module(module, Path(path).read_bytes())[0]:
        return None
    failed = (
        api.cuModuleGetFunction(byref(kernel), module, b"which")
        or api.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(addressof(out)), None)
        or api.cuMemcpyDtoH_v2(byref(value), out, c_size_t(4))
    )
    api.cuModuleUnload(module)
    return None if failed else value.value


def main():
    cuda, out = Cuda.load(), c_uint64()
    if cuda.use(0) or cuda.api.cuMemAlloc_v2(byref(out), c_size_t(4)):
        sys.exit("cannot use the GPU")
    json.dump([written(cuda, path, out) for path in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    main()
