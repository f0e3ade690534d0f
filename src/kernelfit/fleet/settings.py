"""The other parts of a machine, as people type them: driver, system, CPU, variables and versions."""

import re
from collections.abc import Iterable
from functools import lru_cache

from kernelfit.catalog import drivers, optix, toolkits
from kernelfit.model.errors import UsageError
from kernelfit.model.machine import Driver
from kernelfit.model.version import Version, dotted, parse_version

_LATEST = 9999
_CPUS = {
    "x86_64": ("x8664", "amd64", "x64"),
    "aarch64": ("aarch64", "arm64", "sbsa"),
    "ppc64le": ("ppc64le",),
    "arm": ("arm", "armv7l"),
}


def driver_for_cuda(cuda: Version) -> Driver:
    """The branch that came with a CUDA version. A bare major means its newest."""
    known = [branch for branch in drivers.branches() if branch.cuda[: len(cuda)] == cuda]
    if not known:
        newest = drivers.branches()[-1].cuda
        if not newest < cuda < (newest[0] + 3,):
            raise UsageError(
                f"no driver reports CUDA {dotted(cuda)}; give one such as cuda12.4, or its number"
            )
        return Driver((*drivers.past_catalogue(), _LATEST), f"cuda{dotted(cuda)}", cuda=(*cuda, 0)[:2])
    shipped = [branch for branch in known if (branch.first,) == toolkits.nearest(cuda).branch]
    branch = (shipped or known)[-1]
    return Driver((branch.last, _LATEST), f"cuda{dotted(cuda)}", (branch.first,), branch.cuda)


@lru_cache(maxsize=4096)
def parse_driver(text: str) -> Driver:
    """535, R535, 555.42.06, 516.59, cuda12.5, or Windows' own 31.0.15.2667."""
    cleaned = re.sub(r"^(?:nvidia[- ]?)?(?:driver[- ]?)?[rv]?|-(?:open|server)$", "", text.strip().lower())
    named_cuda = cleaned.startswith("cu")
    cleaned = re.sub(r"^cu(?:da)?[-_ ]?|\.x+$", "", cleaned).replace(",", ".")
    try:
        number = parse_version(cleaned)
    except UsageError:
        raise UsageError(f"{text[:80]!r} is not a driver; write it as 535, 555.42.06 or cuda12.5") from None
    if named_cuda and len(number) == 1 and number[0] >= 100:
        number = divmod(number[0], 10)
    if len(number) == 4 and number[1] == 0:
        number = divmod(number[2] % 10 * 10000 + number[3], 100)
    if named_cuda or number[0] < 20:
        return driver_for_cuda(number[:2])
    first = drivers.branches()[0].first
    if not first <= number[0] < 2000:
        raise UsageError(f"{text!r} is not a driver that kernelfit knows; they start at {first}")
    if len(number) > 1:
        return Driver.release(number)
    branch = drivers.branch_of(number)
    return Driver(
        (branch.last if branch and branch.first == number[0] else number[0], _LATEST), cleaned, number
    )


def parse_os(text: str) -> str:
    name = text.strip().lower()
    if name not in ("linux", "windows"):
        raise UsageError(f"unknown system {text!r}; it is linux or windows")
    return name


def parse_cpu(text: str) -> str:
    key = re.sub(r"[-_ ]", "", text.lower())
    for name, spellings in _CPUS.items():
        if key in spellings:
            return name
    raise UsageError(f"unknown host CPU {text!r}; it is one of {', '.join(_CPUS)}")


def parse_env(assignments: Iterable[str]) -> tuple[tuple[str, str], ...]:
    env = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{assignment!r} is not NAME=VALUE")
        env[name.strip().upper()] = value.strip().strip("'\"")
    return tuple(sorted(env.items()))


def parse_optix_sdk(text: str) -> Version:
    """7.7, 8.0.0, 9, or the header's 80100."""
    number = parse_version(text, "version of the OptiX SDK")
    version = (number[0] // 10000, number[0] // 100 % 100) if number[0] >= 10000 else (*number, 0)[:2]
    if not optix.sdk(version) and version < optix.all_sdks()[-1].version:
        known = ", ".join(dotted(sdk.version) for sdk in optix.all_sdks())
        raise UsageError(f"unknown OptiX SDK {text}; the catalogue has {known}")
    return version
