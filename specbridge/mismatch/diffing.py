"""`diff` and `assert_matches`: any two of a space, a nest of specs and a nest of values."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from specbridge.convert.leaf import Shape, is_spec, leaf_of_spec
from specbridge.convert.misfit import Mismatch
from specbridge.convert.nests import builder, check_extent, children, is_container, is_dict
from specbridge.convert.spaces import SpaceReader, is_space
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.mismatch.rules import ExactRule, leading_axes, shape_of
from specbridge.mismatch.walk import Rule, find_mismatches


def diff(expected: Any, actual: Any, *, outer_rank: int = 0) -> Diff:
    """Every mismatch of container, key, length, shape, dtype and bound, each with its fix.

    Each side is a space, a nest of specs or a nest of values. `actual` has `outer_rank` more
    leading axes than `expected`: 1 for a batch, 2 for a batch of sequences. Nothing is cast,
    except that a Python number fits any dtype that holds it.
    """
    if not isinstance(outer_rank, int) or outer_rank < 0:
        raise ValueError(f"outer_rank must be a whole number from 0 up, not {outer_rank!r}.")
    expected, actual = as_parts(expected), as_parts(actual)
    outer = usual_outer_shape(expected, actual, outer_rank) if outer_rank else ()
    return Diff(find_mismatches(expected, actual, ExactRule(outer)))


def assert_matches(expected: Any, actual: Any, *, outer_rank: int = 0) -> None:
    """Raises `SpecMismatchError` unless `diff` finds nothing."""
    if found := diff(expected, actual, outer_rank=outer_rank):
        raise SpecMismatchError(found)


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
