"""Keeps only the images that a fleet needs, and proves by reading back that nothing else changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from struct import Struct
from struct import error as StructError

from kernelfit.compat.select import select
from kernelfit.formats import ar, elf, fatbin
from kernelfit.formats.artifact import HEAD_BYTES, identify, read_artifact
from kernelfit.formats.contents import contents_of
from kernelfit.formats.fatbin_writer import container_header
from kernelfit.formats.view import View
from kernelfit.model.code import Artifact, Role
from kernelfit.model.errors import InputError
from kernelfit.model.machine import Machine
from kernelfit.rewrite.keep import needed_images
from kernelfit.rewrite.shrink import Rewriter, Unsafe, fatbin_sections, shrink
from kernelfit.rewrite.splice import Piece, length

_WINDOWS = "PE and COFF files cannot be shortened safely"
_LEFT_ALONE = {"pe": _WINDOWS, "coff-object": _WINDOWS, "other": "it has no device code"}


@dataclass(frozen=True)
class PrunedFile:
    path: str
    before: int
    after: int
    removed: int = 0
    """Images taken out."""
    emptied: int = 0
    """Modules with nothing for the fleet, which stay as empty containers."""
    reason: str | None = None
    """Why it was left as it is, or got no shorter."""


def _elf_parts(view: View) -> Iterator[View]:
    if view.peek(8) != ar.MAGIC:
        return iter([view] * (view.peek(4) == elf.MAGIC))
    parts = (member.data for member in ar.members(view))
    return (
        part for part in parts if identify(part.peek(HEAD_BYTES)) == "elf" and part.find(fatbin.SIGN) >= 0
    )


def _reindexed(index: ar.Member, moved: dict[int, int]) -> bytes:
    """The symbol index with the members' new offsets."""
    word = Struct(">I" if index.name == "/" else ">Q")
    count = index.data.unpack(word, 0, "the archive's index")[0]
    table = index.data.read(word.size, count * word.size, "the archive's index")
    offsets = b"".join(word.pack(moved.get(offset, offset)) for (offset,) in word.iter_unpack(table))
    return word.pack(count) + offsets + index.data.peek(index.data.size, word.size + len(table))


def _archive(view: View, rewrite: Rewriter) -> list[Piece]:
    members, changing = list(ar.members(view)), {part.origin for part in _elf_parts(view)}
    if not changing or any(
        member.data.origin - view.origin != member.offset + ar.HEADER.size for member in members
    ):
        raise Unsafe("only GNU archives of ELF objects can be rewritten")
    bodies: list[list[Piece]] = [
        shrink(m.data, rewrite) if m.data.origin in changing else [m.data] for m in members
    ]
    moved, at = {}, len(ar.MAGIC)
    for member, body in zip(members, bodies, strict=True):
        moved[member.offset] = at
        at += ar.HEADER.size + length(body) + length(body) % 2
    pieces: list[Piece] = [ar.MAGIC]
    for member, body in zip(members, bodies, strict=True):
        name, stamps, _, _ = view.unpack(ar.HEADER, member.offset, "a member's header")
        body = [_reindexed(member, moved)] if member.name in ar.INDEXES else body
        pieces += [ar.header(name, stamps, length(body)), *body, b"\n" * (length(body) % 2)]
    return pieces


class Pruning:
    """One file's pruned form, not yet written."""

    def __init__(self, view: View, path: str, machines: Sequence[Machine]) -> None:
        self.artifact = artifact = read_artifact(view, path)
        self.view, self.machines = view, machines
        if artifact.modules:
            contents_of(artifact)
        self._modules = {module.offset: module for module in artifact.containers}
        self._kept = {at: needed_images(artifact, module, machines) for at, module in self._modules.items()}
        self._removed = self._emptied = 0
        self.pieces: list[Piece] = [view]
        reason = None
        try:
            self.pieces = self._rewritten()
        except Unsafe as unsafe:
            self._removed, self._emptied, reason = 0, 0, str(unsafe)
        except (StructError, StopIteration) as error:
            raise InputError("damaged ELF file: its headers contradict each other", path) from error
        except InputError as error:
            error.path = path
            raise
        size = length(self.pieces)
        if self._removed and size >= view.size:
            reason = "the space freed is less than a page, or lies between containers that cannot move"
        self.result = PrunedFile(path, view.size, size, self._removed, self._emptied, reason)

    def _container(self, container: fatbin.Container) -> list[Piece]:
        kept = self._kept[container.offset]
        self._removed += len(container.images) - len(kept)
        self._emptied += bool(container.images) and not kept
        entries = [fatbin.entry_bytes(self.view, at) for at in dict.fromkeys(image.offset for image in kept)]
        return [container_header(length(entries)), *entries]

    def _rewritten(self) -> list[Piece]:
        form = self.artifact.format
        if form in _LEFT_ALONE or not self._modules:
            raise Unsafe(_LEFT_ALONE.get(form, _LEFT_ALONE["other"]))
        if all(len(self._kept[at]) == len(module.images) for at, module in self._modules.items()):
            strays = any(module.role is Role.STRAY for module in self.artifact.modules)
            raise Unsafe(
                "the library picks or links its own code at run time"
                if strays
                else "the fleet needs all of it"
            )
        if form == "fatbin":
            return [
                piece for container in fatbin.containers(self.view) for piece in self._container(container)
            ]
        return _archive(self.view, self._container) if form == "ar" else shrink(self.view, self._container)

    def check(self, written: View) -> None:
        """Raise unless every machine gets the same images from the new file, by the same pointers."""
        if not self._removed:
            return
        before, after = self.artifact, read_artifact(written, self.artifact.path)
        if _summary(before, self.machines) != _summary(after, self.machines) or _pointers(
            self.view
        ) != _pointers(written):
            raise InputError(
                "the pruned copy would not load the same images, so nothing was written", before.path
            )


def _summary(artifact: Artifact, machines: Sequence[Machine]) -> list[object]:
    """For each module: its role, and for each machine the images picked, with their sizes."""
    picks: dict[object, list[object]] = {}
    summary: list[object] = []
    for module in sorted(artifact.modules, key=lambda module: module.offset):
        shape = module.shape
        if shape not in picks:
            picks[shape] = [code for m in machines for code in (*select(module, m, artifact.os).picked, None)]
        sizes = [
            image.size
            for unit in (module, *module.units)
            for image in unit.images
            if image.code in picks[shape]
        ]
        summary.append((module.role, picks[shape], sizes))
    return summary


def _pointers(view: View) -> list[list[int]]:
    """Which container each pointer of each section leads to."""
    sections = (found for part in _elf_parts(view) for _, _, found in fatbin_sections(elf.Elf(part)))
    return [[reference.container for reference in found.found] for found in sections]
