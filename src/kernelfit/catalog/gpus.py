"""GPUs, their generations, and the cloud instances that have them."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from kernelfit.catalog import table
from kernelfit.model.version import Version

# CUDA 13.0 renamed Thor's sm_101 to sm_110 (PTX ISA 9.0, `.target`).
RENAMED = {101: 110}


@dataclass(frozen=True)
class Gpu:
    name: str
    aliases: tuple[str, ...]
    cc: int
    generation: str
    market: str
    host_cpu: str | None
    """Set for GPUs that come joined to one kind of CPU."""
    last_branch: Version
    source: str


@cache
def all_gpus() -> tuple[Gpu, ...]:
    return tuple(
        Gpu(
            row["name"],
            tuple(filter(None, row["aliases"].split(";"))),
            table.ccs(row["compute_capability"])[0],
            row["architecture"],
            row["class"],
            row["host_cpu"] or None,
            table.version(row["last_driver_branch"]),
            row["source"],
        )
        for row in table.rows("gpus")
    )


@cache
def generations() -> dict[int, str]:
    """The generation of each compute capability that a product has, lowest first."""
    return dict(sorted({gpu.cc: gpu.generation for gpu in all_gpus()}.items()))


@cache
def jetson_ccs() -> frozenset[int]:
    return frozenset(gpu.cc for gpu in all_gpus() if gpu.market == "jetson")


@cache
def discrete_ccs() -> tuple[int, ...]:
    return tuple(cc for cc in generations() if cc not in jetson_ccs())


def instance(name: str) -> tuple[str, str] | None:
    """The GPU name and host CPU of a cloud instance type. Of several patterns, the longest decides."""
    found = [
        (len(pattern), row["gpu"], row["host_arch"])
        for row in table.rows("clouds")
        for pattern in row["instance_patterns"].lower().split()
        if fnmatchcase(name.lower().removeprefix("ml."), pattern)
    ]
    return max(found)[1:] if found else None
