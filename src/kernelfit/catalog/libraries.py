"""Names of NVIDIA's own libraries, as its Linux and Windows packages spell them."""

import re

NAMES = (
    r"cudart|cublas(?:lt)?|cudnn|cufftw?|curand|cusolver(?:mg)?|cusparse(?:lt)?|cutensor|cudss|cufile"
    r"|cupti|custatevec|nccl|nvshmem|npp[a-z]*|nvjpeg|nvcomp|nvinfer|nvrtc|nvjitlink"
)
_LIBRARY = re.compile(
    rf"(?:lib)?({NAMES})(?:64)?(?:_[a-z0-9_]+)?(?:[-.][0-9a-f]{{8,32}})?\.(?:so|dll|a|lib)\b"
)


def nvidia_library(file_name: str) -> str | None:
    """The library that a file or soname belongs to: `cudnn` for libcudnn_ops.so.9."""
    found = _LIBRARY.match(file_name.lower())
    return found[1] if found else None
