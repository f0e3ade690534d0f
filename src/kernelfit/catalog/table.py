"""Reads the data files. Each row cites keys of sources.csv, and names its unconfirmed cells."""

import csv
from functools import cache
from pathlib import Path

from kernelfit.model.version import Version, parse_version

Row = dict[str, str]


@cache
def rows(name: str) -> tuple[Row, ...]:
    with (Path(__file__).parent / "data" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return tuple(csv.DictReader(file))


def confirmed(row: Row, column: str) -> bool:
    return row["source"] != "recalled" and column not in row["recalled_cells"].split()


def sources(keys: str) -> tuple[str, ...]:
    texts = {row["key"]: row["source"] for row in rows("sources")}
    return tuple(texts.get(key, key) for key in keys.split())


def version(cell: str) -> Version:
    """A version or a driver branch; () for an empty cell."""
    return parse_version(cell.removeprefix("R")) if cell else ()


def ccs(cell: str) -> tuple[int, ...]:
    return tuple(int(cc.replace(".", "")) for cc in cell.split())
