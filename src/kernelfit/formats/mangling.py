"""C++ names, demangled by LLVM's demangler."""

from collections.abc import Callable
from functools import cache

# Demangling can blow a name up exponentially, and recurses once a character at worst.
_LONGEST = 16384


@cache
def _demangler() -> Callable[[str], str | None]:
    try:
        from pycxxfilt import demangle as native
    except ImportError:
        from demangle import demangle as portable

        return portable  # type: ignore[no-any-return]
    return native


def demangle(name: str) -> str:
    """The readable form, or the name itself where it has none."""
    if not name.startswith("_Z") or len(name) > _LONGEST:
        return name
    try:
        return _demangler()(name) or name
    except ValueError:
        return name
