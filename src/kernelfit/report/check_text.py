"""`check` for a terminal. It leads with the answer and, unless verbose, fits one screen."""

from itertools import groupby

from kernelfit.api import status
from kernelfit.api.check import CheckReport, MachineResult
from kernelfit.catalog.gpus import generations
from kernelfit.model.code import file_name
from kernelfit.model.target import cc_text
from kernelfit.model.verdict import Verdict
from kernelfit.report import wording
from kernelfit.report.page import Page, Part, some

_ROWS, _EXPLAINED, _LISTED = 20, 2, 3


def _matrix(page: Page, report: CheckReport) -> None:
    def key(result: MachineResult) -> tuple[Part, ...]:
        driver = result.machine.driver.text if result.machine.driver else ""
        cells = (wording.loads(result), wording.drivers(result), wording.remark(result))
        return (generations()[result.machine.cc], driver, result.verdict, *cells)

    rows: list[tuple[Part, ...]] = [("GPUs", "cc", "driver", "verdict", "loads", "needs driver", "")]
    for (name, *rest), alike in groupby(report.results, key):
        rows.append((name, " ".join(cc_text(result.machine.cc) for result in alike), *rest))
    page.table(rows)


def _machines(page: Page, report: CheckReport, verbose: bool) -> None:
    results = list(report.results)
    if len(results) > _ROWS and not verbose:
        results = sorted(results, key=lambda result: result.status == status.FINE)[:_ROWS]
    rows: list[tuple[Part, ...]] = [("GPU", "cc", "driver", "hosts", "verdict", "loads", "needs driver", "")]
    for result in results:
        machine = result.machine
        named = (machine.name, cc_text(machine.cc), machine.driver.text if machine.driver else "")
        hosts = some(machine.hosts, None if verbose else 2)
        rows.append(
            (
                *named,
                hosts,
                result.verdict,
                wording.loads(result),
                wording.drivers(result),
                wording.remark(result),
            )
        )
    page.table(rows)
    if len(results) < len(report.results):
        page.line(f"and {len(report.results) - len(results)} more; --verbose shows all")


def _packages(page: Page, result: MachineResult) -> None:
    for name, outcome in result.packages.items():
        page.line("  ", outcome.verdict, f"  {name}")
        for file in outcome.files:
            served = (
                f"  (served by {file_name(file.stand_in)})"
                if file.stand_in
                else "  (accepted)" * file.accepted
            )
            page.line("    ", file.judgement.verdict, f"  {file.path}{served}")


def render(report: CheckReport, verbose: bool = False) -> str:
    page = Page()
    page.line((wording.headline(report), "bold"))
    if all(result.verdict is Verdict.NO_DEVICE_CODE for result in report.results):
        for label, text in wording.remarks(report):
            page.field(label, text, indent=0)
        return str(page)
    page.gap()
    if report.matrix:
        _matrix(page, report)
    else:
        _machines(page, report, verbose)
    wanting = [
        result for result in report.results if verbose or (result.status != status.FINE and not report.matrix)
    ]
    # One machine of each cause comes first.
    first = {result.cause: result for result in reversed(wanting)}
    shown = wanting if verbose else sorted(wanting, key=lambda r: first[r.cause] is not r)[:_EXPLAINED]
    for result in shown:
        page.gap()
        page.line((str(result.machine), "bold"), ": ", result.verdict)
        packages = [name for name, own in result.packages.items() if own.gaps or own.findings]
        if packages and len(result.packages) > 1:
            page.field("packages", some(packages, None if verbose else _LISTED))
        for label, text in wording.details(result, None if verbose else _LISTED):
            page.field(label, text, wrap=bool(label))
        if verbose:
            _packages(page, result)
    page.gap()
    for label, text in wording.remarks(report)[: None if verbose else _LISTED + 1]:
        page.field(label, text, indent=0)
    if len(shown) < len(wanting):
        page.line(f"--verbose explains the other {len(wanting) - len(shown)}.")
    return str(page)
