"""Windows files: PE programs and DLLs, and the COFF objects that they are linked from."""

from struct import Struct
from typing import NamedTuple

from kernelfit.formats.host import WRAPPERS, Host, link_wrappers
from kernelfit.formats.view import View

_FILE = Struct("<HHIIIHH")
_BIG_FILE = Struct("<HHHHI16s16xIII")
_BIG_CLASS = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")
_SECTION = Struct("<8sIIIIIIHHI")
_RELOCATION = Struct("<IIH")
_U32, _U64 = Struct("<I"), Struct("<Q")
_CPUS = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "aarch64"}
_EXECUTABLE = 0x20000000
_MAX_IMPORTS = 1024


class _Section(NamedTuple):
    name: str
    address: int
    data: View
    flags: int
    relocations: int
    relocation_count: int


def is_pe(head: bytes) -> bool:
    if head[:2] != b"MZ" or len(head) < 64:
        return False
    at = _U32.unpack_from(head, 60)[0]
    return head[at : at + 4] == b"PE\0\0" or len(head) <= at + 4 < 0x10000


def is_object(head: bytes) -> bool:
    """COFF has no magic number, so the header and the first section's name must both look right."""
    if head[:4] == b"\0\0\xff\xff":
        return head[12:28] == _BIG_CLASS
    if len(head) < _FILE.size + _SECTION.size:
        return False
    machine, count, _, _, _, optional, _ = _FILE.unpack_from(head)
    name = head[_FILE.size : _FILE.size + 8].rstrip(b"\0")
    return (
        machine in _CPUS and count > 0 and not optional and name[:1] in (b".", b"/", b"_") and name.isascii()
    )


def _sections(view: View, at: int, count: int, strings: int, image: bool) -> list[_Section]:
    view.require(at, count * _SECTION.size, "the section table")
    sections = []
    for index in range(count):
        fields = view.unpack(_SECTION, at + index * _SECTION.size, "a section header")
        raw_name, virtual_size, address, size, offset, relocations, _, relocation_count, _, flags = fields
        name = raw_name.rstrip(b"\0").decode("ascii", "replace")
        if strings and name[:1] == "/" and name[1:].isdecimal():
            name = view.string(strings + int(name[1:]), "a section name", 64)
        if image and virtual_size:
            size = min(size, virtual_size)
        data = view.sub(offset, size, f"section {name}") if offset else View(b"")
        sections.append(_Section(name.partition("$")[0], address, data, flags, relocations, relocation_count))
    return sections


def _sort_sections(host: Host, sections: list[_Section]) -> None:
    for section in sections:
        if section.flags & _EXECUTABLE:
            host.code.append(section.data)
        elif section.name not in WRAPPERS and not section.name.startswith(".debug"):
            host.data.append((section.name, section.data))


def _at_address(sections: list[_Section], address: int) -> View | None:
    for section in sections:
        inside = address - section.address
        if 0 <= inside < section.data.size:
            return section.data.sub(inside, section.data.size - inside, "a section")
    return None


def _imports(sections: list[_Section], address: int, size: int, name_at: int) -> list[str]:
    table = _at_address(sections, address) if address else None
    names = []
    for at in range(0, size * _MAX_IMPORTS, size):
        if table is None or at + size > table.size:
            break
        name_address = table.unpack(_U32, at + name_at, "an import")[0]
        name = _at_address(sections, name_address) if name_address else None
        if name is None:
            break
        names.append(name.string(0, "a DLL name", 260))
    return names


def read_pe(view: View) -> Host:
    at = view.unpack(_U32, 60, "a DOS header")[0] + 4
    machine, count, _, symbols, symbol_count, optional_size, _ = view.unpack(_FILE, at, "a PE header")
    optional = view.sub(at + _FILE.size, optional_size, "the PE optional header")
    strings = symbols and symbols + 18 * symbol_count
    sections = _sections(view, at + _FILE.size + optional_size, min(count, 1024), strings, image=True)
    host = Host("pe", "windows", _CPUS.get(machine, f"machine {machine:#x}"), linked=True)
    _sort_sections(host, sections)

    wide = optional.peek(2) == b"\x0b\x02"
    directories = 112 if wide else 96
    # The plain import table, and the one for delayed loading.
    for index, size, name_at in ((1, 20, 12), (13, 32, 4)):
        if directories + 8 * index + 8 <= optional.size:
            address = optional.unpack(_U32, directories + 8 * index, "a data directory")[0]
            host.needed += tuple(_imports(sections, address, size, name_at))
    pointer = _U64 if wide else _U32
    for section in sections:
        if section.name in WRAPPERS:
            base = optional.unpack(pointer, 24 if wide else 28, "the image base")[0]
            for place in link_wrappers(section.data):
                target = _at_address(sections, section.data.unpack(pointer, place, "a wrapper")[0] - base)
                host.links.append(target.origin if target else None)
    return host


def read_object(view: View) -> Host:
    if big := view.peek(4) == b"\0\0\xff\xff":
        _, _, _, machine, _, _, count, symbols, symbol_count = view.unpack(_BIG_FILE, 0, "a COFF header")
    else:
        machine, count, _, symbols, symbol_count, _, _ = view.unpack(_FILE, 0, "a COFF header")
    symbol = Struct("<8xIi4x" if big else "<8xIh4x")
    strings = symbols and symbols + symbol.size * symbol_count
    sections = _sections(view, (_BIG_FILE if big else _FILE).size, count, strings, image=False)
    host = Host("coff-object", "windows", _CPUS.get(machine), linked=False)
    _sort_sections(host, sections)
    for section in sections:
        if section.name not in WRAPPERS:
            continue
        offsets = (section.relocations + i * _RELOCATION.size for i in range(section.relocation_count))
        named = dict(view.unpack(_RELOCATION, at, "a relocation")[:2] for at in offsets)
        for place in link_wrappers(section.data):
            target = None
            if place in named:
                value, number = view.unpack(symbol, symbols + named[place] * symbol.size, "a symbol")
                if 0 < number <= len(sections):
                    addend = section.data.unpack(_U32, place, "a wrapper")[0]
                    target = sections[number - 1].data.origin + value + addend
            host.links.append(target)
    return host
