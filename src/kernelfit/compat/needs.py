"""The driver that each thing needs. A verdict and the oldest driver that will do both come from here."""

from functools import cache
from typing import NamedTuple

from kernelfit.catalog import drivers, optix, toolkits
from kernelfit.model.target import Target
from kernelfit.model.version import Version

NEVER_SURE = (99999,)


class Need(NamedTuple):
    """Drivers below `floor` fail and those from `sure` on do not. Between them, nobody knows."""

    floor: Version = ()
    sure: Version = ()


def exactly(number: Version) -> Need:
    return Need(number, number)


def _branch(branch: drivers.Branch | None) -> Need:
    return exactly((branch.first,)) if branch else Need(drivers.past_catalogue(), NEVER_SURE)


@cache
def cuda(version: Version) -> Need:
    """A driver that knows that CUDA version in full."""
    return _branch(drivers.first_with_cuda(version))


@cache
def ptx(isa: Version) -> Need:
    return _branch(drivers.first_with_ptx(isa))


@cache
def runtime(version: Version, os: str) -> Need:
    """From CUDA 11 on, minor-version compatibility lets any driver of the same major serve."""
    if version[0] > toolkits.all_toolkits()[-1].version[0]:
        return _branch(None)
    possible = toolkits.matching(version) or [toolkits.nearest(version)]
    sure = max(toolkit.lowest_driver[os] for toolkit in possible)
    if version[0] == 12:
        # Copies of NVIDIA's table differ on the floor for 12.x on Windows; the lower is 12.0's own.
        possible += toolkits.matching((12, 0))
    return Need(min(toolkit.lowest_driver[os] for toolkit in possible), sure)


@cache
def cubin(toolkit: Version) -> Need:
    """A cubin loads on any driver of its toolkit's major, and not on an earlier one."""
    if toolkit[0] < 11:
        return Need()
    own = cuda((toolkit[0], 0))
    # CUDA 13 cubins have the ELF ABI that the drivers of 12.8 already read for Blackwell.
    return Need(cuda((12, 8)).floor, own.sure) if toolkit[0] == 13 else own


@cache
def gpu(cc: int) -> Need:
    """Where the first branch is only recalled, older ones fail if their PTX ISA predates the GPU."""
    span = drivers.driving(cc)
    if not span:
        return Need()
    first = span[0]
    earlier = [branch for branch in drivers.branches() if branch.first < first.first]
    if not earlier or earlier[-1].ccs_confirmed:
        return exactly((first.first,))
    known = toolkits.knowing(Target(cc))
    return Need(min(cuda(known[0].version).floor, (first.first,)), (first.first,))


def optix_sdk(version: Version, os: str) -> Need:
    sdk = optix.sdk(version)
    return Need(sdk.branch, sdk.stated_driver[os]) if sdk else Need(optix.all_sdks()[-1].branch, NEVER_SURE)


def zstd() -> Need:
    """NVIDIA: --compress-mode is incompatible with drivers before CUDA 12.4."""
    return cuda((12, 4))


def concatenation() -> Need:
    """A CUDA 13.0 driver was measured not to see such entries; 13.5 is the first toolkit known to write them."""
    return Need(cuda((13, 1)).floor, cuda((13, 5)).sure)


def ptx_over_lto(os: str) -> Need:
    """From the driver released with CUDA 12.0 on, LTO-IR is passed over and PTX is compiled."""
    return exactly(toolkits.nearest((12, 0)).own_driver[os])
