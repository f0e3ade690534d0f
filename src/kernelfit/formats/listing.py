"""The text that cuobjdump prints. It shows entries, but not which container each belongs to."""

import re
from dataclasses import dataclass, field

from kernelfit.formats.fatbin import toolkit_hint
from kernelfit.model.code import (
    Artifact,
    Code,
    Compression,
    Image,
    Kind,
    KnownContents,
    Module,
    Role,
    Runtime,
    Symbols,
)
from kernelfit.model.errors import InputError
from kernelfit.model.target import Target
from kernelfit.model.version import Version

_BLOCK = re.compile(r"Fatbin\s++(elf|ptx|nvvm|tile ir|concatenated entry)\s++code\b", re.I)
_SHORT = re.compile(
    r"\b(ELF|PTX)\s++file\s++\d++\s*+:.{0,1000}?\b(sm_[1-9]\d{1,2}[af]?)\.(?:cubin|ptx)", re.I
)
_FIELD = re.compile(r"\b(arch|code version|host|identifier|ptxasOptions)\s*+=\s*+(.*)", re.I)
_FUNCTION = re.compile(r"\bFunction\s*+:?\s++([\w$]++)")
_COMMAND = re.compile(r"\bcuobjdump(?:\.exe)?[ \t]++(?!info|fatal|warning|:)(.*)")
_KINDS = {"elf": Kind.CUBIN, "ptx": Kind.PTX, "nvvm": Kind.LTO, "tile ir": Kind.OTHER}
_FIRST_WITH_ZSTD = (12, 8)


@dataclass
class _Entry:
    kind: Kind | None
    offset: int
    target: Target | None = None
    version: Version | None = None
    identifier: str = ""
    os: str | None = None
    compressed: bool = False
    relocatable: bool = False
    concatenated: bool = False
    kernels: list[str] = field(default_factory=list)


def is_listing(text: str) -> bool:
    return bool(_BLOCK.search(text) or _SHORT.search(text))


def _target(text: str) -> Target | None:
    target = Target.match(text)
    # Old versions print a suffix that GPUs before Hopper never had.
    return Target(target.number) if target and target.number < 90 else target


def _set_field(entry: _Entry, key: str, value: str) -> None:
    if key == "arch":
        entry.target = _target(re.split(r"[^\w]", value)[0])
    elif key == "code version" and (found := re.match(r"\[\s*(\d{1,5})\s*,\s*(\d{1,5})\s*\]", value)):
        entry.version = (int(found[1]), int(found[2]))
    elif key == "host":
        entry.os = next((os for os in ("linux", "windows") if value.lower().startswith(os)), None)
    elif key == "identifier":
        entry.identifier = value
    elif key == "ptxasoptions":
        entry.relocatable = "--compile-only" in value


def _entries(text: str) -> tuple[list[_Entry], list[_Entry]]:
    """The entries of a full listing, and those of -lelf and -lptx."""
    full: list[_Entry] = []
    short: list[_Entry] = []
    offset, outer_column = 0, None
    for line in text.split("\n"):
        if found := _BLOCK.search(line):
            kind = _KINDS.get(found[1].lower())
            inside = outer_column is not None and found.start() > outer_column
            outer_column = found.start() if kind is None else outer_column if inside else None
            full.append(_Entry(kind, offset, relocatable=kind is Kind.LTO, concatenated=inside))
        elif found := _SHORT.search(line):
            short.append(_Entry(_KINDS[found[1].lower()], offset, _target(found[2])))
        elif full and (found := _FIELD.search(line)):
            _set_field(full[-1], found[1].lower(), found[2].strip())
        elif full and (found := _FUNCTION.search(line)):
            full[-1].kernels.append(found[1])
        elif full and line.strip().lower().endswith("compressed"):
            full[-1].compressed = True
        offset += len(line) + 1
    return [entry for entry in full if entry.kind], short


def _split(entries: list[_Entry]) -> list[list[_Entry]]:
    """Guess the containers: a new one starts where an image repeats, or the source file changes."""
    groups: list[list[_Entry]] = []
    seen: set[tuple[Kind | None, Target | None]] = set()
    name = ""
    for entry in entries:
        renamed = name and entry.identifier and entry.identifier != name
        if not groups or renamed or (entry.kind, entry.target) in seen:
            groups.append([])
            seen, name = set(), ""
        groups[-1].append(entry)
        seen.add((entry.kind, entry.target))
        name = name or entry.identifier
    return groups


def _split_short(entries: list[_Entry]) -> list[list[_Entry]]:
    """Cubins and PTX may come from two runs, so each is split alone and they are paired from the end."""
    cubins = _split([entry for entry in entries if entry.kind is Kind.CUBIN])
    texts = _split([entry for entry in entries if entry.kind is Kind.PTX])
    count = max(len(cubins), len(texts))
    none: list[list[_Entry]] = [[]]
    pairs = zip(none * (count - len(cubins)) + cubins, none * (count - len(texts)) + texts, strict=True)
    return [first + second for first, second in pairs]


