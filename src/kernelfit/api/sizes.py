"""Counts and bytes of images, by kind and target."""

from collections.abc import Iterable
from typing import NamedTuple

from kernelfit.model.code import Artifact, Code, Kind
from kernelfit.model.target import Target


class Tally(NamedTuple):
    kind: Kind
    target: Target
    images: int
    stored: int
    unpacked: int


def tallies(artifact: Artifact) -> tuple[Tally, ...]:
    by_code: dict[Code, list[int]] = {}
    for image in artifact.images():
        sums = by_code.setdefault(image.code, [0, 0, 0])
        sums[0] += 1
        sums[1] += image.size
        sums[2] += image.unpacked
    return summed(Tally(code.kind, code.target, *sums) for code, sums in by_code.items())


def summed(items: Iterable[Tally]) -> tuple[Tally, ...]:
    found: dict[tuple[Kind, Target], Tally] = {}
    for item in items:
        old = found.get((item.kind, item.target), Tally(item.kind, item.target, 0, 0, 0))
        sums = (old.images + item.images, old.stored + item.stored, old.unpacked + item.unpacked)
        found[item.kind, item.target] = Tally(item.kind, item.target, *sums)
    return tuple(sorted(found.values(), key=lambda item: (list(Kind).index(item.kind), item.target)))
