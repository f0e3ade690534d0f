"""`check` as Markdown, for a pull request."""

import re
from collections.abc import Sequence

from kernelfit.api import status
from kernelfit.api.check import CheckReport
from kernelfit.model.target import cc_text
from kernelfit.report import wording
from kernelfit.report.page import safe, some

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;"}
_SPECIAL = re.compile(r"[&<>@\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LISTED = 10


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), safe(text))


def table(rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(map(escape, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + " --- |" * len(rows[0]), *lines[1:]])


def render(report: CheckReport) -> str:
    rows = [("GPU", "cc", "driver", "hosts", "verdict", "loads", "needs driver", "remark")]
    for result in report.results:
        machine = result.machine
        driver, hosts = machine.driver.text if machine.driver else "", some(machine.hosts, 3)
        found = (wording.loads(result), wording.drivers(result), wording.remark(result))
        rows.append((machine.name, cc_text(machine.cc), driver, hosts, str(result.verdict), *found))
    blocks = [f"### {escape(wording.headline(report))}", table(rows)]
    for result in () if report.matrix else report.results:
        for name, outcome in result.packages.items() if result.status != status.FINE else ():
            details = wording.details(outcome, _LISTED)
            if items := [
                f"- **{label}**: {escape(text)}" if label else f"  - {escape(text)}"
                for label, text in details
            ]:
                blocks += [
                    f"#### {escape(f'{name} on {result.machine}')}: {outcome.verdict}",
                    "\n".join(items),
                ]
    remarks = [*wording.remarks(report), *(("unreadable", str(error)) for error in report.errors)]
    blocks += [f"**{label}**: {escape(text)}" for label, text in remarks]
    return "\n\n".join(blocks) + "\n"
