"""PTX: the header, and the kernels and variables that the text declares."""

import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from kernelfit.catalog import toolkits
from kernelfit.model.code import Code, Kind, Symbols
from kernelfit.model.errors import InputError
from kernelfit.model.target import Target

_NAME = r"[A-Za-z_$%][\w$]*+"
_COMMENT = re.compile(r'//[^\n]*+|/\*.*?(?:\*/|\Z)|"[^"\n]{0,4096}+"', re.DOTALL)
_VERSION = re.compile(r"\s*+\.version\s++(\d{1,3})\.(\d{1,3})\b", re.ASCII)
_TARGET = re.compile(r"\s*+\.target\s[^.]{0,200}?\b((?:sm|compute)_[1-9]\d{1,2}[af]?)\b", re.ASCII)
_ROUTINE = re.compile(
    rf"\.(entry|func)\b\s*+(?:\.attribute\s*+\([^;{{}}]{{0,200}}?\)\s*+)?(?:\([^()]{{0,4096}}+\)\s*+)?"
    rf"({_NAME})"
    r"\s*+(?:\(([^()]*+)\))?"
)
_DECLARATOR = re.compile(rf"({_NAME})\s*+((?:\[\s*+\w{{0,18}}\s*+\]\s*+)*+)")
_ATTRIBUTES = r"((?:\s*+\.(?:align\s++\d{1,9}|attribute\s*+\([^()]{0,99}\)|[a-z][\w:]*+)){1,8}+)"
_VARIABLE = re.compile(rf"(?<![\w.:])(\.extern\s++)?\.(global|const)\b{_ATTRIBUTES}\s++([^;=]{{1,4096}}+)")
_PARAMETER = re.compile(rf"\s*+\.param{_ATTRIBUTES}\s++(.*)", re.DOTALL)
_TYPE = re.compile(r"\.([bsuf]|bf)(8|16|32|64|128)(x2)?\b")
_OPTIX = re.compile(
    r"\b(?:__(?:raygen|miss|closesthit|anyhit|intersection|exception|direct_callable|continuation_callable)__"
    r"|_optix_[a-z])"
)


class Declaration(NamedTuple):
    """A parameter or a variable."""

    name: str
    type: str
    """u32, f64, b8 and so on."""
    size: int
    alignment: int
    array: bool
    space: str = "param"


def strip_comments(text: str) -> str:
    return _COMMENT.sub(" ", text)


def is_ptx(head: str) -> bool:
    return bool(_VERSION.match(strip_comments(head)))


def read_code(text: str) -> Code:
    head = strip_comments(text[: 1 << 20])
    version = _VERSION.match(head)
    if not version:
        raise InputError("damaged PTX: it does not start with a .version directive", offset=0)
    target = _TARGET.match(head, version.end())
    if not target:
        at = max(text.find(".version"), 0)
        raise InputError("truncated or damaged PTX: no .target follows its .version", offset=at)
    isa = (int(version[1]), int(version[2]))
    return Code(Kind.PTX, Target.parse(target[1]), isa, toolkit=toolkits.of_ptx(isa))


def require_whole(text: str) -> None:
    """Refuse a file that stops inside a function."""
    body = strip_comments(text)
    if body.count("{") > body.count("}") or body.count("(") > body.count(")"):
        raise InputError("truncated PTX: the text ends inside a function", offset=len(text))


def is_optix(text: str) -> bool:
    return bool(_OPTIX.search(strip_comments(text)))


def launch_parameters(text: str) -> str:
    """An OptiX program's first constant variable, which is most often its launch parameters."""
    found = (found for found in _VARIABLE.finditer(strip_comments(text)) if found[2] == "const")
    return next((named[1] for variable in found if (named := _DECLARATOR.match(variable[4]))), "")


def _declared(attributes: str, declarator: str, space: str) -> Declaration | None:
    typed, named = _TYPE.search(attributes), _DECLARATOR.match(declarator.strip())
    if not typed or not named:
        return None
    vector = re.search(r"\.v([248])\b", attributes)
    width = int(typed[2]) // 8 * (2 if typed[3] else 1) * (int(vector[1]) if vector else 1)
    # After .ptr, .align is that of the data pointed to.
    aligned = re.search(r"\.align\s+(\d+)", attributes.partition(".ptr")[0])
    counts = [
        int(n, 16 if "x" in n.lower() else 10) for n in re.findall(r"\b(?:0[xX][\da-fA-F]+|\d+)\b", named[2])
    ]
    size = 0 if named[2] and not counts else width * prod(counts[:8])
    array = bool(named[2] or vector)
    return Declaration(
        named[1], typed[1] + typed[2], size, int(aligned[1]) if aligned else width, array, space
    )


def _routines(body: str) -> Iterator[re.Match[str]]:
    """Definitions, without the declarations of what lies elsewhere."""
    for found in _ROUTINE.finditer(body):
        if not body[max(found.start() - 16, 0) : found.start()].rstrip().endswith(".extern"):
            yield found


def _variables(body: str) -> Iterator[Declaration]:
    # Parameter lists go first: `.ptr .global` there declares no variable.
    for found in _VARIABLE.finditer(_ROUTINE.sub(" ", body)):
        external, space, attributes, names = found.groups()
        for declarator in () if external else names.split(","):
            declared = _declared(attributes, declarator, "managed" if ".managed" in attributes else space)
            if declared:
                yield declared


def variables(text: str) -> list[Declaration]:
    return list(_variables(strip_comments(text)))


def kernel_parameters(text: str) -> dict[str, list[Declaration]]:
    kernels = {}
    for found in _routines(strip_comments(text)):
        if found[1] != "entry":
            continue
        parameters = []
        for piece in filter(str.strip, (found[3] or "").split(",")):
            parts = _PARAMETER.match(piece)
            declared = _declared(parts[1], parts[2], "param") if parts else None
            if declared is None:
                raise InputError(f"cannot read the parameter {piece.strip()[:80]!r} of kernel {found[2]}")
            parameters.append(declared)
        kernels[found[2]] = parameters
    return kernels


def read_symbols(text: str) -> Symbols:
    body = strip_comments(text)
    routines = dict.fromkeys((found[1], found[2]) for found in _routines(body))
    return Symbols(
        tuple(name for kind, name in routines if kind == "entry"),
        tuple(name for kind, name in routines if kind == "func"),
        tuple(variable.name for variable in _variables(body) if variable.name[0] != "$"),
    )
