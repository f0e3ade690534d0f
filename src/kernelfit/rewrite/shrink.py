"""Takes images out of an ELF file, and the freed space out of its length. No address of host code changes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfit.formats import elf, fatbin, host
from kernelfit.formats.view import View, align
from kernelfit.rewrite.references import References, find_references
from kernelfit.rewrite.splice import Edit, Piece, edited, length, patch

Rewriter = Callable[[fatbin.Container], list[Piece]]

_PT_INTERP = 3
# The largest page that a kernel of each architecture uses.
_PAGE = {elf.EM_X86_64: 1 << 12}
_LARGEST_PAGE = 1 << 16
# Tools such as patchelf add program headers where the table stands.
_SPARE_SEGMENTS = 8


class Unsafe(Exception):
    """The file cannot be changed safely, for the reason given."""


class _Hole(NamedTuple):
    start: int
    end: int


@dataclass
class _Packed:
    """One section with its containers placed anew. Offsets are the old file's."""

    index: int
    section: elf.Section
    contents: list[tuple[int, list[Piece]]]
    edits: list[Edit]

    @property
    def used(self) -> _Hole:
        return _Hole(self.contents[0][0], self.contents[-1][0] + length(self.contents[-1][1]))


def fatbin_sections(file: elf.Elf) -> Iterator[tuple[int, list[fatbin.Container], References]]:
    for index, section in enumerate(file.sections):
        if section.type == elf.SHT_PROGBITS and file.name(section) in host.FINISHED + host.RELOCATABLE:
            if not file.wide or file.header.machine not in elf.RELATIVE or file.count >= 0xFF00:
                raise Unsafe("only 64-bit ELF files for x86-64, aarch64 and ppc64le can be rewritten")
            if containers := list(fatbin.containers(file.data(section))):
                yield index, containers, find_references(file, index, containers)


def _pack(
    file: elf.Elf,
    index: int,
    containers: Sequence[fatbin.Container],
    found: References,
    rewrite: Rewriter,
    backward: bool,
) -> _Packed:
    """Containers keep their order. They close up towards the first one that cannot move, else towards one end."""
    section, origin = file.section(index), file.view.origin
    old = [container.offset - origin for container in containers]
    pieces: list[list[Piece]] = [
        [file.view.sub(old[n], container.size, "a fatbin")] if n in found.entered else rewrite(container)
        for n, container in enumerate(containers)
    ]
    sizes = [align(length(part), 8) for part in pieces]
    fixed = [n for n in range(len(old)) if not found.movable(n)]
    linked = file.header.type != elf.ET_REL
    at = section.offset
    if linked and (fixed or backward):
        anchor = old[fixed[0]] if fixed else old[-1] + containers[-1].size
        at = max(at, anchor - sum(sizes[: fixed[0] if fixed else None]))
    new = []
    for n, size in enumerate(sizes):
        new.append(at if found.movable(n) else old[n])
        at = new[-1] + size
    edits = []
    for place, n in found.found:
        value = file.view.unpack(elf.WORD, place, "a pointer")[0]
        edits.append(patch(place, elf.WORD.pack((value + new[n] - old[n]) % (1 << 64))))
    return _Packed(index, section, list(zip(new, pieces, strict=True)), edits)


def _holes(file: elf.Elf, packed: Sequence[_Packed], unit: int) -> list[_Hole]:
    """The free ranges, joined where only padding parts them, and cut down to whole units."""
    free: list[_Hole] = []
    for part in packed:
        start, end = part.section.offset, part.section.offset + part.section.size
        head = part.used.start if file.header.type != elf.ET_REL else start
        for hole in (_Hole(start, head), _Hole(part.used.end, end)):
            if free and hole.start == start and _touch(file, free[-1].end, start):
                hole = _Hole(free.pop().start, hole.end)
            free.append(hole)
    whole = (
        _Hole(hole.start, hole.end - (hole.end - hole.start) % unit) for hole in free if hole.end > hole.start
    )
    return [hole for hole in whole if hole.end > hole.start]


def _touch(file: elf.Elf, end: int, start: int) -> bool:
    between = (s for s in file.sections if s.size and s.type != elf.SHT_NOBITS and end <= s.offset < start)
    return 0 <= start - end < 256 and not any(between)


def _unit(file: elf.Elf) -> int:
    """What a cut must be a multiple of, so that all that follows stays aligned."""
    page = 8
    if file.header.type != elf.ET_REL:
        declared = max((s.alignment for s in file.segments if s.type == elf.PT_LOAD), default=0)
        page = max(min(declared, _PAGE.get(file.header.machine, _LARGEST_PAGE)), 1 << 12)
    unit = max(page, *(section.alignment for section in file.sections))
    if unit & (unit - 1):
        raise Unsafe("a section's alignment is no power of two")
    return unit


def _moved(offset: int, holes: Sequence[_Hole]) -> int:
    return offset - sum(min(offset, hole.end) - hole.start for hole in holes if offset > hole.start)