def _module(entries: list[_Entry], toolkit: Version | None) -> Module:
    images = []
    for entry in entries:
        assert entry.kind and entry.target
        codec = Compression.NONE
        if entry.compressed:
            codec = Compression.LZ4 if toolkit and toolkit < _FIRST_WITH_ZSTD else Compression.UNKNOWN
        label = "tile-ir" if entry.kind is Kind.OTHER else ""
        code = Code(entry.kind, entry.target, entry.version, codec, _hint(entry), entry.concatenated, label)
        images.append(Image(code, entry.offset, identifier=entry.identifier))
    role = Role.RELOCATABLE if any(entry.relocatable for entry in entries) else Role.PLAIN
    return Module(tuple(images), role=role, offset=entries[0].offset, name=entries[0].identifier)


def _hint(entry: _Entry) -> Version | None:
    if entry.kind is None or entry.target is None or not (entry.version or entry.kind is Kind.CUBIN):
        return None
    return toolkit_hint(entry.kind, entry.target, entry.version or (1, 7))


def _join_link(modules: list[Module], link: Module | None) -> list[Module]:
    """Put the relocatable containers under the linked one: that named `lto`, else the first with no PTX."""
    bare = [module for module in modules if all(code.kind is Kind.CUBIN for code in module.codes)]
    units = [module for module in modules if module.role is Role.RELOCATABLE]
    if link is None and not (units and bare):
        return modules
    link = link or bare[0]
    # Relocatable cubins are not marked, but they are listed after the finished ones.
    units += [m for m in bare if units and m.offset > units[0].offset and m is not link]
    taken = {module.offset for module in (link, *units)}
    return [link._replace(role=Role.LINK, units=tuple(units)), *(m for m in modules if m.offset not in taken)]


def _omitted(text: str, full: list[_Entry], short: list[_Entry]) -> frozenset[str]:
    commands = " ".join(_COMMAND.findall(text)).split()
    kinds = {entry.kind for entry in full or short}
    omitted = set()
    if not full:
        if Kind.CUBIN not in kinds and "No ELF file found" not in text:
            omitted.add("cubin")
        if Kind.PTX not in kinds and "No PTX file found" not in text:
            omitted.add("ptx")
    # Without -all, the PTX of a device-linked file is left out, and only cubins show.
    suspect = short or commands or any(entry.identifier == "lto" for entry in full)
    if kinds == {Kind.CUBIN} and suspect and not {"-all", "--all-fatbin"} & set(commands):
        omitted.add("relocatable")
    return frozenset(omitted)


def read_listing(text: str, path: str) -> Artifact:
    full, short = _entries(text)
    for entry in full:
        if entry.target is None and entry.kind is Kind.OTHER:
            entry.target = Target(0)
        if entry.target is None:
            raise InputError(
                "truncated or damaged listing: an entry has no `arch = sm_NN` line", path, entry.offset
            )
    short = [] if full else short
    toolkit = max(filter(None, map(_hint, full or short)), default=None)
    dated = toolkit if any(entry.version and entry.kind is not Kind.CUBIN for entry in full) else None
    linked = [entry for entry in full if entry.identifier == "lto" and entry.kind is Kind.CUBIN]
    rest = [entry for entry in full if entry.identifier != "lto" or entry.kind is not Kind.CUBIN]
    groups = _split(rest) if full else _split_short(short)
    modules = _join_link(
        [_module(group, dated) for group in groups], _module(linked, dated) if linked else None
    )

    notes = [
        "A listing does not show which images belong together or which runtime is linked; both are inferred."
    ]
    known: dict[Image, Symbols | None] = {}
    if any(entry.kernels for entry in full):
        names = {entry.offset: Symbols(tuple(entry.kernels)) for entry in full if entry.kind is Kind.CUBIN}
        known = {image: names.get(image.offset) for module in modules for image in module.images}
    elif len(modules) > 1 and modules[0].role is Role.PLAIN:
        first, others = modules[0], {code.kind for module in modules[1:] for code in module.codes}
        if {code.kind for code in first.codes} == {Kind.CUBIN} and Kind.PTX in others:
            known = dict.fromkeys(first.images, Symbols())
            notes.append("Its first cubins, which have no PTX, are taken for the empty stub of an nvcc link.")
    return Artifact(
        path,
        "listing",
        tuple(modules),
        os=next((entry.os for entry in full if entry.os), None),
        runtime=Runtime(toolkit, "inferred"),
        omitted=_omitted(text, full, short),
        notes=tuple(notes),
        contents=KnownContents(known),
    )
