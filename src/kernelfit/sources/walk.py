"""Finds the files that may hold device code, in folders, archives and images."""

import filecmp
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from kernelfit.formats.artifact import HEAD_BYTES, identify
from kernelfit.model.code import file_name
from kernelfit.model.errors import InputError, LimitError, Unreadable
from kernelfit.sources.archives import Member, is_tar, is_zip, tar_members, zip_entries
from kernelfit.sources.images import ContainerImage, Lookup, Overlay, read_images
from kernelfit.sources.limits import NESTED_ARCHIVE_COST, Budget, require_depth
from kernelfit.sources.packages import Owners, is_record
from kernelfit.sources.streams import (
    Blob,
    Decompressed,
    Forward,
    ZipEntry,
    compression_of,
    read_metadata,
    spool,
)

_PACKAGE_SUFFIXES = (".whl", ".conda", ".tar.bz2", ".egg")
_BINARY = getattr(os, "O_BINARY", 0)
_IMAGE_FILES = (".json", "oci-layout", ".tar")


class Leaf(NamedTuple):
    """A file to read."""

    path: str
    blob: Blob
    home: str
    """The package that it belongs to if no record claims it."""
    zipped: ZipEntry | None = None
    """Set where `blob` is the zip archive that holds it."""
    temporary: bool = False
    named: bool = False

    @property
    def size(self) -> int:
        return self.zipped.size if self.zipped else self.blob.size


class Sink(Protocol):
    def submit(self, leaf: Leaf) -> None: ...

    def drain(self) -> None:
        """Return once no leaf is being read."""

    def scratch(self) -> str:
        """A folder for temporary files."""


@dataclass(frozen=True)
class _Inside:
    """Where in nested archives the walk is."""

    path: str
    home: str
    budget: Budget
    depth: int = 0
    seen: dict[Hashable, str] = field(default_factory=dict)

    def enter(self, path: str) -> "_Inside":
        require_depth(self.depth + 1)
        self.budget.count(NESTED_ARCHIVE_COST)
        home = file_name(path) if path.endswith(_PACKAGE_SUFFIXES) else self.home
        return _Inside(path, home, self.budget, self.depth + 1)


def _is_archive(head: bytes) -> bool:
    return is_zip(head) or is_tar(head) or compression_of(head) is not None


def _worth_opening(path: str) -> bool:
    """A quick first look: an environment has 20,000 files, and a hundred of interest."""
    try:
        handle = os.open(path, os.O_RDONLY | _BINARY)
        try:
            head = os.read(handle, HEAD_BYTES)
        finally:
            os.close(handle)
    except OSError:
        return True
    return bool(identify(head)) or _is_archive(head) or is_record(path)


