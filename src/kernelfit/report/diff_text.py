"""`diff` for a terminal and for Markdown."""

from kernelfit.api import status
from kernelfit.api.diff import Change, Diff, Support
from kernelfit.model.target import listed
from kernelfit.model.version import driver_text
from kernelfit.report import markdown
from kernelfit.report.page import Page, plural, size

_KERNELS = 10


def _headline(found: Diff) -> str:
    answers = {
        status.FINDING: "support was lost",
        status.CANNOT_TELL: "cannot tell whether support was lost",
        status.BAD_INPUT: "could not be read",
    }
    return f"{found.old} -> {found.new}: {answers.get(found.status, 'no support was lost')}"


def _side(change: Change, support: Support) -> str:
    return (
        f"driver {driver_text(support.oldest_driver)}"
        if change.kind.startswith("driver")
        else str(support.verdict)
    )


def _tables(found: Diff) -> list[list[tuple[str, ...]]]:
    changes = [
        (c.kind + " (accepted)" * c.accepted, str(c.machine), _side(c, c.old), _side(c, c.new))
        for c in found.changes
    ]
    sizes = [
        (str(t), size(old), size(new), "+" * (new > old) + size(new - old)) for t, old, new in found.sizes
    ]
    kernels = [(listed(targets), name[:200]) for name, targets in (found.kernels or ())[:_KERNELS]]
    if more := len((found.kernels or ())[_KERNELS:]):
        kernels.append(("", f"and {plural(more, 'other kernel')}; --json lists all"))
    tables: list[list[tuple[str, ...]]] = [
        [("change", "machine", "old", "new"), *changes],
        [("lost target", "kernel"), *kernels],
        [("target", "old", "new", "change"), *sizes],
    ]
    return [table for table in tables if len(table) > 1]


def render(found: Diff) -> str:
    page = Page()
    page.line((_headline(found), "bold"))
    for table in _tables(found):
        page.gap()
        page.table(table)
    return str(page)


def render_markdown(found: Diff) -> str:
    return (
        "\n\n".join([f"### {markdown.escape(_headline(found))}", *map(markdown.table, _tables(found))]) + "\n"
    )
