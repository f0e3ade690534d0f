"""Prunes the files in a wheel, and writes its RECORD anew."""

import base64
import copy
import csv
import hashlib
import io
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import BinaryIO

from kernelfit.formats.artifact import HEAD_BYTES, identify
from kernelfit.formats.view import View
from kernelfit.model.errors import InputError
from kernelfit.model.machine import Machine
from kernelfit.rewrite.prune import PrunedFile, Pruning
from kernelfit.rewrite.splice import chunks
from kernelfit.sources.archives import zip_entries
from kernelfit.sources.limits import Budget
from kernelfit.sources.streams import CHUNK, Blob, Forward, spool

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
# These sign the old RECORD.
_SIGNATURES = (".dist-info/RECORD.jws", ".dist-info/RECORD.p7s")


class _Writer:
    def __init__(self, output: BinaryIO) -> None:
        self.archive = zipfile.ZipFile(output, "w")
        self.rows: list[tuple[str, str, int | str]] = []

    def add(self, source: zipfile.ZipInfo, data: Iterable[bytes | memoryview]) -> None:
        info = copy.copy(source)
        info.extra = b""
        digest = hashlib.sha256()
        with self.archive.open(info, "w") as member:
            for chunk in data:
                digest.update(chunk)
                member.write(chunk)
        if not info.is_dir():
            encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
            self.rows.append((info.filename, f"sha256={encoded}", info.file_size))

    def add_record(self, info: zipfile.ZipInfo) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*self.rows, (info.filename, "", "")])
        self.add(info, [text.getvalue().encode()])


def _pruned(stream: Forward, path: str, machines: Sequence[Machine], folder: str) -> tuple[Pruning, View]:
    pruning = Pruning(View.of_file(*spool(stream, folder)[0]), path, machines)
    if not pruning.result.removed:
        return pruning, pruning.view
    name = os.path.join(folder, "pruned")
    with open(name, "wb") as file:
        file.writelines(chunks(pruning.pieces))
    written = View.of_file(name)
    pruning.check(written)
    return pruning, written


def prune_wheel(path: str, output: BinaryIO | None, machines: Sequence[Machine]) -> Iterator[PrunedFile]:
    """With no output, only work out the saving."""
    blob = Blob(path, 0, os.path.getsize(path))
    budget, writer, record = Budget(blob.size), _Writer(output) if output else None, None
    try:
        for info, member in zip_entries(blob, budget):
            if _RECORD.fullmatch(info.filename):
                record = info
            if info is record or info.filename.endswith(_SIGNATURES):
                continue
            stream = Forward(member.open(), budget.spend)
            if not identify(stream.peek(HEAD_BYTES)):
                if writer:
                    writer.add(info, iter(partial(stream.read, CHUNK), b""))
                continue
            with tempfile.TemporaryDirectory(prefix="kernelfit-", ignore_cleanup_errors=True) as folder:
                pruning, view = _pruned(stream, f"{path}!{member.name}", machines, folder)
                if writer:
                    writer.add(info, chunks([view]))
                if pruning.artifact.modules:
                    yield pruning.result
        if record is None:
            raise InputError("this zip file is no wheel: it has no RECORD")
        if writer:
            writer.add_record(record)
    except InputError as error:
        error.path = error.path or path
        raise
    finally:
        if writer:
            writer.archive.close()


def check_wheel(path: str) -> None:
    """Read every member back, which tests its checksum."""
    blob = Blob(path, 0, os.path.getsize(path))
    for _, member in zip_entries(blob, Budget(blob.size)):
        reader = member.open()
        while reader.read(CHUNK):
            pass
