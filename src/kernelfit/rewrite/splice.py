"""A new file as pieces of the old one, so that nothing large is ever held in memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from kernelfit.formats.view import View

Piece = bytes | View | int
"""New bytes, a range of a file, or that many zeros."""

_CHUNK, _WORTH_A_COPY = 8 << 20, 64 << 10


class Edit(NamedTuple):
    start: int
    end: int
    pieces: Sequence[Piece]


def patch(offset: int, data: bytes) -> Edit:
    return Edit(offset, offset + len(data), [data])


def length(pieces: Iterable[Piece]) -> int:
    return sum(p if isinstance(p, int) else p.size if isinstance(p, View) else len(p) for p in pieces)


def edited(view: View, edits: Iterable[Edit]) -> list[Piece]:
    pieces: list[Piece] = []
    at = 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        if edit.start < at:
            raise view.error(edit.start, "damaged ELF file: two of its parts overlap")
        pieces += [view.sub(at, edit.start - at, "the file"), *edit.pieces]
        at = edit.end
    return [*pieces, view.sub(at, view.size - at, "the file")]


def chunks(pieces: Iterable[Piece]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
            continue
        size = length([piece])
        for start in range(0, size, _CHUNK):
            count = min(_CHUNK, size - start)
            yield piece.memory()[start : start + count] if isinstance(piece, View) else bytes(count)


def write_pieces(output: BinaryIO, pieces: Iterable[Piece], source: str) -> None:
    """`source` is the file that the views are of. Linux copies long ranges of it without mapping them."""
    with open(source, "rb") as file:
        for piece in pieces:
            if isinstance(piece, View) and piece.size > _WORTH_A_COPY and hasattr(os, "copy_file_range"):
                output.flush()
                # What the kernel does not copy, as between some file systems, is written below.
                with suppress(OSError):
                    done = os.copy_file_range(file.fileno(), output.fileno(), piece.size, piece.origin)
                    piece = piece.sub(done, piece.size - done, "the file")
            output.writelines(chunks([piece]))
