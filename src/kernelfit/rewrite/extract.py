"""Writes images out as files that NVIDIA's tools take."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from kernelfit.formats import fatbin_writer
from kernelfit.formats.contents import FileContents, contents_of
from kernelfit.formats.mangling import demangle
from kernelfit.model.code import Artifact, Code, Image, Kind, file_name
from kernelfit.model.target import Target
from kernelfit.rewrite.output import refuse_overwrite, write_file

# An opaque image is of use only with its header, so it is written as a fatbin of one entry.
_SUFFIXES = {
    Kind.CUBIN: "cubin",
    Kind.PTX: "ptx",
    Kind.OPTIX_IR: "optixir",
    Kind.LTO: "lto.fatbin",
    Kind.OTHER: "fatbin",
}


class Extracted(NamedTuple):
    path: str
    source: str
    code: Code
    size: int


def safe_stem(path: str) -> str:
    return (
        re.sub(r"[^A-Za-z0-9_]+", "_", file_name(path).lstrip(".").partition(".")[0])[:80].strip("_")
        or "code"
    )


def _bytes(contents: FileContents, image: Image) -> bytes:
    if image.code.kind in (Kind.LTO, Kind.OTHER):
        return fatbin_writer.container([fatbin_writer.own_entry(contents.view, image)])
    data = contents.payload(image)
    return data.peek(data.size).rstrip(b"\0") if image.code.kind is Kind.PTX else data.peek(data.size)


@dataclass
class Extractor:
    folder: str
    inputs: list[str]
    targets: frozenset[Target]
    kinds: frozenset[Kind]
    kernels: tuple[str, ...]
    _taken: set[str] = field(default_factory=set)

    def _wanted(self, contents: FileContents, image: Image) -> bool:
        if image.code.target not in (self.targets or [image.code.target]):
            return False
        if image.code.kind not in (self.kinds or [image.code.kind]):
            return False
        symbols = contents.read_symbols(image) if self.kernels else None
        names = (
            spelled for name in (symbols.kernels if symbols else ()) for spelled in (name, demangle(name))
        )
        return not self.kernels or any(
            p in name or fnmatchcase(name, p) for name in names for p in self.kernels
        )

    def _name(self, start: str, suffix: str) -> str:
        names = (f"{start}{f'.{n}' * (n > 1)}.{suffix}" for n in range(1, len(self._taken) + 2))
        name = next(name for name in names if name.lower() not in self._taken)
        self._taken.add(name.lower())
        return os.path.join(self.folder, name)

    def _each(self, artifact: Artifact) -> Iterator[Extracted]:
        for number, module in enumerate(sorted(artifact.containers, key=lambda module: module.offset), 1):
            contents = contents_of(artifact)
            for image in (image for image in module.images if self._wanted(contents, image)):
                path = self._name(
                    f"{safe_stem(artifact.path)}-{number}.{image.code.target}", _SUFFIXES[image.code.kind]
                )
                refuse_overwrite(path, self.inputs)
                data = _bytes(contents, image)
                os.makedirs(self.folder, exist_ok=True)
                write_file(path, data)
                yield Extracted(path, artifact.path, image.code, len(data))

    def __call__(self, artifact: Artifact) -> list[Extracted]:
        return list(self._each(artifact))
