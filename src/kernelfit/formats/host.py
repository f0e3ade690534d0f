"""What ELF, PE and COFF files have in common, as far as device code goes."""

from dataclasses import dataclass, field

from kernelfit.formats import elf, fatbin
from kernelfit.formats.view import View

# PE cuts section names to eight bytes.
FINISHED = (".nv_fatbin", ".nv_fatb")
RELOCATABLE = ("__nv_relfatbin", "__nv_rel")
WRAPPERS = (".nvFatBinSegment", ".nvFatBi")


@dataclass
class Host:
    format: str
    os: str
    cpu: str | None
    linked: bool
    data: list[tuple[str, View]] = field(default_factory=list)
    """The data sections, by name."""
    code: list[View] = field(default_factory=list)
    links: list[int | None] = field(default_factory=list)
    """File offsets of the containers that a device link made; None for one that cannot be traced."""
    soname: str = ""
    needed: tuple[str, ...] = ()
    imports: View = field(default_factory=lambda: View(b""))
    """The names of its dynamic symbols."""


def link_wrappers(wrappers: View) -> list[int]:
    """Where each wrapper of a device link (version 2) keeps its pointer."""
    return [at + 8 for at in wrappers.find_all(fatbin.PAIR.pack(fatbin.WRAPPER_MAGIC, 2))][:256]


def read_elf(file: elf.Elf) -> Host:
    linked = file.header.type != elf.ET_REL
    cpu = elf.CPUS.get(file.header.machine, f"machine {file.header.machine}")
    host = Host("elf" if linked else "elf-object", "linux", cpu, linked)
    for index, section in enumerate(file.sections):
        object_code = section.flags & elf.SHF_EXECINSTR and not linked
        if section.type != elf.SHT_PROGBITS or object_code or section.size < fatbin.CONTAINER.size:
            continue
        name, data = file.name(section), file.data(section)
        if section.flags & elf.SHF_EXECINSTR:
            host.code.append(data)
        elif name in WRAPPERS:
            found = (file.pointer(index, at) if file.wide else None for at in link_wrappers(data))
            host.links += [None if at is None else file.view.origin + at for at in found]
        elif section.flags & elf.SHF_ALLOC or not name.startswith((".debug", ".zdebug")):
            host.data.append((name, data))
    if not file.sections:
        # With the section table stripped, code and data can only be told apart by searching both.
        loaded = (segment for segment in file.segments if segment.type == elf.PT_LOAD)
        host.code = [file.view.sub(s.offset, s.file_size, "an ELF segment") for s in loaded]
        host.data = [("", view) for view in host.code]
    host.imports, tags = file.dynamic()
    names = [(tag, at) for tag, at in tags if tag in (elf.DT_NEEDED, elf.DT_SONAME)]
    for tag, at in names[:1024]:
        name = host.imports.string(at, "a library name", 1024)
        if tag == elf.DT_SONAME:
            host.soname = name
        else:
            host.needed += (name,)
    return host
