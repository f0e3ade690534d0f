"""Exit statuses, which every result also carries."""

from collections.abc import Iterable

FINE, FINDING, BAD_INPUT, CANNOT_TELL = 0, 1, 2, 3


def worst(statuses: Iterable[int]) -> int:
    found = set(statuses)
    return next((status for status in (BAD_INPUT, FINDING, CANNOT_TELL) if status in found), FINE)
