"""The members of zip and tar archives. Nothing is ever written under a member's own name."""

import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast

from kernelfit.model.errors import InputError, LimitError
from kernelfit.sources.limits import Budget
from kernelfit.sources.streams import CHUNK, Blob, Forward, Reader, ZipEntry, ZipMember

if TYPE_CHECKING:
    import tarfile
    import zipfile

_STORED, _DEFLATED = 0, 8


class Member(NamedTuple):
    name: str
    kind: str
    """`file`, `folder`, `symlink`, `hardlink` or `other`."""
    size: int
    open: Callable[[], Reader]
    blob: Blob | None = None
    """Where its bytes lie as they are."""
    zipped: tuple[Blob, ZipEntry] | None = None
    link: str = ""


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def clean_name(name: str) -> str:
    if ".." in name.replace("\\", "/").split("/"):
        raise LimitError(f"the member {name[:200]!r} leads out of the archive; names with `..` are refused")
    return posixpath.normpath(name).lstrip("/")


def zip_entries(blob: Blob, budget: Budget) -> Iterator[tuple["zipfile.ZipInfo", Member]]:
    import zipfile

    with blob.open() as file:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
            raise InputError(f"truncated or damaged zip file: {error}", offset=blob.size) from error
        budget.count(len(archive.filelist))
        for info in archive.filelist:
            name = clean_name(info.filename)
            kind = (
                "folder"
                if info.filename.endswith("/")
                else "symlink"
                if info.external_attr >> 28 == 0o12
                else "file"
            )
            entry = ZipEntry(
                info.header_offset, info.compress_type, info.compress_size, info.file_size, info.CRC
            )
            yield (
                info,
                Member(
                    name, kind, info.file_size, partial(_open_zipped, file, info, entry), None, (blob, entry)
                ),
            )


def _open_zipped(file: IO[bytes], info: "zipfile.ZipInfo", entry: ZipEntry) -> Reader:
    if info.flag_bits & 1:
        raise InputError("the member is encrypted")
    if entry.method not in (_STORED, _DEFLATED):
        raise InputError(f"zip compression method {entry.method} is not supported; pack it with deflate")
    return ZipMember(file, entry)


class _TarMember:
    def __init__(self, stream: Forward, info: "tarfile.TarInfo") -> None:
        self._stream, self._left = stream, info.size

    def read(self, size: int, /) -> bytes:
        wanted = min(size, self._left)
        data = self._stream.read(wanted)
        if len(data) < wanted:
            raise InputError("truncated tar file: it ends inside a member", offset=self._stream.tell())
        self._left -= wanted
        return data


def _kind(info: "tarfile.TarInfo") -> str:
    tests = (
        ("hardlink", info.islnk()),
        ("symlink", info.issym()),
        ("folder", info.isdir()),
        ("file", info.isreg()),
    )
    return next((kind for kind, found in tests if found), "other")


def tar_members(stream: Forward, blob: Blob | None, budget: Budget) -> Iterator[Member]:
    """`blob` is the archive itself, where it lies on disk uncompressed."""
    import tarfile

    if not stream.peek(tarfile.BLOCKSIZE).strip(b"\0"):
        return
    try:
        archive = tarfile.TarFile(fileobj=cast(Any, stream))
        while info := archive.next():
            # TarFile would keep every header, of which an image has a million.
            cast(Any, archive).members.clear()
            budget.count()
            reader: Callable[[], Reader] = partial(_TarMember, stream, info)
            stored = (
                blob.part(info.offset_data, info.size) if blob and info.isreg() and not info.sparse else None
            )
            if info.sparse:
                reader = partial(Forward, cast(Reader, archive.extractfile(info)), budget.spend)
            link = posixpath.normpath(info.linkname).lstrip("/") if info.islnk() else info.linkname
            yield Member(clean_name(info.name), _kind(info), info.size, reader, stored, link=link)
    except (tarfile.TarError, ValueError, RecursionError, OverflowError, IndexError) as error:
        raise InputError(f"truncated or damaged tar file: {error}", offset=stream.tell()) from error
    if stream.last.strip(b"\0"):
        raise InputError("truncated or damaged tar file: expected a member's header", offset=stream.tell())
    # A compressed stream checks its checksum only at its end.
    while blob is None and stream.read(CHUNK):
        pass
