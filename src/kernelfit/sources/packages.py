"""Which package a file belongs to, by the records of pip, conda and dpkg. Nothing is imported or run."""

import csv
import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelfit.model.errors import UsageError

_RECORD = re.compile(
    r"(?:^|(?<=[/\\!]))(?:(?P<pip>[^/\\!]+)\.dist-info[/\\]RECORD|conda-meta[/\\](?P<conda>[^/\\!]+)\.json"
    r"|var/lib/dpkg/info/(?P<dpkg>[^/\\!:]+)(?::\w+)?\.list)$"
)


def is_record(path: str) -> bool:
    return path.endswith(("RECORD", ".json", ".list")) and bool(_RECORD.search(path))


def _files(style: str, text: str) -> Iterable[str]:
    try:
        if style == "pip":
            return [row[0] for row in csv.reader(text.splitlines()) if row]
        if style == "conda":
            return [str(name) for name in json.loads(text)["files"]]
    except (csv.Error, ValueError, KeyError, TypeError, RecursionError):
        # Only the grouping suffers from a record that cannot be read.
        return []
    return [line.lstrip("/") for line in text.splitlines()]


def _key(path: str) -> str:
    path = path.replace("\\", "/")
    return posixpath.normpath(path) if "./" in path else path


class Owners:
    def __init__(self) -> None:
        self._owners: dict[str, str] = {}

    def read(self, path: str, data: bytes) -> None:
        found = _RECORD.search(path)
        if not found or not found.lastgroup:
            return
        style, root = found.lastgroup, path[: found.start()]
        name = found[style]
        label = (
            " ".join(name.rsplit("-", 2)[:2] if style == "conda" else name.split("-")[:2])
            if style != "dpkg"
            else name
        )
        for file in _files(style, data.decode("utf-8", "replace")):
            key = _key(root + file)
            # A wheel that conda installed has both records; conda's names the package that was asked for.
            if style == "conda" or key not in self._owners:
                self._owners[key] = label

    def of(self, paths: Iterable[str]) -> str | None:
        return next(filter(None, (self._owners.get(_key(path)) for path in paths)), None)


def _site_folders(environment: str) -> list[str]:
    root = Path(environment)
    found = [*root.glob("lib*/python*/*-packages"), *root.glob("Lib/site-packages")]
    return list(dict.fromkeys(os.path.realpath(folder) for folder in found)) or [os.path.abspath(environment)]


def _marker_values(folder: str) -> dict[str, str]:
    """Markers are for the environment's Python, which need not be the one that runs us."""
    found = re.search(r"python(3\.\d+)", folder)
    return {"python_version": found[1], "python_full_version": f"{found[1]}.0"} if found else {}


def distribution_files(names: Iterable[str], environments: Iterable[str] = ()) -> Iterator[str]:
    """The files of installed distributions and of all that they require, RECORD files included."""
    import sys
    from importlib.metadata import Distribution, distributions

    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    active = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    given = [folder for environment in environments for folder in _site_folders(environment)]
    folders = given or [
        *(folder for environment in active for folder in _site_folders(environment)),
        *sys.path,
    ]
    installed: dict[str, Distribution] = {}
    for distribution in distributions(path=folders):
        installed.setdefault(canonicalize_name(distribution.metadata["Name"] or ""), distribution)
    try:
        pending = [Requirement(name) for name in names]
    except InvalidRequirement as error:
        raise UsageError(f"not a package name: {error}") from error
    for requirement in pending:
        if canonicalize_name(requirement.name) not in installed:
            where = ", ".join(given) or "this environment; give the environment's path too"
            raise UsageError(f"package {requirement.name!r} is not installed in {where}")
    seen: set[tuple[str, str | None]] = set()
    while pending:
        requirement = pending.pop(0)
        name = canonicalize_name(requirement.name)
        if (found := installed.get(name)) is None:
            continue
        root = str(found.locate_file(""))
        if (name, None) not in seen:
            record = found.read_text("RECORD") or ""
            yield from (os.path.normpath(os.path.join(root, file)) for file in _files("pip", record))
        extras = [extra for extra in ("", *requirement.extras) if (name, extra) not in seen]
        seen.update([(name, None), *((name, extra) for extra in extras)])
        for text in found.requires or ():
            try:
                wanted = Requirement(text)
            except InvalidRequirement:
                continue
            values = _marker_values(root)
            if any(
                not wanted.marker or wanted.marker.evaluate({**values, "extra": extra}) for extra in extras
            ):
                pending.append(wanted)
