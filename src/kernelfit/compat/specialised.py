"""Tells modules meant for other GPUs from ones that were built wrongly. This is a judgement, not a rule
of the driver's: docs/check.md gives the signs and the libraries that they come from."""

import re
from collections import Counter
from functools import lru_cache

from kernelfit.catalog.libraries import nvidia_library
from kernelfit.model.code import Artifact, Role, Shape, file_name

LARGE = 20
"""Modules in a library that is likely to choose among them."""
_NARROW = 2
_VARIANT = re.compile(r"(?<![a-z])(?:cuda|cu|sm|compute|arch)[-_]?v?\d+(?:\.\d+)?[af]?(?![a-z])", re.I)

_Targets = frozenset[int]


def _targets(shape: Shape) -> _Targets:
    return frozenset(code.target.number for code in shape.codes)


def _suffixed(shape: Shape) -> bool:
    return bool(shape.codes) and all(code.target.suffix for code in shape.codes)


def _usual(lists: Counter[_Targets]) -> _Targets | None:
    """The list of targets that most modules have. A library of many per-GPU engines has none."""
    for targets, count in lists.most_common(1):
        share = count / lists.total()
        engines = len(targets) <= _NARROW and len(lists) >= 4 and share < 0.9
        if share > 0.5 and not engines:
            return targets
    return None


def optional_shapes(artifact: Artifact) -> frozenset[Shape]:
    """The shapes of the modules that only some GPUs are meant to load."""
    if artifact.optional is not None:
        return artifact.optional
    groups = artifact.groups
    optional = {shape for shape in groups if shape.role is Role.STRAY or _suffixed(shape) or not shape.codes}
    ordinary = [shape for shape in groups if shape not in optional]
    lists: Counter[_Targets] = Counter()
    for shape in ordinary:
        lists[_targets(shape)] += len(groups[shape])
    own = nvidia_library(artifact.linkage.soname or file_name(artifact.path)) is not None
    standard = sum(len(modules) for shape, modules in groups.items() if shape.role is not Role.STRAY)
    if own or standard >= LARGE:
        usual = _usual(lists)
        for shape in ordinary:
            targets = _targets(shape)
            if usual is not None:
                lesser = targets < usual or (own and len(targets) <= _NARROW and targets != usual)
            else:
                majors = {number // 10 for number in targets}
                lesser = len(majors) <= _NARROW or any(targets < other for other in lists)
            if lesser and not shape.units:
                optional.add(shape)
    return frozenset(optional)


@lru_cache(maxsize=1 << 16)
def family(path: str) -> str:
    """The path without CUDA versions and targets. Files of one family are builds of one thing."""
    archive, mark, inner = path.rpartition("!")
    return archive + mark + _VARIANT.sub("*", inner)
