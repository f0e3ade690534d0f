"""What host code sees of packed modules: C names for kernels and variables, and types for parameters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from kernelfit.formats import cubin, ptx
from kernelfit.formats.mangling import demangle
from kernelfit.formats.view import View
from kernelfit.model.code import Kind
from kernelfit.model.errors import InputError, UsageError
from kernelfit.rewrite.bundle import Bundle, Item

_SCALARS = {
    **dict.fromkeys(("char", "signed char", "unsigned char", "bool", "int8_t", "uint8_t"), 1),
    **dict.fromkeys(("short", "unsigned short", "int16_t", "uint16_t"), 2),
    **dict.fromkeys(("int", "unsigned", "unsigned int", "float", "int32_t", "uint32_t"), 4),
    **dict.fromkeys(("long", "unsigned long", "long long", "unsigned long long", "double"), 8),
    **dict.fromkeys(("int64_t", "uint64_t", "size_t"), 8),
}
_TYPE_WORDS = {word for name in _SCALARS for word in name.split()} | {"const", "void"}
_SIGNATURE = re.compile(
    r"\s*+(?:__global__\s++)?(?:void\s++)?([\w$:]++)\s*+\(([\w\s,*:]*+)\)\s*+;?\s*+", re.ASCII
)
_RESERVED = ("grid", "block", "shared_bytes", "stream", "arguments")


class Parameter(NamedTuple):
    type: str | None
    """None for bytes that the caller points to."""
    name: str
    size: int


@dataclass(frozen=True)
class Kernel:
    module: int
    device_name: str
    symbol: str
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Variable:
    module: int
    device_name: str
    symbol: str
    size: int
    constant: bool


@dataclass(frozen=True)
class Interface:
    kernels: tuple[Kernel, ...]
    variables: tuple[Variable, ...]
    warnings: tuple[str, ...]


def _top_level(text: str, marks: str) -> Iterator[int]:
    """Where these characters stand outside all brackets."""
    depth = 0
    for at, char in enumerate(text):
        if depth == 0 and char in marks:
            yield at
        depth += (char in "<([{") - (char in ">)]}")


def _parts(device_name: str) -> tuple[str, list[str] | None]:
    """The plain name, and the parameter types if the name is mangled."""
    text = demangle(device_name).replace("(anonymous namespace)::", "")
    opened = list(_top_level(text, "("))
    if not opened or not text.endswith(")"):
        return text, None
    head, inside = text[: opened[-1]], text[opened[-1] + 1 : -1]
    head = head[: next(_top_level(head, "<"), len(head))].removeprefix("void ")
    cuts = [-1, *_top_level(inside, ","), len(inside)]
    return head, [inside[a + 1 : b].strip() for a, b in pairwise(cuts) if inside]


def _size_of(type_name: str) -> int | None:
    return 8 if "*" in type_name else _SCALARS.get(re.sub(r"\bconst\b", "", type_name).strip())


def _from_mangled(name: str) -> str | None:
    name = re.sub(r"\s*\b(?:restrict|volatile)\b", "", name)
    if name in _SCALARS:
        return name
    pointer = re.fullmatch(r"(.*?)( const)?\*", name)
    if not pointer:
        return None
    return f"{'const ' * bool(pointer[2])}{pointer[1] if pointer[1] in _SCALARS else 'void'} *"


def _from_declaration(declared: ptx.Declaration) -> str | None:
    if declared.array or declared.size not in (1, 2, 4, 8):
        return None
    sized = f"{'' if declared.type[0] == 's' else 'u'}int{declared.size * 8}_t"
    return {"f32": "float", "f64": "double"}.get(declared.type, sized)


def parse_signature(text: str) -> tuple[str, list[tuple[str, str]]]:
    """`name(type a, type *b)` as the name, and the type and name of each parameter."""
    found = _SIGNATURE.fullmatch(text)
    if not found:
        raise UsageError(
            f'cannot parse the signature {text[:80]!r}; write it as "scale(float *values, int count)"'
        )
    parameters = []
    for piece in [] if found[2].strip() in ("", "void") else found[2].split(","):
        words = [word for word in re.findall(r"[\w:]+|\*", piece) if word not in ("__restrict__", "restrict")]
        if not words or not all(word == "*" or word.replace("::", "_").isidentifier() for word in words):
            raise UsageError(f"cannot parse the parameter {piece.strip()!r} in the signature of {found[1]}")
        bare = [word for word in words if word not in ("const", "struct", "enum", "union")]
        named = len(bare) > 1 and words[-1].isidentifier() and words[-1] not in _TYPE_WORDS
        parameters.append((" ".join(words[: -1 if named else None]), words[-1] if named else ""))
    return found[1], parameters


def _parameters(
    name: str, declared: list[ptx.Declaration], given: list[tuple[str, str]] | None
) -> Iterator[Parameter]:
    if given is not None and len(given) != len(declared):
        raise UsageError(
            f"the signature of {name} has {len(given)} parameters, and the kernel has {len(declared)}"
        )
    mangled = _parts(name)[1]
    taken = set(_RESERVED)
    for n, declaration in enumerate(declared):
        kind, label = given[n] if given else (None, "")
        if kind and _size_of(kind) not in (None, declaration.size):
            raise UsageError(f"parameter {n + 1} of {name} has {declaration.size} bytes, so it is no {kind}")
        if not kind and mangled and len(mangled) == len(declared):
            kind = _from_mangled(mangled[n])
            kind = kind if kind and _size_of(kind) == declaration.size else None
        label = label if label and label not in taken and not re.fullmatch(r"p\d+", label) else f"p{n}"
        taken.add(label)
        yield Parameter(kind or _from_declaration(declaration), label, declaration.size)


def _declarations(item: Item) -> tuple[dict[str, list[ptx.Declaration]], dict[str, tuple[str, int]]]:
    """The parameters of each kernel, and the space and size of each variable."""
    try:
        if item.code.kind is Kind.PTX:
            text = item.data.decode("utf-8", "replace")
            return ptx.kernel_parameters(text), {v.name: (v.space, v.size) for v in ptx.variables(text)}
        sizes = cubin.parameter_sizes(View(item.data))
        kernels = {
            name: [ptx.Declaration("", "b", size, size, False) for size in sizes.get(name, [])]
            for name in (item.symbols.kernels if item.symbols else ())
        }
        return kernels, {name: (space, size) for name, space, size in cubin.variables(View(item.data))}
    except InputError as error:
        raise InputError(error.message, item.source) from error


def describe(bundles: Sequence[Bundle], prefix: str, signatures: Iterable[str]) -> Interface:
    given, used = dict(map(parse_signature, signatures)), set()
    kernels, variables, warnings = [], [], []
    taken: set[str] = set()

    def symbol(device_name: str) -> str:
        start = prefix + (re.sub(r"\W+", "_", _parts(device_name)[0], flags=re.ASCII).strip("_") or "unnamed")
        names = (start + f"_{n}" * (n > 1) for n in range(1, len(taken) + 2))
        name = next(name for name in names if not {name, f"{name}_launch"} & taken)
        taken.update((name, f"{name}_launch"))
        return name

    for number, bundle in enumerate(bundles):
        # PTX comes last, so that its richer declarations win.
        readable = sorted(
            (item for item in bundle.items if item.symbols), key=lambda item: item.code.kind is Kind.PTX
        )
        found = [_declarations(item) for item in readable]
        for name, declared in sorted(
            {name: own for table, _ in found for name, own in table.items()}.items()
        ):
            key = next((key for key in (name, _parts(name)[0]) if key in given), None)
            used.add(key)
            kernels.append(
                Kernel(number, name, symbol(name), tuple(_parameters(name, declared, given.get(key or ""))))
            )
        for name, (space, size) in sorted(found[-1][1].items() if found else ()):
            if space == "managed":
                warnings.append(f"{demangle(name)} is a __managed__ variable, which gets no host symbol.")
            elif size and name[0] != "$" and all(name in table for _, table in found):
                variables.append(Variable(number, name, symbol(name), size, space == "const"))
    if unused := sorted(given.keys() - used):
        known = ", ".join(_parts(kernel.device_name)[0] for kernel in kernels[:10])
        raise UsageError(f"no kernel is named {unused[0]}; the kernels are {known}")
    return Interface(tuple(kernels), tuple(variables), tuple(warnings))
