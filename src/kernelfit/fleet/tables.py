"""Fleets as tables: a spreadsheet's CSV, and `nvidia-smi --format=csv` with or without its header."""

import csv
import re
from collections.abc import Iterator

from kernelfit.fleet import gpu_names
from kernelfit.model.errors import UsageError

_COLUMNS = {
    "gpu": ("gpu", "gpus", "gpuname", "gpumodel", "gputype", "model", "product", "productname", "card"),
    "driver": ("driver", "driverversion", "nvidiadriver", "gpudriver", "kmdversion"),
    "cc": ("cc", "computecap", "computecapability"),
    "name": ("host", "hostname", "node", "nodename", "machine", "server", "name"),
    "os": ("os", "system", "operatingsystem"),
    "host_cpu": ("hostcpu", "cpuarch"),
    "optix_sdk": ("optixsdk",),
    "compat": ("compat",),
}
_SEPARATORS = (",", ";", "\t", "|")
_EMPTY = ("", "-", "n/a", "[n/a]", "na", "#n/a", "none", "null", "unknown")
_DRIVER = re.compile(r"\d{3}(\.\d+){1,2}")

Row = tuple[int, dict[str, object]]


def _cells(line: str, separator: str) -> list[str]:
    pieces = re.split(r" {2,}", line.strip()) if separator == " " else None
    try:
        pieces = pieces or next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise UsageError(f"a line cannot be read as a row: {error}") from error
    # Spreadsheets keep text from becoming a number with ="..." or a leading apostrophe.
    return [re.sub(r'^="(.*)"$|^\'(.*)', r"\1\2", piece.strip()) for piece in pieces]


def _columns(cells: list[str]) -> dict[str, int] | None:
    keys = [re.sub(r"[^a-z]", "", cell.lower()) for cell in cells]
    found = {}
    for field, spellings in _COLUMNS.items():
        if spelling := next((spelling for spelling in spellings if spelling in keys), None):
            if keys.count(spelling) > 1:
                raise UsageError(f"the header has two `{spelling}` columns")
            found[field] = keys.index(spelling)
    # nvidia-smi calls the GPU `name`.
    if "gpu" not in found and "name" in keys and ("driver" in found or "cc" in found or len(keys) == 1):
        if found["name"] == keys.index("name"):
            del found["name"]
        found["gpu"] = keys.index("name")
    return found if "gpu" in found or "cc" in found else None


def _header(lines: list[str]) -> tuple[int, str, dict[str, int]] | None:
    """Of the first lines, the one that names the most columns: titles may stand above it."""
    found = [
        (index, separator, columns)
        for index, line in enumerate(lines[:50])
        for separator in (*_SEPARATORS, " ")
        if (separator in line or separator == ",") and (columns := _columns(_cells(line[:4096], separator)))
    ]
    return max(found, key=lambda header: len(header[2]), default=None)


def _headless(lines: list[str]) -> Iterator[Row]:
    for index, line in enumerate(lines):
        cells = [cell.strip() for cell in line.split(",")]
        drivers = [cell for cell in cells if _DRIVER.fullmatch(cell)]
        names = [cell for cell in cells if re.search(r"[A-Za-z]", cell) and gpu_names.search(cell[:200])]
        capabilities = [cell for cell in cells if re.fullmatch(r"\d{1,2}\.\d", cell)]
        if drivers and not names and not capabilities:
            raise UsageError(f"line {index + 1}: no GPU that kernelfit knows in {line[:80]!r}")
        if drivers or names:
            yield (
                index,
                {"gpu": (names or [""])[0], "driver": (drivers or [""])[0], "cc": (capabilities or [""])[0]},
            )


def rows(lines: list[str]) -> Iterator[Row]:
    """The index and the fields of each line that describes a machine."""
    header = _header(lines)
    if header is None:
        yield from _headless(lines)
        return
    start, separator, columns = header
    titles = _cells(lines[start], separator)
    for index in range(start + 1, len(lines)):
        cells = _cells(lines[index], separator)
        if cells == titles or lines[index].lstrip().startswith("#") or not re.search(r"\w", lines[index]):
            continue
        if any(cells[len(titles) :]):
            raise UsageError(
                f"line {index + 1} has more cells than the header; quote cells that hold {separator!r}"
            )
        values = {field: cells[at] for field, at in columns.items() if at < len(cells)}
        values = {field: value for field, value in values.items() if value.lower() not in _EMPTY}
        if "os" in values:
            values["os"] = "windows" if values["os"].lower().startswith("win") else "linux"
        if re.fullmatch(r"\d{3}[.,]\d", values.get("driver", "")):
            # A spreadsheet drops the last zero of 460.80.
            values["driver"] += "0"
        if values.keys() & {"gpu", "cc", "driver"}:
            yield index, dict(values)
