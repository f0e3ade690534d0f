"""The cubins in PyTorch's own wheels for x86-64, for logs that name only the wheel."""

from functools import cache
from typing import NamedTuple

from kernelfit.catalog import table
from kernelfit.model.target import Target
from kernelfit.model.version import Version


class Wheels(NamedTuple):
    """The releases from `first` to `last`, as built with one CUDA version."""

    first: Version
    last: Version
    cuda: Version
    targets: tuple[Target, ...]


@cache
def all_wheels() -> tuple[Wheels, ...]:
    return tuple(
        Wheels(
            table.version(row["first"]),
            table.version(row["last"]),
            table.version(row["cuda"]),
            tuple(map(Target.parse, row["arch_list"].split(";"))),
        )
        for row in table.rows("torch")
    )


def wheels(release: Version, cuda: Version) -> Wheels | None:
    return next(
        (row for row in all_wheels() if row.first <= release[:2] <= row.last and row.cuda == cuda), None
    )
