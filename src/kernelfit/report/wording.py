"""Phrases that the text, Markdown and HTML reports of `check` share."""

from collections.abc import Iterator

from kernelfit.api import status
from kernelfit.api.check import CheckReport, MachineResult, Outcome
from kernelfit.formats.mangling import demangle
from kernelfit.model.code import file_name
from kernelfit.model.verdict import CudaError, Verdict
from kernelfit.report.page import driver_range, plural, some

_LONGEST_NAME = 160


def headline(report: CheckReport) -> str:
    results, subject = (
        report.results,
        some([file_name(name.rstrip("/\\")) or name for name in report.inputs], 3),
    )
    if all(result.verdict is Verdict.NO_DEVICE_CODE for result in results):
        return f"{subject}: {'could not be read' if report.errors else 'no-device-code, so there is nothing to judge'}"
    served = sum(
        result.verdict.loads if report.matrix else result.status == status.FINE for result in results
    )
    doubtful = sum(result.status == status.CANNOT_TELL for result in results)
    if report.matrix:
        answer = f"runs on {served} of {len(results)} kinds of GPU"
    elif len(results) == 1:
        answer = f"{results[0].verdict} on {results[0].machine}"
    elif served == len(results):
        answer = "runs on both machines" if served == 2 else f"runs on all {served} machines"
    else:
        answer = f"runs on {served} of {len(results)} machines" + f", {doubtful} unknown" * bool(doubtful)
    return f"{subject}: {answer}" + f"; {plural(len(report.errors), 'file')} could not be read" * bool(
        report.errors
    )


def error_text(error: CudaError) -> str:
    return f'"{error.message}" ({error.name}, {error.code})' if error.code else f'"{error.message}"'


def loads(outcome: Outcome, limit: int = 2) -> str:
    selected = list(dict.fromkeys(map(str, outcome.judgement.selected)))
    return ", ".join(selected[:limit]) + f" +{len(selected) - limit}" * (len(selected) > limit)


def drivers(result: MachineResult) -> str:
    return driver_range(result.oldest_driver, result.newest_driver)


def remark(outcome: Outcome) -> str:
    """The cause, and the counts of what does not lower the verdict."""
    accepted = sum(file.accepted for file in outcome.files)
    specialised = outcome.judgement.specialised
    parts = [
        outcome.cause or "",
        f"{specialised:,} specialised" * bool(specialised),
        f"{accepted} accepted" * bool(accepted),
    ]
    return "; ".join(filter(None, parts))


def details(outcome: Outcome, limit: int | None) -> Iterator[tuple[str, str]]:
    """Labelled sentences: why, what the user sees, where, and what to do. `limit` caps each list."""
    judgement = outcome.judgement
    for number, problem in enumerate(judgement.problems[:limit]):
        yield "also" if number else "why", problem.reason
        if problem.error and not number:
            yield "error", error_text(problem.error)
    for clash in outcome.findings[:limit]:
        yield "finding", f"{clash.reason} ({clash.cause})"
    for fact in judgement.missing[:limit]:
        yield "missing", fact
    gaps = outcome.gaps
    if gaps and (len(outcome.files) > 1 or "!" in gaps[0].path):
        yield "files", some([file_name(file.path) for file in gaps], limit)
    names = list(dict.fromkeys(name for file in gaps for name in file.judgement.kernels))
    if names and (judgement.verdict is Verdict.PARTIAL or limit is None):
        shown = [demangle(name) for name in names[: limit or 200]]
        yield "kernels", f"In {plural(judgement.failing, 'module')}, these kernels fail if they are called:"
        for name in shown:
            yield (
                "",
                name if limit is None or len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...",
            )
        if len(shown) < max(len(names), judgement.failing):
            yield "", "and more"
    for fix in outcome.fixes:
        yield "fix", fix


def remarks(report: CheckReport) -> list[tuple[str, str]]:
    judgements = [result.judgement for result in report.results]
    warnings = [("warning", text) for judgement in judgements for text in judgement.warnings]
    return list(
        dict.fromkeys(warnings + [("note", text) for judgement in judgements for text in judgement.notes])
    )
