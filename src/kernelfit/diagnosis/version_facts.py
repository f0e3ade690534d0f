"""Reads the versions of CUDA, torch and OptiX, and the variables that steer a driver, out of a log."""

import re
from functools import partial

from kernelfit.catalog import toolkits
from kernelfit.compat.platform import DISABLE_JIT, FORCE_JIT
from kernelfit.diagnosis.facts import Facts, Trust
from kernelfit.diagnosis.log import Line
from kernelfit.diagnosis.readers import Readers
from kernelfit.fleet import settings
from kernelfit.model.errors import UsageError
from kernelfit.model.version import Version, api_version, parse_version

READERS = Readers()

_V = r"(\d{1,2}\.\d{1,2})"


def _cuda(text: str) -> Version:
    """12.4, 12, the API's 12040, or a wheel's 124."""
    number = parse_version(text)
    version = (
        number[:2]
        if number[0] < 70
        else divmod(number[0], 10)
        if number[0] < 1000
        else api_version(number[0])
    )
    if (
        not toolkits.all_toolkits()[0].version
        <= (*version, 0)
        < (toolkits.all_toolkits()[-1].version[0] + 3,)
    ):
        raise UsageError(f"there is no CUDA {text}")
    return version


def _version(field: str, trust: Trust, facts: Facts, values: tuple[str, ...], line: Line) -> None:
    getattr(facts, field).add(_cuda(".".join(values)), trust, line)


_VERSIONS = {
    ("driver_cuda", Trust.PRINTED): [
        rf"(?:driver|kmd) version.*cuda (?:umd )?version\s*:\s*{_V}",
        rf"cuda ?driver ?version(?: / runtime version)?[\s:=]*(?:{_V}|(\d{{4,5}})\b)",
        rf"\(found version (\d{{4,5}})\)|driver's cuda version is {_V}|cuda driver {_V}, cuda runtime",
    ],
    ("compiler", Trust.PRINTED): [
        rf"compilation tools, release {_V}|cuda compiler identification is nvidia {_V}",
        rf"cuda[-/\\]v?{_V}[/\\]+bin[/\\]+(?:nvcc|ptxas|\.\.)",
    ],
    ("compiler", Trust.TOLD): [rf"\bnvcc\W+(?:version|release|is)?\W*v?{_V}"],
    ("runtime", Trust.PRINTED): [
        rf"driver version / runtime version\s+[\d.]+ / {_V}|cuda runtime version\s*[:=]\s*(\d{{4,5}})\b",
        rf"\d\+cu(\d{{2,3}})\b|cuda used to build pytorch: {_V}|\bpy[\d.]+_cuda{_V}",
        rf"(?:nvidia[-_]cuda[-_]runtime(?:[-_]cu\d+)?|cudatoolkit|cuda-cudart|pytorch-cuda)[\s=]+{_V}",
        rf"successfully opened dynamic library libcudart\.so\.{_V}|cuda driver [\d.]+, cuda runtime {_V}",
    ],
    ("runtime", Trust.TOLD): [
        rf"(?:built|compiled) (?:with|against|using|for) cuda[ -]?(?:toolkit )?v?{_V}",
        rf"nvidia/cuda:{_V}|cupy[-_]cuda(\d{{2,3}})\b[^x]|torch\.version\.cuda\W{{1,5}}{_V}",
    ],
    ("nvrtc", Trust.PRINTED): [
        rf"cuda[-_]nvrtc(?:[-_]cu\d+)?[\s=]+{_V}|nvrtc version\W+(\d{{1,2}})(?:\.|, )(\d)"
    ],
}
for (_field, _trust), _regexes in _VERSIONS.items():
    READERS.of(*_regexes)(partial(_version, _field, _trust))


@READERS.of(
    rf"\bcuda[ _-]{{0,2}}(?:toolkit|runtime)?[ _]?(?:version)?(?: is)?[\s(=-]*(?::\s*)?v?{_V}",
    r"\bcuda ?([7-9]|1\d)(?:$|[ ,;)])",
)
def _mentioned(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not re.search(
        r"(?i)(?:driver|kmd) version.*cuda (?:umd )?version|cuda>=|officially supported", line.text
    ):
        facts.mentioned.add(_cuda(values[0]), Trust.TOLD, line)


@READERS.of(rf"(?:^|[^\w.-])(?:py)?torch(?: version)?[\s:=-]+v?{_V}")
def _torch(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.torch.add(parse_version(values[0]), Trust.TOLD, line)


@READERS.of(r"optix[ _-]?(?:sdk)?[ _-]?(?:version)?[\s:=-]*v?([7-9]\.\d|[7-9]0\d00)\b")
def _optix_sdk(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.optix_sdk.add(settings.parse_optix_sdk(values[0]), Trust.TOLD, line)


@READERS.of(
    rf"\b({'|'.join(FORCE_JIT + DISABLE_JIT)})\W{{1,4}}([01])\b",
    r"\b(cuda_visible_devices)=(\"\"|''|-1|)(?:\s|$)",
)
def _variable(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.env.add((values[0].upper(), values[1]), Trust.TOLD, line)
