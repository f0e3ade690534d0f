"""Errors are for failing to look. What a look finds is a value, never an exception."""

from dataclasses import dataclass


class KernelfitError(Exception):
    """The root of every error that kernelfit raises on purpose."""


class UsageError(KernelfitError):
    """A name, flag or option that cannot be used as given."""


class ToolError(KernelfitError):
    """An outside program is missing, or refused its input."""


class InputError(KernelfitError):
    """A file that cannot be read or written, with the place where it went wrong."""

    def __init__(self, message: str, path: str | None = None, offset: int | None = None) -> None:
        super().__init__(message, path, offset)
        self.message = message
        self.path = path
        self.offset = offset

    def __str__(self) -> str:
        return str(Unreadable(self.path or "", self.offset, self.message))


class LimitError(InputError):
    """Input past one of the stated limits."""


@dataclass(frozen=True)
class Unreadable:
    """An input that a run passed over, kept so that the other inputs are still reported."""

    path: str
    offset: int | None
    message: str

    @classmethod
    def of(cls, error: Exception, path: str) -> "Unreadable":
        if isinstance(error, InputError):
            return cls(error.path or path, error.offset, error.message)
        if isinstance(error, MemoryError):
            return cls(path, None, "not enough memory to read it")
        return cls(path, None, getattr(error, "strerror", None) or str(error) or type(error).__name__)

    def exception(self) -> InputError:
        return InputError(self.message, self.path, self.offset)

    def __str__(self) -> str:
        at = "" if self.offset is None else f"at offset {self.offset}"
        return ": ".join(part for part in (self.path, at, self.message) if part)
