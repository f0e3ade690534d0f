"""Reads every file that a walk finds, on all cores, and hands each artifact to a visitor."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeVar

from kernelfit.formats.artifact import read_artifact
from kernelfit.formats.view import View
from kernelfit.model.code import Artifact, Linkage
from kernelfit.model.errors import InputError, Unreadable
from kernelfit.sources.images import ContainerImage
from kernelfit.sources.packages import distribution_files
from kernelfit.sources.streams import ZipMember, spool
from kernelfit.sources.walk import Leaf, Walker

if TYPE_CHECKING:
    from concurrent.futures import Future, ProcessPoolExecutor

T = TypeVar("T")
Path = str | os.PathLike[str]

# A smaller file is read sooner than it is handed to another process.
_WORTH_A_WORKER = 2 << 20


@dataclass(frozen=True)
class ScanOptions:
    packages: Sequence[str] = ()
    """Installed distributions to read, with their dependencies. The paths are then environments."""
    exclude: Sequence[str] = ()
    jobs: int = 1
    """Processes to read with; 0 for one a core."""
    progress: Callable[[str], None] | None = None


@dataclass(frozen=True)
class Found(Generic[T]):
    path: str
    package: str
    linkage: Linkage
    value: T | None
    """What the visitor gave. It is not called for a file with no device code, unless that was named."""
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scan(Generic[T]):
    files: tuple[Found[T], ...]
    errors: tuple[Unreadable, ...]
    images: tuple[ContainerImage, ...]

    def values(self) -> list[T]:
        return [file.value for file in self.files if file.value is not None]

    def whole(self) -> list[T]:
        """The values, where one file that cannot be read spoils the answer."""
        for error in self.errors:
            raise error.exception()
        return self.values()


def _read(leaf: Leaf, visit: Callable[[Artifact], T], scratch: str) -> Found[T] | Unreadable:
    blob, temporary = leaf.blob, leaf.temporary
    try:
        if leaf.zipped:
            with blob.open() as archive:
                (blob, _), temporary = spool(ZipMember(archive, leaf.zipped), scratch), True
        artifact = read_artifact(View.of_file(*blob), leaf.path)
        value = visit(artifact) if artifact.modules or leaf.named else None
        return Found(leaf.path, leaf.home, artifact.linkage, value)
    except (InputError, OSError, MemoryError) as error:
        return Unreadable.of(error, leaf.path)
    finally:
        # Windows keeps a mapped file; it goes with the scratch folder then.
        with suppress(OSError):
            if temporary:
                os.unlink(blob.file)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Readers(Generic[T]):
    def __init__(self, visit: Callable[[Artifact], T], options: ScanOptions, stack: ExitStack) -> None:
        self.results: list[Found[T] | Unreadable] = []
        self._visit, self._options, self._stack = visit, options, stack
        self._jobs = options.jobs or min(cores(), 32)
        self._pool: ProcessPoolExecutor | None = None
        self._busy: deque[tuple[Leaf, Future[Found[T] | Unreadable]]] = deque()
        self._scratch = ""

    def scratch(self) -> str:
        if not self._scratch:
            import tempfile

            folder = tempfile.TemporaryDirectory(prefix="kernelfit-", ignore_cleanup_errors=True)
            self._scratch = self._stack.enter_context(folder)
        return self._scratch

    def submit(self, leaf: Leaf) -> None:
        if self._options.progress:
            self._options.progress(leaf.path)
        if self._jobs == 1 or leaf.named or leaf.size < _WORTH_A_WORKER:
            self.results.append(_read(leaf, self._visit, self.scratch() if leaf.zipped else ""))
            return
        scratch = self.scratch()
        if self._pool is None:
            from concurrent.futures import ProcessPoolExecutor

            self._pool = ProcessPoolExecutor(self._jobs, initializer=_ignore_interrupts)
            self._stack.callback(self._pool.shutdown, cancel_futures=True)
        # Spooled files wait on disk, so only a few may be ahead of the readers.
        while leaf.temporary and len(self._busy) > self._jobs:
            self._collect()
        try:
            self._busy.append((leaf, self._pool.submit(_read, leaf, self._visit, scratch)))
        except RuntimeError:
            self.results.append(_read(leaf, self._visit, scratch))

    def _collect(self) -> None:
        from concurrent.futures import BrokenExecutor

        leaf, future = self._busy.popleft()
        try:
            self.results.append(future.result())
        except BrokenExecutor:
            self.results.append(
                Unreadable(leaf.path, None, "the process that read it was killed; try --jobs 1")
            )

    def drain(self) -> None:
        while self._busy:
            self._collect()


def path_list(paths: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]


def scan(
    paths: Path | Iterable[Path], visit: Callable[[Artifact], T], options: ScanOptions | None = None
) -> Scan[T]:
    """`visit` runs while the file's bytes are at hand, perhaps in another process."""
    options, names = options or ScanOptions(), path_list(paths)
    with ExitStack() as stack:
        readers = _Readers(visit, options, stack)
        walker = Walker(readers, options.exclude)
        if options.packages:
            walker.listed(distribution_files(options.packages, names), options.packages[0])
        for name in () if options.packages else names:
            walker.named(name)
        readers.drain()
    files, errors = [], walker.errors
    for result in readers.results:
        if isinstance(result, Unreadable):
            errors.append(result)
        else:
            aliases = tuple(walker.aliases.get(result.path, ()))
            package = walker.owners.of((result.path, *aliases)) or result.package
            files.append(replace(result, package=package, aliases=aliases))
    given = {name: position for position, name in reversed(list(enumerate(names)))}
    files.sort(key=lambda file: (given.get(file.path, len(names)), file.path))
    return Scan(tuple(files), tuple(sorted(set(errors), key=str)), tuple(walker.images))


def open_view(name: str) -> View:
    try:
        if not os.path.isfile(name) and os.path.exists(name):
            raise InputError("not a plain file", name)
        return View.of_file(name)
    except OSError as error:
        raise InputError(Unreadable.of(error, name).message, name) from error


def open_artifact(path: Path) -> Artifact:
    """One plain file, with its images at hand."""
    return read_artifact(open_view(os.fspath(path)), os.fspath(path))
