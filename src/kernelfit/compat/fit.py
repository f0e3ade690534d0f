"""Which targets fit which GPUs, whatever the driver can read."""

from functools import lru_cache

from kernelfit.catalog.gpus import RENAMED, jetson_ccs
from kernelfit.model.code import Code, Kind
from kernelfit.model.target import Target
from kernelfit.model.version import Version

# Orin and sm_88 took only their own cubins up to CUDA 13.0; later toolkits link them with the rest of 8.x.
_JOINED_LATER = (87, 88)
LAST_APART = (13, 0)
_SUFFIX_RANK = {"": 0, "f": 1, "a": 2}


def in_family(number: int, cc: int) -> bool:
    return number // 10 == cc // 10 and number <= cc


def text_fits(target: Target, cc: int) -> bool:
    """For PTX and LTO-IR, which are compiled for the GPU."""
    if not target.suffix:
        return target.number <= cc
    number = RENAMED.get(target.number, target.number)
    return number == cc if target.suffix == "a" else in_family(number, cc)


@lru_cache(maxsize=1 << 14)
def cubin_fits(target: Target, cc: int, cuda: Version | None) -> bool | None:
    """None where sources disagree. `cuda` is the driver's version, if known."""
    early = cuda is not None and cuda <= LAST_APART
    if target.number in RENAMED:
        return RENAMED[target.number] == cc and (True if cuda is not None and cuda < (13,) else None)
    if target.number == cc:
        return True
    if target.suffix == "a" or not in_family(target.number, cc):
        return False
    if {target.number, cc} & set(_JOINED_LATER):
        return False if early else None
    return not {target.number, cc} & jetson_ccs()


def fits(code: Code, cc: int, cuda: Version | None) -> bool | None:
    if code.kind is Kind.CUBIN:
        return cubin_fits(code.target, cc, cuda)
    return text_fits(code.target, cc)


def rank(code: Code) -> tuple[bool, int, int]:
    """A cubin beats all else; then the higher target; then `a`, `f`, plain."""
    return (code.kind is Kind.CUBIN, code.target.number, _SUFFIX_RANK[code.target.suffix])


def linkable(code: Code, cc: int) -> bool:
    """Whether a device link for that GPU, by any toolkit, may use the image."""
    return fits(code, cc, None) is not False
