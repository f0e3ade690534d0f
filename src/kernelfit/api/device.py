"""`probe`, `require` and `verify`: the commands that ask the real driver."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from kernelfit.api import status
from kernelfit.api.check import CheckReport, check
from kernelfit.device.probe import Probe
from kernelfit.device.probe import probe as probe
from kernelfit.device.verify import Trial, Verifier
from kernelfit.model.errors import KernelfitError, Unreadable
from kernelfit.sources.scan import Path, ScanOptions, scan


class IncompatibleError(KernelfitError):
    """What `require` raises. The report is None where the machine has no working GPU."""

    def __init__(self, message: str, report: CheckReport | None = None) -> None:
        super().__init__(message)
        self.report = report


def probe_status(found: Probe) -> int:
    return status.FINDING if found.broken else status.CANNOT_TELL if found.problem else status.FINE


def require(paths: Path | Iterable[Path], *, allow_jit: bool = True) -> CheckReport:
    """Raise IncompatibleError unless the files run on every GPU that this process may use.

    An `unknown` verdict does not raise: the program may well run.
    """
    found = probe()
    if found.problem:
        raise IncompatibleError(found.problem)
    report = check(paths, found.machines, allow_jit=allow_jit)
    for error in report.errors:
        raise error.exception()
    for result in report.results:
        if result.status == status.FINDING:
            reasons = [p.reason for p in result.judgement.problems] + [c.reason for c in result.findings]
            head = f"{', '.join(report.inputs)} does not fit {result.machine}: {result.verdict}."
            raise IncompatibleError(
                "\n".join([head, *reasons, *(f"Fix: {fix}" for fix in result.fixes)]), report
            )
    return report


@dataclass(frozen=True)
class VerifyReport:
    probe: Probe
    trials: tuple[Trial, ...]
    errors: tuple[Unreadable, ...]

    @property
    def disagreements(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.agrees is False]

    @property
    def status(self) -> int:
        tried = any(trial.observed.outcome != "skipped" for trial in self.trials)
        outcome = status.FINDING if self.disagreements else status.FINE if tried else status.CANNOT_TELL
        return status.BAD_INPUT if self.errors else outcome


def verify(
    paths: Path | Iterable[Path],
    *,
    timeout: float = 300,
    env: Mapping[str, str] | None = None,
    options: ScanOptions | None = None,
) -> VerifyReport:
    """Have the driver load each module on each kind of GPU here. No kernel is launched, and no host code runs.

    `timeout` is in seconds, for one module. `env` adds to this process's variables.
    """
    env = {**os.environ, **(env or {})}
    found = probe(env).working()
    with ExitStack() as stack:
        verifiers = []
        for machine in found.machines:
            cache = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="kernelfit-", ignore_cleanup_errors=True)
            )
            verifiers.append(
                stack.enter_context(
                    closing(Verifier(machine, found.gpus.index(machine), env, cache, timeout))
                )
            )
        tried = scan(
            paths,
            lambda artifact: [trial for verifier in verifiers for trial in verifier.trials(artifact)],
            replace(options or ScanOptions(), jobs=1),
        )
    return VerifyReport(found, tuple(trial for trials in tried.values() for trial in trials), tried.errors)
