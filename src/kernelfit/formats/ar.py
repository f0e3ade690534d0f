"""Static libraries: `ar` archives in the GNU, BSD and Microsoft styles."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from kernelfit.formats.view import View

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
HEADER = Struct("16s32s10s2s")
INDEXES = ("/", "/SYM64/")


class Member(NamedTuple):
    name: str
    offset: int
    """Of its header."""
    data: View


def header(name: bytes, stamps: bytes, size: int) -> bytes:
    return HEADER.pack(name.ljust(16), stamps.ljust(32), str(size).encode().ljust(10), b"`\n")


def members(view: View) -> Iterator[Member]:
    """Every member, the symbol index and the table of long names included."""
    if view.peek(8) == THIN_MAGIC:
        raise view.error(0, "a thin archive holds only the names of its objects; give the objects themselves")
    at, long_names = len(MAGIC), View(b"")
    while at < view.size:
        raw_name, _, raw_size, end = view.unpack(HEADER, at, "an archive member's header")
        if end != b"`\n" or not raw_size.strip().isdigit():
            raise view.error(at, "damaged archive: expected a member's header")
        name, size = raw_name.decode("utf-8", "replace").rstrip(), int(raw_size)
        data = view.sub(at + HEADER.size, size, f"archive member {name}")
        if name == "//":
            long_names = data
        elif name[:1] == "/" and name[1:].isdecimal():
            name = long_names.string(int(name[1:]), "a long name", 1024).partition("\n")[0].rstrip("/")
        elif name[:3] == "#1/" and name[3:].isdecimal():
            length = int(name[3:])
            name = data.sub(0, length, "a long name").string(0, "a long name", 1024)
            data = data.sub(length, size - length, "an archive member")
        elif name not in INDEXES:
            name = name.rstrip("/")
        yield Member(name, at, data)
        at += HEADER.size + size + size % 2
