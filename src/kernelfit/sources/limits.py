"""Limits on what an archive may unpack to. docs/limits.md states them."""

from dataclasses import dataclass

from kernelfit.model.errors import LimitError

MAX_DEPTH = 8
FREE_BYTES, MAX_RATIO = 1 << 30, 100
FREE_MEMBERS, BYTES_A_MEMBER = 200_000, 100
NESTED_ARCHIVE_COST = 50
MAX_METADATA_BYTES = 64 << 20


@dataclass
class Budget:
    """One for each outermost archive, shared by all that is nested in it."""

    size: int
    unpacked: int = 0
    members: int = 0

    def spend(self, count: int) -> None:
        self.unpacked += count
        if self.unpacked > FREE_BYTES + MAX_RATIO * self.size:
            raise LimitError(f"it unpacks to more than the limit of 1 GiB plus {MAX_RATIO} times its size")

    def count(self, members: int = 1) -> None:
        self.members += members
        if self.members > FREE_MEMBERS + self.size // BYTES_A_MEMBER:
            raise LimitError(
                f"it has more members than the limit of {FREE_MEMBERS:,} plus one a {BYTES_A_MEMBER} bytes"
            )


def require_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"archives are nested deeper than the limit of {MAX_DEPTH}")
