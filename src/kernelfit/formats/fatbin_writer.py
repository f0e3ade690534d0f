"""Writes fatbin entries and containers as nvcc lays them out."""

from collections.abc import Iterable

from kernelfit.formats import cubin, fatbin
from kernelfit.formats.compression import compress
from kernelfit.formats.view import View, align
from kernelfit.model.code import Code, Compression, Image, Kind

_NUMBERS = {kind: number for number, kind in fatbin.KINDS.items()}


def _padded(data: bytes) -> bytes:
    return data.ljust(align(len(data), 8), b"\0")


def entry(code: Code, payload: bytes, codec: Compression, options: bytes = b"") -> bytes:
    """One cubin or PTX text. `options` are the ptxas flags that go with PTX."""
    flags = fatbin.WIDE | fatbin.LINUX | fatbin.SUFFIXES.get(code.target.suffix, 0)
    text: bytes | None = options + b"\0"
    if code.kind is Kind.PTX:
        payload = payload.rstrip(b"\0") + b"\0"
    elif code.target.number >= 100:
        # The driver chooses among these cubins by a copy of their compatibility notes.
        flags |= fatbin.NEW_CUBIN
        notes = cubin.compat_notes(View(payload))
        text = b"\0" + notes if notes else None
    else:
        text = None
    tail = (
        b""
        if text is None
        else _padded(fatbin.PAIR.pack(fatbin.ENTRY.size + fatbin.PAIR.size, len(text) - 1) + text)
    )
    packed = b"" if codec is Compression.NONE else compress(payload, codec)
    packed = packed if len(packed) < len(payload) else b""
    stored = _padded(packed or payload)
    major, minor = code.version or (0, 0)
    header = fatbin.Entry(
        kind=_NUMBERS[code.kind],
        entry_version=fatbin.ENTRY_VERSION,
        header_size=fatbin.ENTRY.size + len(tail),
        size=len(stored),
        packed_size=len(packed),
        options_at=fatbin.ENTRY.size if tail else 0,
        minor=minor,
        major=major,
        sm=code.target.number,
        name_at=0,
        name_size=0,
        flags=flags | (fatbin.CODECS[codec] if packed else 0),
        reserved=0,
        unpacked_size=len(payload) if packed else 0,
    )
    return fatbin.ENTRY.pack(*header) + tail + stored


def container_header(size: int) -> bytes:
    return fatbin.CONTAINER.pack(fatbin.MAGIC, size)


def container(entries: Iterable[bytes]) -> bytes:
    body = b"".join(entries)
    return container_header(len(body)) + body


def own_entry(view: View, image: Image) -> bytes:
    """The image's entry as stored, or for a member of a concatenated entry, one of its own."""
    if not image.code.concatenated:
        stored = fatbin.entry_bytes(view, image.offset)
        return stored.peek(stored.size)
    at = fatbin.header_offset(view, image)
    size, data = fatbin.member_header_size(view, at), fatbin.payload(view, image)
    header = fatbin.entry_at(view, at)._replace(header_size=size)
    return (
        fatbin.ENTRY.pack(*header)
        + view.read(at, size, "a member")[fatbin.ENTRY.size :]
        + data.peek(data.size)
    )
