"""A page of terminal text. Whatever comes from an input stays text."""

import textwrap
from collections.abc import Iterable, Sequence

import click

from kernelfit.model.verdict import Verdict
from kernelfit.model.version import Version, driver_text

Part = str | Verdict | tuple[str, str]
"""Plain text, a verdict, or text with a colour or `bold`."""

WIDTH = 110
_COLOURS = {Verdict.NATIVE: "green", Verdict.JIT: "cyan", Verdict.PARTIAL: "yellow", Verdict.FAILS: "red"}


def safe(text: str) -> str:
    """Control and direction characters, written out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size(count: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(items: Sequence[str], limit: int | None) -> str:
    rest = len(items[limit:]) if limit else 0
    return ", ".join(items[:limit]) + f" and {rest:,} more" * bool(rest)


def driver_range(oldest: Version, newest: Version) -> str:
    if not oldest:
        return ""
    if oldest == newest:
        return f"{driver_text(oldest)} only"
    return f"{driver_text(oldest)} to {driver_text(newest)}" if newest else f"{driver_text(oldest)} or newer"


def _plain(part: Part) -> str:
    return safe(part[0] if isinstance(part, tuple) else str(part))


def _styled(part: Part) -> str:
    style = (
        part[1]
        if isinstance(part, tuple)
        else _COLOURS.get(part, "magenta")
        if isinstance(part, Verdict)
        else ""
    )
    if not style:
        return _plain(part)
    return click.style(_plain(part), bold=True) if style == "bold" else click.style(_plain(part), fg=style)


class Page:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def line(self, *parts: Part) -> None:
        self._lines.append("".join(map(_styled, parts)).rstrip())

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self.line()

    def field(self, label: str, text: str, indent: int = 2, wrap: bool = True) -> None:
        """A label, and text that wraps beside it. Flags are never broken."""
        start = " " * indent + f"{label:<8} "
        lines = textwrap.wrap(safe(text), WIDTH - len(start), break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(lines if wrap else [safe(text)]):
            self.line(" " * len(start) if number else start, line)

    def fields(self, label: str, texts: Iterable[str], indent: int = 2, wrap: bool = True) -> None:
        for text in texts:
            self.field(label, text, indent, wrap)

    def table(self, rows: Sequence[Sequence[Part]], indent: int = 0, right: Sequence[int] = ()) -> None:
        """The first row is the header. Columns with nothing under it are left out."""
        columns = [i for i in range(len(rows[0])) if any(_plain(row[i]) for row in rows[1:])]
        widths = {i: max(len(_plain(row[i])) for row in rows) for i in columns}
        for number, row in enumerate(rows):
            cells: list[Part] = [" " * indent]
            for i in columns:
                cell, padding = (
                    row[i] if number else (_plain(row[i]), "bold"),
                    " " * (widths[i] - len(_plain(row[i]))),
                )
                cells += [padding, cell, "  "] if i in right else [cell, padding, "  "]
            self.line(*cells)

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip("\n")
