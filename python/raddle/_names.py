"""Raddle's names as Python's."""

import keyword


def identifiers(names: list[str]) -> list[str]:
    """Puts `_` after each name that Python keeps for itself, until it is free."""
    spelled: list[str] = []
    for name in names:
        free = name
        while keyword.iskeyword(free) or free in spelled or (free != name and free in names):
            free += "_"
        spelled.append(free)
    return spelled
