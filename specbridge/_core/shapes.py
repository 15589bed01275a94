"""Compares shapes, telling batch and time axes from a leaf's own."""

import functools
from typing import Any

from specbridge._core.errors import Mismatch
from specbridge._core.leaf import Shape


@functools.lru_cache(maxsize=1024)
def squeezed(shape: Shape) -> Shape:
    """`shape` without its axes of length 1."""
    return tuple(size for size in shape if size != 1)


def describe_shape(shape: Shape) -> str:
    return f"shape {shape}".replace("'", "") if shape else "shape () (a scalar)"


def shape_of(node: Any) -> Shape | None:
    """The shape of a leaf, an array, a tensor or a number; None if its rank is not known."""
    shape = getattr(node, "shape", ())
    return None if getattr(shape, "rank", 0) is None else tuple(shape)


def is_symbolic(node: Any) -> bool:
    return type(node).__name__ == "SymbolicTensor"


def _sizes_agree(expected: Shape, actual: Shape) -> bool:
    return len(expected) == len(actual) and all(
        e is None or a is None or e == a for e, a in zip(expected, actual, strict=True)
    )


def leading_axes(inner: Shape, actual: Shape) -> Shape | None:
    """The axes of `actual` that come before `inner`; None if it does not end with `inner`."""
    count = len(actual) - len(inner)
    return actual[:count] if count >= 0 and _sizes_agree(inner, actual[count:]) else None


def shape_mismatches(inner: Shape, outer: Shape, actual: Shape) -> list[Mismatch]:
    """The one mismatch between `outer + inner` and `actual`, or none."""
    if outer + inner == actual or _sizes_agree(outer + inner, actual):
        return []
    names = ["B", "T", *"?" * len(outer)]
    sizes = [names[i] if size is None else size for i, size in enumerate(outer)]
    expected, leading = describe_shape((*sizes, *inner)), leading_axes(inner, actual)
    # Any shape ends with a scalar's. If it also starts with the batch, the rest is the leaf's own.
    is_own = not inner and len(actual) > len(outer) > 0 and actual[: len(outer)] == outer
    if leading is None or (is_own and squeezed(actual[len(outer) :])):
        kind, fix = "shape", f"give the value {expected}, or declare the shape that it has"
    elif len(leading) != len(outer):
        kind, fix = "outer axis", _axis_fix(len(outer), len(leading))
    elif len(outer) == 1:
        kind = "batch size"
        fix = f"pass {outer[0]} rows, one for each environment or observation, not {leading[0]}"
    else:
        kind, fix = "batch size", f"make the leading axes {outer}, not {leading}"
    return [Mismatch((), kind, expected, describe_shape(actual), fix)]


def _axis_fix(expected: int, actual: int) -> str:
    if actual > expected:
        return "there is an extra leading axis: index it away, or declare the shape that has it"
    if expected == 1:
        return "the batch axis is missing: add it with value[None]"
    if actual == 1 and expected == 2:
        return "the time axis is missing: sample with num_steps=agent.train_sequence_length"
    return f"{expected - actual} leading axes (batch, time) are missing: add them with value[None]"
