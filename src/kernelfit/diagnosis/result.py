"""What explaining gives."""

from dataclasses import dataclass
from enum import StrEnum

from kernelfit.diagnosis.facts import Facts
from kernelfit.diagnosis.log import Line
from kernelfit.model.machine import Driver, Machine
from kernelfit.model.verdict import Cause


class Confidence(StrEnum):
    CERTAIN = "certain"
    LIKELY = "likely"
    POSSIBLE = "possible"


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    confidence: Confidence
    reason: str
    evidence: tuple[Line, ...] = ()
    fixes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """What would make it certain or rule it out, each with its command."""

    @property
    def certain(self) -> bool:
        return self.confidence is Confidence.CERTAIN


@dataclass(frozen=True)
class Explanation:
    facts: Facts
    machines: tuple[Machine, ...]
    """Those given, else those in the log."""
    driver: Driver | None
    causes: tuple[Diagnosis, ...]
    """The likeliest first."""
    missing: tuple[str, ...]
    status: int
