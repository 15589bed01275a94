"""`diff` and `assert_matches`: any two of a space, a nest of specs and a nest of values."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from specbridge._core.arguments import whole_number
from specbridge._core.errors import Diff, Mismatch, refuse_any
from specbridge._core.leaf import Shape, is_spec, leaf_of_spec
from specbridge._core.nests import builder, check_extent, children, is_container, is_dict
from specbridge._core.shapes import leading_axes, shape_of
from specbridge._core.walk import Rule, find_mismatches
from specbridge.convert.spaces import SpaceReader, is_space
from specbridge.mismatch.rules import ExactRule


def diff(expected: object, actual: object, *, outer_rank: int = 0) -> Diff:
    """Finds every mismatch of container, key, length, shape, dtype and bound.

    Nothing is cast, except that a Python number fits any dtype that holds it.

    Args:
        expected: a space, a nest of specs or a nest of values.
        actual: any of the same three.
        outer_rank: the leading axes that `actual` has more: 1 for a batch, 2 for batch and time.

    Returns:
        The mismatches, each with its fix. It is false if there is none.

    Raises:
        ValueError: a nest contains itself, or is past the limits of depth or size.

    Example:
        >>> sb.diff(spaces.Discrete(3), 7)
        1 mismatch:
          (root)  bound: expected a value in 0..2, found 7
              fix: keep the value within the bounds, or declare wider ones
    """
    outer_rank = whole_number("outer_rank", outer_rank, least=0)
    if not outer_rank and _plainly_fits(expected, actual):
        return Diff()
    expected, actual = as_parts(expected), as_parts(actual)
    outer = usual_outer_shape(expected, actual, outer_rank) if outer_rank else ()
    found = find_mismatches(expected, actual, ExactRule(outer))
    return Diff(map(_with_outer_rank_hint, found))


def _plainly_fits(spec: Any, value: Any, depth: int = 2) -> bool:
    """A cheap test for the usual match, of arrays to their specs. False decides nothing."""
    if type(spec) is dict:
        is_alike = depth > 0 and type(value) is dict and spec.keys() == value.keys()
        return is_alike and all(_plainly_fits(spec[key], value[key], depth - 1) for key in spec)
    if type(spec).__name__ != "BoundedArraySpec" or type(value) is not np.ndarray:
        return False
    is_alike = value.dtype == spec.dtype and value.shape == spec.shape
    return (
        is_alike
        and np.count_nonzero((value >= spec.minimum) & (value <= spec.maximum)) == value.size
    )


def _with_outer_rank_hint(mismatch: Mismatch) -> Mismatch:
    if not mismatch.fix.startswith("there is an extra leading axis"):
        return mismatch
    hint = "; for a batch, pass outer_rank=1 to diff, or 2 for batch and time"
    return dataclasses.replace(mismatch, fix=mismatch.fix.partition(", or")[0] + hint)


def assert_matches(expected: object, actual: object, *, outer_rank: int = 0) -> None:
    """Requires that `diff`, given the same arguments, finds nothing.

    Raises:
        SpecMismatchError: something differs. Its `.diff` has every mismatch.

    Example:
        >>> sb.assert_matches(spaces.Box(0, 1, (3,)), np.zeros((8, 3), np.float32), outer_rank=1)
    """
    refuse_any(diff(expected, actual, outer_rank=outer_rank))


def as_parts(nest: Any) -> Any:
    """The nest with each space and spec in it read as parts. Values stay as they are."""
    check_extent(nest)
    return _read(nest)


def _read(node: Any) -> Any:
    if is_dict(node):
        return {key: _read(child) for key, child in node.items()}
    if is_container(node):
        return builder(node)([_read(child) for _, child in children(node)])
    if is_spec(node) and shape_of(node) is not None:
        return leaf_of_spec(node)
    return SpaceReader(lenient=True).read(node) if is_space(node) else node


class _OuterShapeCensus(Rule):
    def __init__(self) -> None:
        self.votes: Counter[Shape] = Counter()

    def compare(self, expected: Any, actual: Any) -> Iterable[Mismatch]:
        inner, shape = shape_of(expected), shape_of(actual)
        if hasattr(expected, "shape") and inner is not None and shape is not None:
            leading = leading_axes(inner, shape)
            if leading is not None:
                self.votes[leading] += 1
        return ()


def usual_outer_shape(expected: Any, actual: Any, rank: int | None = None) -> Shape:
    """The leading axes that most leaves have, among those with `rank` of them if it is given."""
    census = _OuterShapeCensus()
    find_mismatches(expected, actual, census)
    shapes = (shape for shape, _ in census.votes.most_common() if rank in (None, len(shape)))
    return next(shapes, (None,) * (rank or 0))