def _split(segment: elf.Segment, holes: Sequence[_Hole], unit: int) -> Iterator[elf.Segment]:
    """A load segment in pieces round its holes, each at its old address."""
    end = segment.offset + segment.file_size
    inside = [hole for hole in holes if segment.offset < hole.end and hole.start < end]
    if inside and (segment.type != elf.PT_LOAD or inside[0].start < segment.offset or inside[-1].end > end):
        raise Unsafe("its device code does not lie within one plain load segment")
    alignment = min(segment.alignment, unit) if segment.type == elf.PT_LOAD else segment.alignment
    starts, ends = [segment.offset, *(hole.end for hole in inside)], [*(hole.start for hole in inside), end]
    for start, stop in zip(starts, ends, strict=True):
        skip, size = start - segment.offset, stop - start
        memory = segment.memory_size - skip if stop == end else size
        if memory > 0 or not inside:
            addresses = (segment.address + skip, segment.physical + skip)
            yield elf.Segment(
                segment.type, segment.flags, _moved(start, holes), *addresses, size, memory, alignment
            )


def _segments(file: elf.Elf, holes: list[_Hole], unit: int) -> tuple[list[elf.Segment], int, list[_Hole]]:
    """The new program headers, their old-file offset, and the holes that remain.

    A new segment takes the slot of a PT_NOTE, whose section stays. With too few, the table moves into a hole.
    """
    segments = [piece for segment in file.segments for piece in _split(segment, holes, unit)]
    notes = [segment for segment in segments if segment.type == elf.PT_NOTE]
    extra = max(len(segments) - len(file.segments), 0)
    if extra <= len(notes):
        return [segment for segment in segments if segment not in notes[:extra]], file.header.phoff, holes
    at = align(holes[0].start, 8)
    room = align(at - holes[0].start + (len(segments) + _SPARE_SEGMENTS) * elf.SEGMENT.size, unit)
    holes = [
        hole for hole in (_Hole(holes[0].start + room, holes[0].end), *holes[1:]) if hole.end > hole.start
    ]
    if not holes:
        return file.segments, file.header.phoff, holes
    loads = [segment for segment in file.segments if segment.type == elf.PT_LOAD]
    home = next(s for s in loads if s.offset <= at < s.offset + s.file_size)
    address = home.address + at - home.offset
    # Kernels before 5.18 find a program's table at its file offset from the first segment.
    if (
        any(s.type == _PT_INTERP for s in file.segments)
        and address - at != loads[0].address - loads[0].offset
    ):
        raise Unsafe("it has no room for another program header")
    segments = [piece for segment in file.segments for piece in _split(segment, holes, unit)]
    size = len(segments) * elf.SEGMENT.size
    table = {"offset": at, "address": address, "physical": address, "file_size": size, "memory_size": size}
    return [s._replace(**table) if s.type == elf.PT_PHDR else s for s in segments], at, holes


def _blanks(part: _Packed, taken: Sequence[Edit]) -> Iterator[Edit]:
    """Zeros over what is left of the section's old bytes."""
    at, end = part.section.offset, part.section.offset + part.section.size
    for edit in [*(edit for edit in taken if edit.end > at and edit.start < end), Edit(end, end, [])]:
        if edit.start > at:
            yield Edit(at, edit.start, [edit.start - at])
        at = max(at, edit.end)


def shrink(view: View, rewrite: Rewriter) -> list[Piece]:
    file = elf.Elf(view)
    packed: list[_Packed] = []
    for index, containers, found in sorted(fatbin_sections(file), key=lambda item: item[1][0].offset):
        # Packing a section away from its neighbour makes one hole of two.
        before = packed[-1].section if packed else None
        backward = before is not None and _touch(
            file, before.offset + before.size, file.section(index).offset
        )
        packed.append(_pack(file, index, containers, found, rewrite, backward))
    if not packed:
        return [view]
    unit, header = _unit(file), file.header
    holes = _holes(file, packed, unit)
    edits = [Edit(at, at + length(pieces), pieces) for part in packed for at, pieces in part.contents]
    if holes and file.segments:
        segments, table_at, holes = _segments(file, holes, unit)
        edits.append(patch(table_at, b"".join(elf.SEGMENT.pack(*segment) for segment in segments)))
        header = header._replace(phoff=_moved(table_at, holes), phnum=len(segments))
    edits = sorted([*edits, *(Edit(*hole, []) for hole in holes)], key=lambda edit: edit[:2])
    edits += [edit for part in packed for edit in (*_blanks(part, edits), *part.edits)]

    sections = list(file.sections)
    for part in packed:
        start = part.used.start if header.type != elf.ET_REL else part.section.offset
        address = part.section.address + start - part.section.offset
        sections[part.index] = part.section._replace(
            offset=start, address=address, size=part.used.end - start
        )
    table = b"".join(elf.SECTION.pack(*s._replace(offset=_moved(s.offset, holes))) for s in sections)
    header = header._replace(shoff=_moved(header.shoff, holes))
    return edited(view, [*edits, patch(file.header.shoff, table), patch(0, elf.HEADER.pack(*header))])
