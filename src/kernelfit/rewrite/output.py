"""Atomic output: a file takes its name only once it is whole."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from kernelfit.model.errors import InputError, Unreadable, UsageError


def refuse_overwrite(output: str, inputs: Iterable[str]) -> None:
    for name in inputs:
        if os.path.exists(output) and os.path.exists(name) and os.path.samefile(name, output):
            raise UsageError(f"{output} is also an input; choose another output")


def _create(folder: str, name: str) -> tuple[int, bool]:
    """On Linux the file has no name until it is linked, so even a kill leaves nothing behind."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), True
    return os.open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0), 0o666), False


@contextmanager
def atomic(
    path: str, check: Callable[[str], None] | None = None, mode: int | None = None
) -> Iterator[BinaryIO]:
    """`check` reads the finished file by a temporary name, and raises to stop it."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError("cannot write it: it is not a plain file", path)
    folder = os.path.dirname(os.path.realpath(path))
    hidden = os.path.join(folder, f".kernelfit-{secrets.token_hex(6)}")
    try:
        handle, unnamed = _create(folder, hidden)
        with open(handle, "w+b") as file:
            yield file
            file.flush()
            readable = f"/proc/self/fd/{handle}" if unnamed else hidden
            if check:
                check(readable)
            if mode is not None:
                os.chmod(readable, mode & 0o777)
            if unnamed:
                # Python asks for linkat, which can follow the /proc link, only when given a folder handle.
                os.link(readable, hidden, src_dir_fd=handle, follow_symlinks=True)
        os.replace(hidden, os.path.realpath(path))
    except OSError as error:
        raise InputError(f"cannot write it: {Unreadable.of(error, path).message}", path) from error
    finally:
        with suppress(OSError):
            os.unlink(hidden)


def write_file(path: str | os.PathLike[str], data: bytes | memoryview) -> None:
    with atomic(os.fspath(path)) as file:
        file.write(data)
