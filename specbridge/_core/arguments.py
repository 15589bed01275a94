"""Checks arguments, and recognises other packages' objects without importing those."""

from typing import Any

from specbridge._core.paths import quote

# TF-Agents' step types.
FIRST, MID, LAST = 0, 1, 2


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """An argument that counts things, as an int. A whole float, such as 1e6, will do."""
    is_whole = hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())
    if not is_whole or value < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {quote(value)}.")
    return int(value)


def derives_from(thing: Any, package: str, name: str) -> bool:
    """Whether `thing` is an instance of the class `name` of `package`."""
    return any(
        base.__name__ == name and base.__module__.partition(".")[0] == package
        for base in type(thing).__mro__
    )
