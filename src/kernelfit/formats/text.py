"""Text as people save it: any Unicode encoding, any line ending, and a terminal's leavings."""

import codecs
import os
import re

from kernelfit.model.errors import InputError, LimitError, Unreadable

MAX_TEXT_BYTES = 256 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,999}(?:\x07|\x1b\\)|\(B)")
_LOOKALIKES = {"\ufeff": "", "\u200b": "", "\xa0": " ", "\u202f": " ", "\uff1a": ": "}


def encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:512:2], head[1:512:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > 0.8 * len(zeros) and letters.count(0) < 0.1 * len(letters):
            return encoding
    return "utf-8"


def tidy(text: str, lone_return: str = "\n") -> str:
    """Plain newlines and spaces, and no colour codes."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", lone_return)
    if "\x1b" in text:
        text = _ESCAPES.sub("", text)
    if not text.isascii():
        for odd, plain in _LOOKALIKES.items():
            text = text.replace(odd, plain)
    return text


def decode(data: bytes) -> str:
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, "replace")
    return tidy(text).rstrip("\x1a")


def read_text(path: str | os.PathLike[str], limit: int = MAX_TEXT_BYTES) -> str:
    name = os.fspath(path)
    data = bytearray()
    try:
        with open(path, "rb") as file:
            too_long = os.fstat(file.fileno()).st_size > limit
            while not too_long and (chunk := file.read(1 << 20)):
                data += chunk
                too_long = len(data) > limit
    except OSError as error:
        raise InputError(Unreadable.of(error, name).message, name) from error
    if too_long:
        raise LimitError(f"longer than the limit of {limit >> 20} MiB for such a file", name)
    return decode(bytes(data))