class Walker:
    def __init__(self, sink: Sink, exclude: Sequence[str] = ()) -> None:
        self.sink = sink
        self.exclude = exclude
        self.errors: list[Unreadable] = []
        self.owners = Owners()
        self.images: list[ContainerImage] = []
        self.aliases: dict[str, list[str]] = {}
        """Links to and copies of a file, under the path that it was read by."""
        self._inodes: dict[tuple[int, int], str] = {}
        self._alike: dict[tuple[int, int], list[str]] = {}

    @contextmanager
    def _guard(self, path: str, limits: bool = False) -> Iterator[None]:
        """Note a failure and go on. A limit ends the whole outermost archive."""
        try:
            yield
        except (InputError, OSError, MemoryError) as error:
            if isinstance(error, LimitError) and not limits:
                raise
            self.errors.append(Unreadable.of(error, path))

    def _excluded(self, path: str) -> bool:
        return bool(self.exclude) and any(
            fnmatchcase(n, glob) for glob in self.exclude for n in (path, file_name(path))
        )

    def _is_copy(self, path: str, first: str) -> bool:
        if first != path:
            self.aliases.setdefault(first, []).append(path)
        return first != path

    def named(self, path: str) -> None:
        """A path that the user gave. `-` is standard input."""
        with self._guard(path, limits=True):
            if path != "-" and os.path.isdir(path):
                self._folder(path)
            elif path != "-" and stat.S_ISREG(os.stat(path).st_mode):
                self._file(path, file_name(path), named=True)
            else:
                with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as pipe:
                    blob, _ = spool(Forward(pipe, Budget(0).spend), self.sink.scratch())
                self._file(path, file_name(path), named=True, copy=blob.file)

    def listed(self, paths: Iterable[str], home: str) -> None:
        """Files that a package's record names, some of which may be gone."""
        for path in paths:
            with self._guard(path, limits=True):
                if os.path.isfile(path) and not self._excluded(path):
                    self._file(path, home)

    def _folder(self, root: str) -> None:
        def lookup(name: str) -> Blob | None:
            path = os.path.join(root, name)
            return Blob(path, 0, os.path.getsize(path)) if os.path.isfile(path) else None

        home, real = file_name(os.path.abspath(root)) or root, os.path.realpath(root)
        if self._images(lookup, _Inside(root.rstrip("/\\"), home, Budget(0))):
            return
        # Links come last, so that a file is known by its own name.
        pending, links, visited = [root], list[str](), set()
        while pending or links:
            path = pending.pop() if pending else links.pop()
            with self._guard(path, limits=True):
                if os.path.isfile(path):
                    self._file(path, home)
                    continue
                target = os.path.realpath(path)
                above = target != real and real.startswith(os.path.join(target, ""))
                if not os.path.isdir(path) or target in visited or above:
                    continue
                visited.add(target)
                with os.scandir(path) as found:
                    entries = [e for e in found if e.name != ".git" and not self._excluded(e.path)]
                for entry in sorted(entries, key=lambda entry: entry.name, reverse=True):
                    if not entry.is_file(follow_symlinks=False):
                        (links if entry.is_symlink() else pending).append(entry.path)
                    elif _worth_opening(entry.path):
                        pending.append(entry.path)

    def _file(self, path: str, home: str, named: bool = False, copy: str | None = None) -> None:
        with open(copy or path, "rb", buffering=0) as file:
            head, status = file.read(HEAD_BYTES), os.fstat(file.fileno())
        blob = Blob(copy or path, 0, status.st_size)
        archive = _is_archive(head)
        if not (named or archive or identify(head)):
            if is_record(path):
                self.owners.read(path, blob.metadata())
            return
        inode = (status.st_dev, status.st_ino)
        if status.st_ino and inode in self._inodes:
            self._is_copy(path, self._inodes[inode])
            return
        self._inodes[inode] = path
        if archive and not identify(head):
            with blob.open() as stream:
                inside = _Inside(path, file_name(path) if named else home, Budget(blob.size))
                self._stream(path, Forward(stream), inside, blob, named)
            return
        alike = self._alike.setdefault((blob.size, hash(head)), [])
        first = None if named else next((o for o in alike[:8] if filecmp.cmp(o, path, shallow=False)), None)
        if first:
            self._is_copy(path, first)
            return
        alike += [] if copy else [path]
        self.sink.submit(Leaf(path, blob, home, named=named))

    def _stream(
        self, path: str, stream: Forward, inside: _Inside, blob: Blob | None, named: bool = False
    ) -> None:
        """Bytes of any kind. `blob` is where they lie on disk, if they do."""
        head = stream.peek(HEAD_BYTES)
        if identify(head) or (named and not _is_archive(head)):
            blob, crc = (blob, None) if blob else spool(stream, self.sink.scratch())
            if crc is not None and self._is_copy(path, inside.seen.setdefault((blob.size, crc), path)):
                os.unlink(blob.file)
            else:
                self.sink.submit(Leaf(path, blob, inside.home, temporary=crc is not None, named=named))
        elif codec := compression_of(head):
            require_depth(inside.depth + 1)
            unpacked = Forward(Decompressed(stream, codec), inside.budget.spend)
            # Compression of an archive is no level of nesting; compression of compressed data is.
            deeper = compression_of(unpacked.peek(8)) is not None
            self._stream(path, unpacked, replace(inside, depth=inside.depth + deeper), None, named)
        elif is_tar(head):
            self._tar(tar_members(stream, blob, inside.budget), inside.enter(path))
        elif is_zip(head):
            within = inside.enter(path)
            with self._on_disk(stream, blob) as archive:
                for _, member in zip_entries(archive, inside.budget):
                    self._member(member, within)
        elif is_record(path):
            self.owners.read(path, read_metadata(stream))

    @contextmanager
    def _on_disk(self, stream: Forward, blob: Blob | None) -> Iterator[Blob]:
        found = blob or spool(stream, self.sink.scratch())[0]
        try:
            yield found
        finally:
            if blob is None:
                self.sink.drain()
                os.unlink(found.file)

    def _member(self, member: Member, inside: _Inside, stream: Forward | None = None) -> None:
        path = f"{inside.path}!{member.name}"
        if member.kind == "hardlink":
            self._is_copy(path, f"{inside.path}!{member.link}")
        if member.kind != "file" or self._excluded(path):
            return
        with self._guard(path):
            stream = stream or Forward(member.open(), inside.budget.spend if member.zipped else None)
            if not identify(stream.peek(HEAD_BYTES)):
                self._stream(path, stream, inside, member.blob)
            elif member.zipped:
                archive, entry = member.zipped
                if not self._is_copy(path, inside.seen.setdefault((entry.size, entry.crc), path)):
                    inside.budget.spend(entry.size)
                    self.sink.submit(Leaf(path, archive, inside.home, entry))
            else:
                self._stream(path, stream, inside, None)

    def _tar(self, members: Iterable[Member], inside: _Inside) -> None:
        """Whether it is an image shows only at its end, so what could be part of one is put aside."""
        aside: dict[str, Blob] = {}
        links: dict[str, str] = {}
        temporary = []
        try:
            for member in members:
                shallow = member.name.count("/") <= 2
                if shallow and member.kind in ("symlink", "hardlink"):
                    base = posixpath.dirname(member.name) if member.kind == "symlink" else ""
                    links[member.name] = posixpath.normpath(posixpath.join(base, member.link))
                stream = Forward(member.open()) if shallow and member.kind == "file" else None
                part = member.name.endswith(_IMAGE_FILES) or member.name.startswith("blobs/")
                if stream and (part or _is_archive(stream.peek(HEAD_BYTES))):
                    aside[member.name] = member.blob or spool(stream, self.sink.scratch())[0]
                    temporary += [] if member.blob else [aside[member.name].file]
                else:
                    self._member(member, inside, stream)
            if not self._images(lambda name: aside.get(links.get(name, name)), inside):
                for name, blob in aside.items():
                    with blob.open() as file:
                        self._member(Member(name, "file", blob.size, lambda: file, blob), inside)
        finally:
            self._remove(temporary)

    def _remove(self, files: Sequence[str]) -> None:
        if files:
            self.sink.drain()
        for file in files:
            os.unlink(file)

    def _images(self, lookup: Lookup, inside: _Inside) -> bool:
        found = read_images(lookup, inside.path)
        for image, layers in found:
            self.images.append(image)
            inside.budget.size = inside.budget.size or sum(layer.size for layer in set(layers))
            within, overlay = inside.enter(image.path), Overlay()
            for layer in reversed(layers):
                self._layer(layer, image, overlay, within)
                overlay.end_layer()
        return bool(found)

    def _layer(self, layer: Blob, image: ContainerImage, overlay: Overlay, inside: _Inside) -> None:
        orphans: dict[str, str] = {}

        def visible(member: Member) -> Member | None:
            if not overlay.shows(member):
                return None
            image.notice(member.name)
            if member.kind == "hardlink" and overlay.hides(member.link):
                orphans.setdefault(member.link, member.name)
                return None
            return member

        self._read_layer(layer, inside, visible)
        if orphans:
            # An upper layer removed a file, but not a hard link to it.
            self._read_layer(
                layer, inside, lambda m: m._replace(name=orphans[m.name]) if m.name in orphans else None
            )

    def _read_layer(self, layer: Blob, inside: _Inside, choose: Callable[[Member], Member | None]) -> None:
        with layer.open() as file:
            stream = Forward(file)
            if codec := compression_of(stream.peek(8)):
                stream = Forward(Decompressed(stream, codec), inside.budget.spend)
            for member in tar_members(stream, None if codec else layer, inside.budget):
                if chosen := choose(member):
                    self._member(chosen, inside)
