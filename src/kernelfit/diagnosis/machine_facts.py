"""Reads GPUs and drivers out of a log."""

import re
from contextlib import suppress

from kernelfit.diagnosis.facts import Facts, Trust
from kernelfit.diagnosis.log import Line, without_prefix
from kernelfit.diagnosis.readers import CC, END, Readers
from kernelfit.fleet import gpu_names, settings
from kernelfit.formats import smi
from kernelfit.model.errors import UsageError
from kernelfit.model.machine import Machine

READERS = Readers()

_DRIVER = r"([3-9]\d\d(?:\.\d{1,3}){1,2})"
_WANTED = re.compile(
    r"requir|at least|minimum|maximum|>=|or (?:higher|newer|later|above|greater)|\d\+|supports? ", re.I
)
_ELSEWHERE = re.compile(
    r"\b(?:works?|worked|ok|fine|runs|ran|built|compiled|tested)(?: \w+)? (?:on|with|for)(?: \w+){0,4} $",
    re.I,
)


def _gpu(facts: Facts, name: str, trust: Trust, line: Line) -> bool:
    candidates = gpu_names.search(name)
    with suppress(UsageError):
        if candidates:
            facts.gpus.add(gpu_names.resolve(name)[0], trust, line)
            return True
    # A name that a few unlike cards share, as GT 730 is, may mean any of them.
    for gpu in candidates if len(candidates) <= 4 else ():
        facts.gpus.add(Machine(gpu.cc, name), Trust.GUESSED, line)
    return False


def _capability(facts: Facts, text: str, line: Line, trust: Trust = Trust.PRINTED) -> None:
    if cc := gpu_names.capability(text):
        facts.gpus.add(Machine(cc), trust, line)


@READERS.of(r"\|\s*\d{1,3}\s+\S.*\s(?:on|off|n/a|wddm|tcc|mcdm)\s*\|", r"gpu \d+: .*\(uuid|product name\s*:")
def _smi_gpu(facts: Facts, _: tuple[str, ...], line: Line) -> None:
    _gpu(facts, smi.gpu_name(line.text) or "", Trust.PRINTED, line)


@READERS.of(
    r"\b(?:device|gpu) ?#?\d{1,2}\W{1,4}((?:nvidia|tesla|geforce|quadro)[\w -]{2,50})",
    r"device name ?[=:] ?([\w -]{2,50})",
)
def _device_name(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not _gpu(facts, values[0].strip(), Trust.PRINTED, line):
        _named_gpu(facts, values, line)


@READERS.of(
    rf"((?:nvidia|tesla|geforce|quadro)[\w -]{{2,50}})[,;\t] ?(?:[^,]{{1,30}}, ){{0,4}}{_DRIVER}{END}"
)
def _smi_row(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if _gpu(facts, values[0], Trust.PRINTED, line):
        facts.driver.add(settings.parse_driver(values[1]), Trust.PRINTED, line)


@READERS.of(
    r"\b((?:geforce|[rg]tx|gt|quadro|tesla|titan|jetson)[ _-]?\w+(?:[ -]\w+){0,3})",
    r"\b([1-5][06][5-9]0 ?(?:ti|super)|[6-9][2-8]0mx?|mx[1-5][1-7]0|agx (?:orin|xavier|thor)"
    r"|orin n(?:ano|x))\b",
    r"(?:^|[^\w.:/#])([ahvpb]100|[ah]800|g?[hb]200|g?b300|gb10|h20|l40s?|l4|t4|a10g?|a[34]0|a[2456]000"
    r"|k[248]0|p40)(?:$|[^\w.:]|[.:]\s|\.$)",
    r"\bnvidia (\w+(?: ti)?)",
)
def _named_gpu(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    trust = Trust.GUESSED if values[0].isdigit() else Trust.TOLD
    words = re.split(r"[ -]", re.sub(r"(?i)(?<=[rg]tx)(?=\d)|(?<=\d)(?=ti\b|super\b)", " ", values[0]))
    if _ELSEWHERE.search(line.text.partition(values[0])[0][-60:]):
        trust = Trust.GUESSED
    for count in range(len(words), 0, -1):
        name = " ".join(words[:count])
        if re.search(r"\d|titan \w|orin|xavier|thor|nano", name, re.I) and _gpu(facts, name, trust, line):
            return


@READERS.of(r"(?:, |\b(?:on|my|an?|gpu:?) )([1-5]0[5-9]0)(?:$|[ ,)]|\.$|\. )")
def _bare_number(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if len(re.findall(r"\d+", without_prefix(line.text))) < 8 and not _ELSEWHERE.search(
        line.text.partition(values[0])[0][-60:]
    ):
        _named_gpu(facts, values, line)


@READERS.of(
    rf"capability major/minor version number:\s*{CC}",
    r"\bmajor ?[=:] ?(\d{1,2}),? minor ?[=:] ?(\d)\b",
    r"with cuda capability (sm_\d+)",
    r"(?:is of|has|device with|compatible with|with) (?:cuda|compute|cuda compute) capability "
    rf"(?:\(cc\) )?{CC}{END}",
    r"current capability: (\d{2,3})\b|compatible with cuda arch (\d{2,3})0\b",
    r"maximum feasible for current context: (sm_\d+)|-(sm_\d+)-rtc\d",
    rf"ptxas does not support cc {CC}",
)
def _printed_capability(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not re.search(
        r"(?i)with (?:cuda|compute) capability [\d.]+(?:\+| or | and (?:up|above|higher))", line.text
    ):
        _capability(facts, ".".join(values), line)


@READERS.of(rf"(?:compute|cuda)[ _]cap(?:ability)?\W{{1,4}}(?:is )?(?:{CC}|(\d{{2,3}})){END}")
def _told_capability(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not _WANTED.search(line.text):
        _capability(
            facts, values[0], line, Trust.PRINTED if re.search(r"(?i)device|name", line.text) else Trust.TOLD
        )


@READERS.of(
    rf"(?:driver|kmd) version\s*:\s*{_DRIVER}",
    rf"nvidia-smi {_DRIVER}\s*$|kernel module(?: for \w+)?\s+{_DRIVER}",
    rf"-rtc\d-drv{_DRIVER}|kernel reported version is: {_DRIVER}",
)
def _printed_driver(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.driver.add(settings.parse_driver(values[0]), Trust.PRINTED, line)


@READERS.of(
    r"(?:\bdrivers?|nvidia-utils)(?:[ _]version)?(?: is| was)?[\s:="
    rf"(-]{{0,4}}[rv]?(?:{_DRIVER}|([3-6]\d\d){END})",
    rf"\b{_DRIVER} (?:nvidia )?driver",
)
def _told_driver(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not _WANTED.search(line.text):
        facts.driver.add(settings.parse_driver(values[0]), Trust.TOLD, line)
