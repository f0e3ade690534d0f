"""A reader takes one kind of fact out of the lines that match its pattern."""

from collections.abc import Callable

from kernelfit.diagnosis.facts import Facts
from kernelfit.diagnosis.log import Line, Pattern

FactReader = Callable[[Facts, tuple[str, ...], Line], None]

CC = r"(\d{1,2}\.\d)"
END = r"(?:$|[^\d.]|\.\D|\.$)"
"""The end of a number, for RE2 cannot look ahead."""


class Readers(list[tuple[Pattern, FactReader]]):
    def of(self, *regexes: str, limit: int = 100, wraps: bool = False) -> Callable[[FactReader], FactReader]:
        def register(reader: FactReader) -> FactReader:
            self.extend((Pattern(regex, limit, wraps), reader) for regex in regexes)
            return reader

        return register
