"""Byte streams over ranges of files and over compressed data."""

import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from struct import Struct
from typing import IO, Any, NamedTuple, Protocol

from kernelfit.model.errors import InputError, LimitError
from kernelfit.sources.limits import MAX_METADATA_BYTES

CHUNK = 1 << 20
_LOCAL_HEADER = Struct("<4s22xHH")
_COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2", b"\xfd7zXZ\0": "xz"}


class Reader(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Range(io.RawIOBase):
    def __init__(self, blob: "Blob") -> None:
        self._file = open(blob.file, "rb", buffering=0)  # noqa: SIM115 - closed with this object
        self._blob, self._at = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        at = offset + (0, self._at, self._blob.size)[whence]
        if at < 0:
            raise OSError("a seek to before the start of the file")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._blob.size:
            return 0
        self._file.seek(self._blob.offset + self._at)
        count = self._file.readinto(memoryview(buffer)[: self._blob.size - self._at]) or 0
        self._at += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


class Blob(NamedTuple):
    """A range of a file on disk."""

    file: str
    offset: int
    size: int

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Range(self))

    def part(self, offset: int, size: int) -> "Blob":
        if offset < 0 or offset + size > self.size:
            raise InputError(f"truncated: a member of {size} bytes runs past the end", offset=offset)
        return Blob(self.file, self.offset + offset, size)

    def metadata(self) -> bytes:
        with self.open() as file:
            return read_metadata(file)


class Forward:
    """A stream that can be looked into and skipped through, but never goes back."""

    def __init__(self, source: Reader, meter: Callable[[int], None] | None = None) -> None:
        self._source, self._meter = source, meter
        self._ahead, self._at = b"", 0
        self.last = b""
        """What the latest read gave."""

    def _fill(self, size: int) -> None:
        if size > MAX_METADATA_BYTES:
            raise LimitError(f"a header is longer than the limit of {MAX_METADATA_BYTES >> 20} MiB")
        while len(self._ahead) < size and (more := self._source.read(size - len(self._ahead))):
            if self._meter:
                self._meter(len(more))
            self._ahead += more

    def peek(self, size: int) -> bytes:
        self._fill(size)
        return self._ahead[:size]

    def read(self, size: int, /) -> bytes:
        self.last = self.peek(max(size, 0))
        self._ahead = self._ahead[len(self.last) :]
        self._at += len(self.last)
        return self.last

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int) -> int:
        if offset < self._at:
            raise InputError("damaged archive: a member has a negative size", offset=self._at)
        gap = offset - self._at - len(self._ahead)
        if gap >= 0 and isinstance(self._source, io.BufferedReader) and self._source.seekable():
            self._source.seek(gap, io.SEEK_CUR)
            self._ahead, self._at = b"", offset
        while self._at < offset and self.read(min(CHUNK, offset - self._at)):
            pass
        return self._at


def read_metadata(source: Reader) -> bytes:
    data = bytearray()
    while chunk := source.read(CHUNK):
        data += chunk
        if len(data) > MAX_METADATA_BYTES:
            raise LimitError(f"longer than the limit of {MAX_METADATA_BYTES >> 20} MiB for metadata")
    return bytes(data)


@cache
def fast_zlib() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


def compression_of(head: bytes) -> str | None:
    for magic, name in _COMPRESSED.items():
        if head.startswith(magic):
            return name
    return None


def _open_compressed(source: Any, codec: str) -> Any:
    if codec == "gzip":
        try:
            from isal.igzip import IGzipFile
        except ImportError:
            import gzip

            return gzip.GzipFile(fileobj=source, mode="rb")
        return IGzipFile(fileobj=io.BufferedReader(_Raw(source), CHUNK), mode="rb")  # type: ignore[no-untyped-call]
    if codec == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.ZstdFile(source)
    import bz2
    import lzma

    return bz2.BZ2File(source) if codec == "bzip2" else lzma.LZMAFile(source)


class _Raw(io.RawIOBase):
    def __init__(self, source: Reader) -> None:
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _damage(what: str) -> Iterator[None]:
    """Each codec has error classes of its own, which share no root."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"truncated or damaged {what}: {error}") from error


class Decompressed:
    def __init__(self, source: Reader, codec: str) -> None:
        self._codec, self._file = codec, _open_compressed(source, codec)

    def read(self, size: int, /) -> bytes:
        with _damage(f"{self._codec} data"):
            return bytes(self._file.read(size))


def unpacked(source: Reader) -> Reader:
    """The stream, unpacked if it is compressed. Only the last read comes short."""
    stream = Forward(source)
    codec = compression_of(stream.peek(8))
    return Forward(Decompressed(stream, codec)) if codec else stream


class ZipEntry(NamedTuple):
    """What it takes to read a zip member without the archive's directory."""

    offset: int
    method: int
    packed: int
    size: int
    crc: int


class ZipMember:
    """Like zipfile's reader, with an inflate that is about three times as fast."""

    def __init__(self, archive: IO[bytes], entry: ZipEntry) -> None:
        with _damage("zip member"):
            archive.seek(entry.offset)
            magic, name_size, extra_size = _LOCAL_HEADER.unpack(archive.read(_LOCAL_HEADER.size))
        if magic != b"PK\x03\x04":
            raise InputError(
                "damaged zip file: no member starts where the directory says", offset=entry.offset
            )
        self.start: int = entry.offset + _LOCAL_HEADER.size + name_size + extra_size
        archive.seek(self.start)
        self._archive, self._entry = archive, entry
        self._packed, self._left, self._crc = entry.packed, entry.size, 0
        self._inflate = fast_zlib().decompressobj(-15) if entry.method else None

    def _raw(self, size: int) -> bytes:
        data = self._archive.read(min(size, self._packed))
        self._packed -= len(data)
        return data

    def _next(self, size: int) -> bytes:
        if self._inflate is None:
            return self._raw(size)
        while not self._inflate.eof:
            packed = self._inflate.unconsumed_tail or self._raw(min(size, CHUNK // 4))
            if (data := self._inflate.decompress(packed, size)) or not packed:
                return bytes(data)
        return b""

    def read(self, size: int, /) -> bytes:
        if not self._left or not size:
            return b""
        with _damage("zip member"):
            data = self._next(min(size, self._left))
        self._left -= len(data)
        self._crc = fast_zlib().crc32(data, self._crc)
        if not data or (not self._left and self._crc != self._entry.crc):
            cause = "its checksum is wrong" if data else "it ends early"
            raise InputError(f"damaged zip member: {cause}", offset=self._entry.size - self._left)
        return data


def spool(source: Reader, folder: str) -> tuple[Blob, int]:
    """Copy a stream to a temporary file, and give its CRC-32."""
    import tempfile

    handle, name = tempfile.mkstemp(dir=folder)
    size = crc = 0
    with open(handle, "wb") as file:
        while chunk := source.read(CHUNK):
            size += file.write(chunk)
            crc = fast_zlib().crc32(chunk, crc)
    return Blob(name, 0, size), crc
