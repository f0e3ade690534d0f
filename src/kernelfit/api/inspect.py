"""`inspect`: what device code files hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kernelfit.api import status
from kernelfit.api.machines import Machines, as_machines, every_generation
from kernelfit.api.sizes import Tally, tallies
from kernelfit.compat.judge import condensed
from kernelfit.compat.rollup import roll_up_artifacts
from kernelfit.formats.contents import FileContents
from kernelfit.formats.mangling import demangle
from kernelfit.model.code import Artifact, Image, Kind, Module, Role, Symbols
from kernelfit.model.errors import Unreadable
from kernelfit.model.machine import Machine
from kernelfit.model.target import Target
from kernelfit.model.verdict import Judgement
from kernelfit.model.version import Version
from kernelfit.sources.scan import Path, ScanOptions, cores, scan

# Helpers that the compiler adds by itself, such as that for division.
_BUILT_IN = ("__cuda", "__internal", "__nv_", "cudaCDP", "cnp")
_MAX_THREADS = 4


@dataclass(frozen=True)
class Routine:
    """A kernel or a device function, and the images that have it."""

    name: str
    mangled: str
    images: tuple[tuple[Kind, Target], ...]

    @property
    def targets(self) -> list[Target]:
        return sorted({target for _, target in self.images})


@dataclass(frozen=True)
class Lto:
    state: str
    """`full` or `partial` for a link that optimised; `skipped` for one that did not, though LTO-IR or -dlto was
    there; `ready` for LTO-IR that is not linked yet; else `none`."""
    out_of_line: tuple[Routine, ...] | None
    """The device functions left in a device link; None where there is no link."""

    @property
    def happened(self) -> bool:
        return self.state in ("full", "partial")


@dataclass(frozen=True)
class FileInfo:
    artifact: Artifact
    """Condensed: good for its host facts, and for judging."""
    containers: int
    images: tuple[Tally, ...]
    ptx_isa: tuple[Version, ...]
    toolkits: tuple[Version, ...]
    lto: Lto
    kernels: tuple[Routine, ...] | None
    modules: tuple[Module, ...] | None
    package: str = ""
    aliases: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        return self.artifact.path


@dataclass(frozen=True)
class Inspection:
    files: tuple[FileInfo, ...]
    support: tuple[tuple[Machine, Judgement], ...]
    """The roll-up of all the files, which lets `diff` use a saved inspection."""
    errors: tuple[Unreadable, ...]

    @property
    def status(self) -> int:
        found = any(file.images for file in self.files)
        return status.BAD_INPUT if self.errors else status.FINE if found else status.CANNOT_TELL


def _each_symbols(artifact: Artifact, images: Sequence[Image]) -> Iterable[Symbols | None]:
    """Unpacking releases the interpreter's lock, so threads share the work."""
    contents = artifact.contents
    if not isinstance(contents, FileContents) or len(images) < 4:
        yield from map(contents.symbols, images)
        return
    from concurrent.futures import ThreadPoolExecutor

    def batch(start: int) -> list[Symbols | None]:
        return [contents.read_symbols(image) for image in images[start : start + step]]

    step = 1 + len(images) // 256
    pool = ThreadPoolExecutor(min(cores(), _MAX_THREADS))
    try:
        for found in pool.map(batch, range(0, len(images), step)):
            yield from found
    finally:
        pool.shutdown(cancel_futures=True)


def _routines(artifact: Artifact, images: Sequence[Image], kernels: bool) -> tuple[Routine, ...]:
    places: dict[str, set[tuple[Kind, Target]]] = {}
    for image, symbols in zip(images, _each_symbols(artifact, images), strict=True):
        place = (image.code.kind, image.code.target)
        for name in () if symbols is None else symbols.kernels if kernels else symbols.functions:
            # A private copy of a function is named $kernel$function.
            name = name if kernels else name.rpartition("$")[2]
            if kernels or not name.startswith(_BUILT_IN):
                places.setdefault(name, set()).add(place)
    routines = (Routine(demangle(name), name, tuple(sorted(found))) for name, found in places.items())
    return tuple(sorted(routines, key=lambda routine: routine.name))


def _lto(artifact: Artifact) -> Lto:
    links = [module for module in artifact.modules if module.role is Role.LINK and module.units]
    has_ir = any(code.kind is Kind.LTO for shape in artifact.groups for code in sum(shape.units, shape.codes))
    linked = [image for link in links for image in link.images]
    if not links:
        return Lto("ready" if has_ir else "none", None)
    with_ir = [any(code.kind is Kind.LTO for code in unit.codes) for unit in links[0].units]
    # nvlink names its output `lto` whenever -dlto is given, even if no object has LTO-IR.
    asked = any(image.identifier == "lto" for image in linked)
    state = (
        "skipped" if asked != any(with_ir) else "none" if not asked else "full" if all(with_ir) else "partial"
    )
    return Lto(state, None if artifact.format == "listing" else _routines(artifact, linked, kernels=False))


def _toolkits(artifact: Artifact) -> tuple[Version, ...]:
    """From the headers of PTX and LTO-IR, and from one module of each shape."""
    found = {image.code.toolkit for image in artifact.images() if image.code.kind is not Kind.CUBIN}
    for modules in artifact.groups.values():
        cubins = [image for image in modules[0].images if image.code.kind is Kind.CUBIN]
        symbols = artifact.contents.symbols(min(cubins, key=lambda image: image.unpacked)) if cubins else None
        found.add(symbols.toolkit if symbols else None)
    return tuple(sorted(filter(None, found)))


def _visit(kernels: bool, modules: bool, artifact: Artifact) -> FileInfo:
    images = list(artifact.images())
    return FileInfo(
        condensed(artifact),
        sum(module.role is not Role.BARE for module in artifact.containers),
        tallies(artifact),
        tuple(sorted({i.code.version for i in images if i.code.kind is Kind.PTX and i.code.version})),
        _toolkits(artifact),
        _lto(artifact),
        _routines(artifact, images, kernels=True) if kernels else None,
        tuple(sorted(artifact.containers, key=lambda module: module.offset)) if modules else None,
    )


def inspect(
    paths: Path | Iterable[Path],
    *,
    kernels: bool = False,
    modules: bool = False,
    machines: Machines = None,
    options: ScanOptions | None = None,
) -> Inspection:
    """Summarise each file. `kernels` unpacks every image to list its kernels."""
    found = scan(paths, partial(_visit, kernels, modules), options)
    files = tuple(replace(f.value, package=f.package, aliases=f.aliases) for f in found.files if f.value)
    artifacts = [file.artifact for file in files]
    support = tuple((m, roll_up_artifacts(artifacts, m)) for m in as_machines(machines) or every_generation())
    return Inspection(files, support, found.errors)


def read(paths: Path | Iterable[Path], options: ScanOptions | None = None) -> list[Artifact]:
    """Artifacts to hand to `judge` and `select`. Raises InputError for the first file that cannot be read."""
    return scan(paths, Artifact.detached, options).whole()
