"""Where a thing sits in a nest, and how that place is written."""

from collections.abc import Hashable

import numpy as np

Path = tuple[Hashable, ...]

_MAX_QUOTED = 60


class Field(str):
    """A path step that is a record's field. It equals its name, and prints without brackets."""

    __slots__ = ()


OBSERVATION: Path = (Field("observation"),)
ACTION: Path = (Field("action"),)
REWARD: Path = (Field("reward"),)


def quote(value: object) -> str:
    """A user's key or value as one short line, with control characters escaped."""
    if isinstance(value, np.generic):  # NumPy 1 and 2 print their scalars differently.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    text = " ".join(repr(value).splitlines())
    return text if len(text) <= _MAX_QUOTED else text[: _MAX_QUOTED - 3] + "..."


def format_path(path: Path) -> str:
    """The Python expression that reaches the place: `observation['speed'][0]`."""
    steps = (f".{step}" if isinstance(step, Field) else f"[{quote(step)}]" for step in path)
    return "".join(steps).removeprefix(".") or "(root)"
