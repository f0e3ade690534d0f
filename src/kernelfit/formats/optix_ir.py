"""OptiX-IR, of which only the header can be read."""

from struct import Struct

from kernelfit.catalog import toolkits
from kernelfit.formats.view import View
from kernelfit.model.code import Code, Kind
from kernelfit.model.target import Target

MAGIC = b"\xed\x43\x4e\x7f"
_HEADER = Struct("<4xBB6xH6xI")
_FIELD = Struct("<HH")
_TARGET_TAG = 1


def read_code(view: View) -> Code:
    major, minor, fields_at, body_at = view.unpack(_HEADER, 0, "an OptiX-IR header")
    tag, value = view.unpack(_FIELD, fields_at, "the target of the OptiX-IR")
    if tag != _TARGET_TAG or not 100 <= value < 10000:
        raise view.error(fields_at, "damaged OptiX-IR: its first field is not a target")
    view.require(body_at, 1, "the body of the OptiX-IR")
    version = (major, minor)
    return Code(Kind.OPTIX_IR, Target(value // 10), version, toolkit=toolkits.of_nvvm_ir(version))
