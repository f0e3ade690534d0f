"""Device code: images, the modules that group them, and the files that hold those."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Protocol

from kernelfit.model.target import Target
from kernelfit.model.version import Version


class Kind(StrEnum):
    CUBIN = "cubin"
    PTX = "ptx"
    LTO = "lto"
    OPTIX_IR = "optix-ir"
    OTHER = "other"


class Compression(StrEnum):
    NONE = "none"
    LZ4 = "lz4"
    ZSTD = "zstd"
    UNKNOWN = "unknown"


class Loader(StrEnum):
    RUNTIME = "runtime"
    DRIVER = "driver"
    OPTIX = "optix"


class Role(StrEnum):
    PLAIN = "plain"
    BARE = "bare"
    """A file that is one image, with no fatbin round it."""
    LINK = "device-link"
    RELOCATABLE = "relocatable"
    STRAY = "stray"
    """Outside the standard sections: the library's own code loads or links it."""


class Code(NamedTuple):
    """All that a driver goes by when it chooses an image. Many images share one."""

    kind: Kind
    target: Target
    version: Version | None = None
    """PTX ISA, NVVM IR or cubin ABI version."""
    compression: Compression = Compression.NONE
    toolkit: Version | None = None
    """The oldest toolkit that can have written it, where the headers tell."""
    concatenated: bool = False
    label: str = ""
    """What an image of kind `other` is."""

    def __str__(self) -> str:
        names = {Kind.PTX: "PTX", Kind.LTO: "LTO-IR", Kind.OPTIX_IR: "OptiX-IR"}
        return f"{self.target} {self.label or names.get(self.kind, self.kind)}"


class Image(NamedTuple):
    """One piece of device code, and its place in the file."""

    code: Code
    offset: int = 0
    """Where its entry starts. The members of a concatenated entry share theirs."""
    size: int = 0
    """Stored bytes of payload; for a member, its share of the entry's."""
    unpacked: int = 0
    identifier: str = ""
    member: int = 0
    """A member's position in its concatenated entry."""


@dataclass(frozen=True)
class Symbols:
    """What an image defines, by mangled name."""

    kernels: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    toolkit: Version | None = None


class Shape(NamedTuple):
    """A module without its place. Modules of one shape fare alike on every machine."""

    codes: tuple[Code, ...]
    loader: Loader
    role: Role
    units: tuple[tuple[Code, ...], ...]


class Module(NamedTuple):
    """What a driver loads as one."""

    images: tuple[Image, ...]
    loader: Loader = Loader.RUNTIME
    role: Role = Role.PLAIN
    units: tuple["Module", ...] = ()
    """A device link's relocatable containers, which the driver can link again."""
    section: str = ""
    offset: int = 0
    name: str = ""
    """The archive member or source file, where known."""

    @property
    def codes(self) -> tuple[Code, ...]:
        return tuple([image.code for image in self.images])

    @property
    def shape(self) -> Shape:
        units = tuple(dict.fromkeys(unit.codes for unit in self.units)) if self.units else ()
        return Shape(self.codes, self.loader, self.role, units)


class Contents(Protocol):
    """Unpacks images on demand, so that the rules need no I/O of their own."""

    def symbols(self, image: Image) -> Symbols | None:
        """None where the image is opaque."""


@dataclass(frozen=True)
class KnownContents:
    """Symbols that were read earlier."""

    known: Mapping[Image, Symbols | None] = field(default_factory=dict)

    def symbols(self, image: Image) -> Symbols | None:
        return self.known.get(image)


@dataclass(frozen=True)
class Runtime:
    """The CUDA runtime that a file needs. The version is the major alone where that is all we know."""

    version: Version | None
    linkage: str
    """`shared`, `static`, or `inferred` from the toolkit that built the device code."""


@dataclass(frozen=True)
class Linkage:
    """How a host file ties to others."""

    soname: str = ""
    needed: tuple[str, ...] = ()
    jitlink: Version | None = None
    """The newest nvJitLink interface that it calls."""
    compiler: tuple[str, Version] | None = None
    """For NVRTC, nvJitLink and ptxas themselves: the name and CUDA version."""


@dataclass(frozen=True, eq=False)
class Artifact:
    """One file, with its modules, its host platform and the runtime that it needs."""

    path: str
    format: str
    modules: tuple[Module, ...] = ()
    os: str | None = None
    cpu: str | None = None
    runtime: Runtime | None = None
    linkage: Linkage = Linkage()
    omitted: frozenset[str] = frozenset()
    """What a listing leaves out, of `cubin`, `ptx` and `relocatable`."""
    notes: tuple[str, ...] = ()
    contents: Contents = field(default_factory=KnownContents, repr=False)
    optional: frozenset[Shape] | None = None
    """Set in a condensed copy, whose few modules no longer show which ones are specialised."""

    @cached_property
    def groups(self) -> dict[Shape, list[Module]]:
        groups: dict[Shape, list[Module]] = {}
        for module in self.modules:
            groups.setdefault(module.shape, []).append(module)
        return groups

    @cached_property
    def containers(self) -> list[Module]:
        """Every module, and each relocatable container of a device link once."""
        units = {id(unit): unit for module in self.modules for unit in module.units}
        return [*self.modules, *units.values()]

    @cached_property
    def toolkit(self) -> Version | None:
        """The newest toolkit that the runtime or the headers show."""
        versions = {image.code.toolkit for module in self.containers for image in module.images}
        versions.add(self.runtime.version if self.runtime else None)
        return max(filter(None, versions), default=None)

    def images(self) -> Iterator[Image]:
        for module in self.containers:
            yield from module.images

    def symbols(self, module: Module) -> Symbols | None:
        """What the module defines: by its smallest cubin (else PTX), or its largest if that has no kernel."""
        found = None
        for image in _samples(module):
            found = self.contents.symbols(image) or found
            if found and found.kernels:
                break
        return found

    def detached(self) -> "Artifact":
        """A copy that can still be judged once the file is gone."""
        images = [image for module in self.containers for image in _samples(module)]
        images += [image for module in self.modules if module.units for image in module.images]
        return replace(self, contents=KnownContents({i: self.contents.symbols(i) for i in images}))


def file_name(path: str) -> str:
    """The last part of a path, which may lead into archives."""
    return re.split(r"[/\\!]", path)[-1]


def _samples(module: Module) -> list[Image]:
    readable = [image for image in module.images if image.code.kind is Kind.CUBIN]
    readable = readable or [image for image in module.images if image.code.kind is Kind.PTX]
    readable.sort(key=lambda image: image.unpacked)
    return readable[:1] + readable[1:][-1:]
