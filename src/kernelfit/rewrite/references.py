"""Finds what in an ELF file points at its fatbin containers."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelfit.formats import elf, fatbin, host
from kernelfit.formats.view import View

_SHF_WRITE = 1
_WORD = elf.WORD.size


class Reference(NamedTuple):
    place: int
    """File offset of a 64-bit number that must move by as much as the container does."""
    container: int


@dataclass
class References:
    found: list[Reference] = field(default_factory=list)
    named: set[int] = field(default_factory=set)
    """Containers that a pointer we can correct leads to."""
    pinned: set[int] = field(default_factory=set)
    """Containers whose address is known somewhere that we cannot correct."""
    entered: set[int] = field(default_factory=set)
    """Containers that something points into, which must stay as they are."""

    def movable(self, container: int) -> bool:
        return container in self.named and container not in self.pinned | self.entered


def _words(view: View) -> memoryview:
    return view.memory()[: view.size - view.size % _WORD].cast("Q")


class _Finder:
    def __init__(self, file: elf.Elf, index: int, containers: Sequence[fatbin.Container]) -> None:
        self.file, self.index, self.section = file, index, file.section(index)
        base = 0 if file.header.type == elf.ET_REL else self.section.address
        self.low, self.high = base, base + self.section.size
        self.starts = [base + c.offset - file.view.origin - self.section.offset for c in containers]
        self.result = References()

    def note(self, value: int, place: int | None, names: bool = True) -> None:
        """`value` points at or into a container; `place` is where it can be corrected, if anywhere."""
        container = bisect_right(self.starts, value) - 1
        if container < 0 or value >= self.high:
            return
        if value != self.starts[container]:
            self.result.entered.add(container)
        elif place is None:
            self.result.pinned.add(container)
        else:
            self.result.found.append(Reference(place, container))
            self.result.named.update([container] * names)

    def symbols(self, table: elf.Section) -> Iterator[tuple[int, elf.Symbol]]:
        """Those defined in the section, picked by the section column alone."""
        data = self.file.data(table)
        column = data.memory()[: data.size - data.size % elf.SYMBOL.size].cast("H")[3::12].tobytes()
        for at in View(column).find_all(self.index.to_bytes(2, "little")):
            if at % 2 == 0:
                yield at // 2, self.file.symbol(table, at // 2)

    def note_symbols(self, table: elf.Section, names: bool) -> None:
        for number, symbol in self.symbols(table):
            if symbol.info & 15 != elf.STT_SECTION:
                # Another library may read an exported container, and know its size.
                place = table.offset + number * elf.SYMBOL.size + 8 if table.type == elf.SHT_SYMTAB else None
                self.note(symbol.value, place, names)

    def unlinked(self) -> None:
        for table in self.file.sections:
            if table.type == elf.SHT_SYMTAB:
                self.note_symbols(table, names=True)
        own: dict[int, dict[int, elf.Symbol]] = {}
        for table in (section for section in self.file.sections if section.type == elf.SHT_RELA):
            if table.link not in own:
                own[table.link] = dict(self.symbols(self.file.section(table.link)))
            for number, (_, info, addend) in enumerate(self.file.table(table, elf.RELA)):
                symbol = own[table.link].get(info >> 32)
                if symbol and symbol.info & 15 == elf.STT_SECTION:
                    self.note(addend, table.offset + number * elf.RELA.size + 16)
                    # A PC-relative reference on x86-64 names a place four bytes early.
                    if addend + 4 in self.starts:
                        self.note(addend + 4, None)

    def _relocations(self, table: elf.Section) -> None:
        words, relative = _words(self.file.data(table)), elf.RELATIVE[self.file.header.machine]
        low, high = self.low, self.high
        for number in [n for n, addend in enumerate(words[2::3]) if low <= addend < high]:
            address, info, addend = words[3 * number : 3 * number + 3]
            if info != relative:
                continue
            self.note(addend, table.offset + number * elf.RELA.size + 16)
            # Some linkers also store the value in place.
            place = self.file.offset_of(address)
            if place is not None and self.file.view.unpack(elf.WORD, place, "a pointer")[0] == addend:
                self.note(addend, place)

    def linked(self) -> None:
        sections = self.file.sections
        for table in sections:
            if table.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
                self.note_symbols(table, names=False)
            elif table.type == elf.SHT_RELA and table.flags & elf.SHF_ALLOC:
                self._relocations(table)
        # With packed relocations, or none (a program at a fixed address), pointers stand only in place.
        if self.file.header.type != elf.ET_EXEC and all(section.type != elf.SHT_RELR for section in sections):
            return
        starts = set(self.starts)
        for section in sections:
            wrappers = self.file.name(section) in host.WRAPPERS
            if section.type == elf.SHT_PROGBITS and (wrappers or section.flags & _SHF_WRITE):
                for number in [n for n, word in enumerate(_words(self.file.data(section))) if word in starts]:
                    place = section.offset + number * _WORD
                    self.note(
                        self.file.view.unpack(elf.WORD, place, "a pointer")[0], place if wrappers else None
                    )


def find_references(file: elf.Elf, index: int, containers: Sequence[fatbin.Container]) -> References:
    """`containers` are those of section `index`, and are known by their position in that list."""
    finder = _Finder(file, index, containers)
    if file.header.type == elf.ET_REL:
        finder.unlinked()
    else:
        finder.linked()
    finder.result.found = sorted(set(finder.result.found))
    return finder.result
