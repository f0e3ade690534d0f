"""Reads facts and symptoms out of a log. Each reader has a pattern, and gets the lines that match it."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

from kernelfit.build.targets import Targets, from_cmake, from_torch
from kernelfit.catalog import drivers, gpus, toolkits
from kernelfit.compat.platform import DISABLE_JIT, FORCE_JIT
from kernelfit.diagnosis import symptoms
from kernelfit.diagnosis.facts import Facts, Trust
from kernelfit.diagnosis.log import Line, Pattern, Scanner, without_prefix
from kernelfit.fleet import gpu_names, settings
from kernelfit.formats import smi
from kernelfit.model.code import Code, Kind
from kernelfit.model.errors import UsageError
from kernelfit.model.machine import Machine
from kernelfit.model.target import Target
from kernelfit.model.version import Version, api_version, parse_version
from kernelfit.sources.streams import Reader

_Reader = Callable[[Facts, tuple[str, ...], Line], None]
_READERS: list[tuple[Pattern, _Reader]] = []

_V = r"(\d{1,2}\.\d{1,2})"
_DRIVER = r"([3-9]\d\d(?:\.\d{1,3}){1,2})"
_CC = r"(\d{1,2}\.\d)"
_END = r"(?:$|[^\d.]|\.\D|\.$)"
_WANTED = re.compile(
    r"requir|at least|minimum|maximum|>=|or (?:higher|newer|later|above|greater)|\d\+|supports? ", re.I
)
_ELSEWHERE = re.compile(
    r"\b(?:works?|worked|ok|fine|runs|ran|built|compiled|tested)(?: \w+)? (?:on|with|for)(?: \w+){0,4} $",
    re.I,
)
_HINTS = {
    "device-link": (
        r"-rdc[= ]true|\s-dc\s|-dlto|-dlink|separable.compilation|relocatable.device.code|device.link"
        r"|device.lto"
    ),
    "lto": r"-dlto|\blto_\d|device.lto|link.time.optimi[sz]ation",
    "triton": r"\btriton\b",
    "torch": r"\b(?:py)?torch\b",
    "optix": r"optix",
    "windows": r"\b(?:windows (?:1[01]|server)|win ?1[01]|wddm)\b|\b[c-e]:\\(?:users|program)|host = windows",
    "container": r"\b(?:docker|singularity|apptainer|podman|kubernetes|enroot)\b",
    "no-smi": r"nvidia-smi: (?:command )?not found",
    "debug-level": r"debug_level_full|debug.?level\W{1,4}(?:to )?full",
    "double": r"argument types are: \((?:double|__half|c10::half) \*",
    "lookup": r"cumoduleget(?:function|global)|get_function|getsymboladdress",
    "nvjitlink": r"nvjitlink_error|nvjitlinkerror",
    "driver-jit": r"application ptx input|culinkadd|cumoduleload",
}


def _reads(*regexes: str, limit: int = 100, wraps: bool = False) -> Callable[[_Reader], _Reader]:
    def register(reader: _Reader) -> _Reader:
        _READERS.extend((Pattern(regex, limit, wraps), reader) for regex in regexes)
        return reader

    return register


def _gpu(facts: Facts, name: str, trust: Trust, line: Line) -> bool:
    with suppress(UsageError):
        if gpu_names.search(name):
            facts.gpus.add(gpu_names.resolve(name)[0], trust, line)
            return True
    return False


def _capability(facts: Facts, text: str, line: Line, trust: Trust = Trust.PRINTED) -> None:
    if cc := gpu_names.capability(text):
        facts.gpus.add(Machine(cc), trust, line)


@_reads(r"\|\s*\d{1,3}\s+\S.*\s(?:on|off|n/a|wddm|tcc|mcdm)\s*\|", r"gpu \d+: .*\(uuid|product name\s*:")
def _smi_gpu(facts: Facts, _: tuple[str, ...], line: Line) -> None:
    _gpu(facts, smi.gpu_name(line.text) or "", Trust.PRINTED, line)


@_reads(
    r"\b(?:device|gpu) ?#?\d{1,2}\W{1,4}((?:nvidia|tesla|geforce|quadro)[\w -]{2,50})",
    r"device name ?[=:] ?([\w -]{2,50})",
)
def _device_name(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not _gpu(facts, values[0].strip(), Trust.PRINTED, line):
        _named_gpu(facts, values, line)


@_reads(rf"((?:nvidia|tesla|geforce|quadro)[\w -]{{2,50}})[,;\t] ?(?:[^,]{{1,30}}, ){{0,4}}{_DRIVER}{_END}")
def _smi_row(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if _gpu(facts, values[0], Trust.PRINTED, line):
        facts.driver.add(settings.parse_driver(values[1]), Trust.PRINTED, line)


@_reads(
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


@_reads(r"(?:, |\b(?:on|my|an?|gpu:?) )([1-5]0[5-9]0)(?:$|[ ,)]|\.$|\. )")
def _bare_number(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if len(re.findall(r"\d+", without_prefix(line.text))) < 8 and not _ELSEWHERE.search(
        line.text.partition(values[0])[0][-60:]
    ):
        _named_gpu(facts, values, line)


@_reads(
    rf"capability major/minor version number:\s*{_CC}",
    r"\bmajor ?[=:] ?(\d{1,2}),? minor ?[=:] ?(\d)\b",
    r"with cuda capability (sm_\d+)",
    r"(?:is of|has|device with|compatible with|with) (?:cuda|compute|cuda compute) capability "
    rf"(?:\(cc\) )?{_CC}{_END}",
    r"current capability: (\d{2,3})\b|compatible with cuda arch (\d{2,3})0\b",
    r"maximum feasible for current context: (sm_\d+)|-(sm_\d+)-rtc\d",
    rf"ptxas does not support cc {_CC}",
)
def _printed_capability(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not re.search(
        r"(?i)with (?:cuda|compute) capability [\d.]+(?:\+| or | and (?:up|above|higher))", line.text
    ):
        _capability(facts, ".".join(values), line)


@_reads(rf"(?:compute|cuda)[ _]cap(?:ability)?\W{{1,4}}(?:is )?(?:{_CC}|(\d{{2,3}})){_END}")
def _told_capability(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not _WANTED.search(line.text):
        _capability(
            facts, values[0], line, Trust.PRINTED if re.search(r"(?i)device|name", line.text) else Trust.TOLD
        )


@_reads(
    rf"(?:driver|kmd) version\s*:\s*{_DRIVER}",
    rf"nvidia-smi {_DRIVER}\s*$|kernel module(?: for \w+)?\s+{_DRIVER}",
    rf"-rtc\d-drv{_DRIVER}|kernel reported version is: {_DRIVER}",
)
def _printed_driver(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.driver.add(settings.parse_driver(values[0]), Trust.PRINTED, line)


@_reads(
    r"(?:\bdrivers?|nvidia-utils)(?:[ _]version)?(?: is| was)?[\s:="
    rf"(-]{{0,4}}[rv]?(?:{_DRIVER}|([3-6]\d\d){_END})",
    rf"\b{_DRIVER} (?:nvidia )?driver",
)
def _told_driver(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not _WANTED.search(line.text):
        facts.driver.add(settings.parse_driver(values[0]), Trust.TOLD, line)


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
    _reads(*_regexes)(partial(_version, _field, _trust))


@_reads(
    rf"\bcuda[ _-]{{0,2}}(?:toolkit|runtime)?[ _]?(?:version)?(?: is)?[\s(=-]*(?::\s*)?v?{_V}",
    r"\bcuda ?([7-9]|1\d)(?:$|[ ,;)])",
)
def _mentioned(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    if not re.search(
        r"(?i)(?:driver|kmd) version.*cuda (?:umd )?version|cuda>=|officially supported", line.text
    ):
        facts.mentioned.add(_cuda(values[0]), Trust.TOLD, line)


@_reads(rf"(?:^|[^\w.-])(?:py)?torch(?: version)?[\s:=-]+v?{_V}")
def _torch(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.torch.add(parse_version(values[0]), Trust.TOLD, line)


@_reads(r"optix[ _-]?(?:sdk)?[ _-]?(?:version)?[\s:=-]*v?([7-9]\.\d|[7-9]0\d00)\b")
def _optix_sdk(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.optix_sdk.add(settings.parse_optix_sdk(values[0]), Trust.TOLD, line)


@_reads(
    rf"\b({'|'.join(FORCE_JIT + DISABLE_JIT)})\W{{1,4}}([01])\b",
    r"\b(cuda_visible_devices)=(\"\"|''|-1|)(?:\s|$)",
)
def _variable(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.env.add((values[0].upper(), values[1]), Trust.TOLD, line)


def _built(facts: Facts, real: Iterable[Target], virtual: Iterable[Target], trust: Trust, line: Line) -> None:
    for kind, targets in ((Kind.CUBIN, real), (Kind.PTX, virtual)):
        for target in targets:
            facts.targets.add(Code(kind, target), trust, line)


def _spelled(text: str, form: str) -> list[Target]:
    return list(filter(None, map(Target.match, re.findall(rf"(?i){form}_\d+[af]?", text))))


@_reads(
    r"supports cuda capabilities ((?:(?:sm|compute)_\d+[af]? ?)+)",
    r"\[((?:['\"](?:sm|compute)_\d+[af]?['\"],? ?)+)\]",
    wraps=True,
)
def _torch_list(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    _built(facts, _spelled(values[0], "sm"), _spelled(values[0], "compute"), Trust.PRINTED, line)


@_reads(r"\b(?:was compiled for:|archs =) ((?:\d{3,4},?)+)", rf"- {_CC} which supports hardware cc")
def _number_list(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    numbers = (item if "." in item else item[:-1] for item in values[0].split(","))
    _built(facts, filter(None, map(Target.match, numbers)), (), Trust.PRINTED, line)


@_reads(r"supported by this version of pytorch is\s*\((\d{1,2}\.\d)\) - \((\d{1,2}\.\d)\)", wraps=True)
def _torch_range(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    low, high = map(Target.parse, values)
    _built(
        facts,
        (Target(cc) for cc in gpus.discrete_ccs() if low.number <= cc <= high.number),
        (),
        Trust.TOLD,
        line,
    )


@_reads(
    r"code=\\?[\[\"]?((?:(?:sm|compute)_\d+[af]?,?)+)",
    r"(?:-arch|--gpu-architecture)[= ]((?:sm|compute)_\d+[af]?)",
)
def _flags(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    # CMake's trial builds, and the inner steps that `nvcc -v` prints, are not the program.
    if re.search(r"#\$ |CompilerId|cmTC_", line.text):
        return
    real = _spelled(values[0], "sm")
    _built(
        facts,
        real,
        _spelled(values[0], "compute") + real * ("code=" not in line.text.lower()),
        Trust.TOLD,
        line,
    )


@_reads(
    r"(torch_cuda_arch_list|cuda_architectures|cudaarchs|cuda architectures)(?::\w+)?\W{1,4}"
    r"(\d[\d.;]*(?:[af]|-real|-virtual|\+ptx|[; ]\d[\d.;]*)*)"
)
def _architectures(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    choice = from_torch(values[1]) if "." in values[1] else from_cmake(values[1].lower().replace(" ", ";"))
    if isinstance(choice, Targets):
        _built(facts, choice.real, choice.virtual, Trust.TOLD, line)


def _keep(field: str, facts: Facts, _: tuple[str, ...], line: Line) -> None:
    kept = getattr(facts, field)
    kept += [line] * (line not in kept[-1:])


_reads(r"\bnvcc(?:\.exe)?\W?\s+(?:-|\S+\.(?:cu|o|obj)\b)", limit=400)(partial(_keep, "commands"))
_reads(r"\.version \d+\.\d+\s*$|\.target\s+sm_\d+[af]?(?:\s*$|,)")(partial(_keep, "ptx_header"))
LISTING_LINES = 20_000
_reads(
    r"fatbin (?:elf|ptx|nvvm|tile ir|concatenated entry) code|(?:elf|ptx) file\s+(?:\d+:|found)"
    r"|\bcuobjdump(?:\.exe)? "
    r"|\b(?:arch = sm_|code version = \[|host = [lw]|identifier = |ptxasoptions = )"
    r"|(?:^|\d[:|]?\s)\s*compressed\s*$",
    limit=LISTING_LINES,
)(partial(_keep, "listing"))


def _hint(name: str, facts: Facts, _: tuple[str, ...], line: Line) -> None:
    facts.hints.setdefault(name, line)


def _symptom(kind: str, code: int | None, facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.symptoms.append(
        symptoms.Symptom(line.number, line.text, kind, values if code is None else (str(code),))
    )


@cache
def _readers() -> list[tuple[Pattern, _Reader]]:
    found = _READERS + [(Pattern(regex, 1), partial(_hint, name)) for name, regex in _HINTS.items()]
    for kind, wordings in symptoms.WORDINGS.items():
        found += [(Pattern(regex, 20, kind != "other"), partial(_symptom, kind, None)) for regex in wordings]
    for code, regex in symptoms.api_wordings():
        found.append((Pattern(regex, 20, True), partial(_symptom, symptoms.KIND_OF_CODE[code], code)))
    return found


def _settle(facts: Facts) -> None:
    """A bare "CUDA Version" that equals the driver's limit is that, as in `nvidia-smi -q`."""
    branches = (drivers.branch_of(driver.number) for driver in facts.driver.values)
    limits = {branch.cuda for branch in branches if branch} | set(facts.driver_cuda.values)
    mentions, facts.mentioned = facts.mentioned.facts, type(facts.mentioned)()
    for fact in mentions:
        if any(fact.value in known.values for known in (facts.compiler, facts.runtime)):
            continue
        is_limit = fact.value in limits and fact.line and smi.CUDA.search(fact.line.text)
        (facts.driver_cuda if is_limit else facts.mentioned).add(*fact)
    facts.symptoms.sort(key=lambda symptom: symptom.number)


def gather(stream: Reader) -> Facts:
    facts, readers = Facts(), _readers()
    scanner = Scanner([pattern for pattern, _ in readers])
    for hit in scanner.scan(stream):
        # A value that names nothing real, such as CUDA 99, is no fact.
        with suppress(UsageError):
            readers[hit.pattern][1](facts, hit.values, hit.line)
    facts.lines = 0 if scanner.blank else scanner.lines
    _settle(facts)
    return facts
