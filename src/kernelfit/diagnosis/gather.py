"""Runs every reader over a log."""

from contextlib import suppress
from functools import cache, partial

from kernelfit.catalog import drivers
from kernelfit.diagnosis import code_facts, machine_facts, symptoms, version_facts
from kernelfit.diagnosis.facts import Facts
from kernelfit.diagnosis.log import Line, Pattern, Scanner
from kernelfit.diagnosis.readers import FactReader
from kernelfit.formats import smi
from kernelfit.model.errors import UsageError
from kernelfit.sources.streams import Reader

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
    "no-smi": r"nvidia-smi: (?:command )?not found",
    "debug-level": r"debug_level_full|debug.?level\W{1,4}(?:to )?full",
    "double": r"argument types are: \((?:double|__half|c10::half) \*",
    "lookup": r"cumoduleget(?:function|global)|get_function|getsymboladdress",
    "nvjitlink": r"nvjitlink_error|nvjitlinkerror",
    "driver-jit": r"application ptx input|culinkadd|cumoduleload",
}


def _hint(name: str, facts: Facts, _: tuple[str, ...], line: Line) -> None:
    facts.hints.setdefault(name, line)


def _symptom(kind: str, facts: Facts, values: tuple[str, ...], line: Line) -> None:
    facts.symptoms.append(symptoms.Symptom(line.number, line.text, kind, values))


def _api_error(facts: Facts, values: tuple[str, ...], line: Line) -> None:
    code = symptoms.code_of(values[0])
    _symptom(symptoms.KIND_OF_CODE[code], facts, (str(code),), line)


@cache
def _readers() -> list[tuple[Pattern, FactReader]]:
    found = [*machine_facts.READERS, *version_facts.READERS, *code_facts.READERS]
    found += [(Pattern(regex, 1), partial(_hint, name)) for name, regex in _HINTS.items()]
    for kind, wordings in symptoms.WORDINGS.items():
        found += [(Pattern(regex, 20, kind != "other"), partial(_symptom, kind)) for regex in wordings]
    return found + [(Pattern(regex, 40, True), _api_error) for regex in symptoms.api_wordings()]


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
