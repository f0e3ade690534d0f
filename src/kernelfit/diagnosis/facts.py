"""What a log tells of the machine and the build."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from kernelfit.diagnosis.log import Line
from kernelfit.diagnosis.symptoms import Symptom
from kernelfit.model.code import Code
from kernelfit.model.machine import Driver, Machine
from kernelfit.model.version import Version

T = TypeVar("T")


class Trust(IntEnum):
    GUESSED = 0
    """It might mean something else, as a bare 3090 does."""
    TOLD = 1
    """A person wrote it."""
    PRINTED = 2
    """A tool printed it."""


class Fact(NamedTuple, Generic[T]):
    value: T
    trust: Trust
    line: Line | None = None


class Known(Generic[T]):
    """The values of one fact. Only those of the best source count."""

    def __init__(self) -> None:
        self._facts: dict[T, Fact[T]] = {}

    def add(self, value: T, trust: Trust, line: Line | None = None) -> None:
        if trust > self.trust:
            self._facts.clear()
        if trust >= self.trust and len(self._facts) < 64:
            self._facts.setdefault(value, Fact(value, trust, line))

    @property
    def trust(self) -> Trust:
        return next((fact.trust for fact in self._facts.values()), Trust.GUESSED)

    @property
    def facts(self) -> list[Fact[T]]:
        return list(self._facts.values())

    @property
    def values(self) -> list[T]:
        return list(self._facts)

    @property
    def lines(self) -> list[Line]:
        return [fact.line for fact in self._facts.values() if fact.line][:2]

    @property
    def sure(self) -> bool:
        return len(self._facts) == 1 and self.trust > Trust.GUESSED

    def __bool__(self) -> bool:
        return bool(self._facts)


@dataclass
class Facts:
    lines: int = 0
    """The length of the log; 0 where it is blank."""
    symptoms: list[Symptom] = field(default_factory=list)
    gpus: Known[Machine] = field(default_factory=Known)
    driver: Known[Driver] = field(default_factory=Known)
    driver_cuda: Known[Version] = field(default_factory=Known)
    """The newest CUDA that the driver serves, which is what nvidia-smi calls "CUDA Version"."""
    compiler: Known[Version] = field(default_factory=Known)
    runtime: Known[Version] = field(default_factory=Known)
    nvrtc: Known[Version] = field(default_factory=Known)
    mentioned: Known[Version] = field(default_factory=Known)
    """CUDA versions whose role the text does not state."""
    torch: Known[Version] = field(default_factory=Known)
    optix_sdk: Known[Version] = field(default_factory=Known)
    env: Known[tuple[str, str]] = field(default_factory=Known)
    targets: Known[Code] = field(default_factory=Known)
    """From lists of architectures."""
    commands: list[Line] = field(default_factory=list)
    listing: list[Line] = field(default_factory=list)
    ptx_header: list[Line] = field(default_factory=list)
    hints: dict[str, Line] = field(default_factory=dict)

    def seen(self, *kinds: str) -> list[Symptom]:
        return [symptom for symptom in self.symptoms if symptom.kind in kinds]
