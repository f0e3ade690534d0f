"""The pool of images: which.cu as real toolkits build it, one small fatbin for each kind, target and compression.

python -m conformance.images TOOLKIT_FOLDER...   writes images.tar.xz anew
"""

import io
import struct
import sys
import tarfile
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
POOL = HERE / "images.tar.xz"
TARGETS = [
    "35",
    "52",
    "61",
    "70",
    "75",
    "80",
    "86",
    "87",
    "89",
    "90",
    "90a",
    "100",
    "100a",
    "100f",
    "120",
    "120f",
]


def number(name):
    """What the kernel of that image writes."""
    return zlib.crc32(name.encode())


@cache
def pool():
    """By name: TOOLKIT-KIND-TARGET-COMPRESSION. A `concat` entry holds cubins for its target and one other."""
    with tarfile.open(POOL) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def fatbin(names):
    """One container with the entries of these images, in order."""
    body = b"".join(pool()[name][16:] for name in names)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def _recipes(cuda):
    from kernelfit.catalog import toolkits

    toolkit = toolkits.named(cuda.version)
    codecs = {"none": ["-no-compress"], "lz4": ["-Xfatbin=-compress-all"]}
    if toolkit.version >= (12, 8):
        codecs["zstd"] = [*codecs["lz4"], "--compress-mode=size"]
        codecs["lz4"] += ["--compress-mode=speed"]
    for target in (target.digits for target in toolkit.targets if target.digits in TARGETS):
        gencode = f"-gencode=arch=compute_{target},code={{}}_{target}".format
        for kind, form in (("cubin", "sm"), ("ptx", "compute")):
            for codec, flags in codecs.items():
                yield f"{cuda.version}-{kind}-{target}-{codec}", [gencode(form), *flags]
        if target.isdigit():
            yield f"{cuda.version}-lto-{target}-default", [gencode("lto"), "-rdc=true"]
        if toolkit.version >= (13, 5) and target.isdigit():
            other = "87" if int(target) < 100 else "121"
            second = f"-gencode=arch=compute_{other},code=sm_{other}"
            yield f"{cuda.version}-concat-{target}-zstd", [gencode("sm"), second, "--concat"]


def _build(cuda, name, flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "which.cu").write_bytes((HERE / "which.cu").read_bytes())
        cuda.nvcc("-fatbin", f"-DNUMBER={number(name)}u", *flags, "which.cu", "-o", "out", cwd=folder)
        return name, Path(folder, "out").read_bytes()


def main(*folders):
    from tests.cuda import Cuda

    jobs = [
        (cuda, *recipe)
        for cuda in (Cuda(Path(folder).absolute()) for folder in folders)
        for recipe in _recipes(cuda)
    ]
    with ThreadPoolExecutor(2) as workers:
        built = sorted(workers.map(lambda job: _build(*job), jobs))
    with tarfile.open(POOL, "w:xz") as archive:
        for name, data in built:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    print(f"{len(built)} images in {POOL}")


if __name__ == "__main__":
    main(*sys.argv[1:])
