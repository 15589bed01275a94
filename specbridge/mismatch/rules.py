"""What counts as a mismatch at a leaf: to TF-Agents, and to Gymnasium."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from specbridge._core.casting import at_index, bounds_refusal, first_index, leaf_cast
from specbridge._core.codec import Codec
from specbridge._core.errors import Mismatch, SpecMismatchError
from specbridge._core.leaf import UNKNOWN_COUNT, Array, Kind, Leaf, Shape, numpy_dtype
from specbridge._core.nests import is_dict, leaves_with_paths
from specbridge._core.parts import Compound
from specbridge._core.paths import quote
from specbridge._core.shapes import is_symbolic, leading_axes, shape_mismatches, shape_of
from specbridge._core.walk import Rule, find_mismatches


def _is_python_number(node: Any) -> bool:
    return isinstance(node, int | float) and not isinstance(node, np.generic)


def bounds_mismatches(leaf: Leaf, values: Array) -> Iterator[Mismatch]:
    """The first element that is NaN or past a bound."""
    if values.dtype.kind in "biuf" and leaf.is_numeric:
        low, high = leaf.bounds() if leaf.low is not None else (-np.inf, np.inf)
        if np.count_nonzero((values >= low) & (values <= high)) < values.size:
            yield from bounds_refusal(leaf, values).diff


def range_mismatch(expected: Leaf, actual: Leaf, bad: Any, fix: str) -> Iterator[Mismatch]:
    """The ranges of two leaves at the first element where `bad` holds, if there is one."""
    if np.any(bad):
        index = first_index(bad)
        sides = [
            "..".join(
                quote(np.broadcast_to(bound, np.shape(bad))[index]) for bound in leaf.bounds()
            )
            for leaf in (expected, actual)
        ]
        yield Mismatch((), "bound", sides[0], sides[1] + at_index(index), fix)


class ExactRule(Rule):
    """What TF-Agents would reject: nothing is cast, though a Python number may take a dtype."""

    def __init__(self, outer: Shape = ()) -> None:
        self.outer = outer

    def compare(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        if isinstance(expected, Compound) or isinstance(actual, Compound):
            yield from self._compare_compound(expected, actual)
            return
        inner, shape = shape_of(expected), shape_of(actual)
        is_known = inner is not None and shape is not None
        wrong_shape = shape_mismatches(inner or (), self.outer, shape or ()) if is_known else []
        yield from wrong_shape
        wrong_dtype = self.dtype_mismatch(expected, actual)
        if wrong_dtype:
            yield wrong_dtype
        if not wrong_shape and not (wrong_dtype and isinstance(actual, Leaf | int)):
            yield from self.compare_bounds(expected, actual)

    def dtype_mismatch(self, expected: Any, actual: Any) -> Mismatch | None:
        if isinstance(actual, np.ndarray) and actual.dtype is getattr(expected, "dtype", None):
            return None
        wanted, found = _dtype_name(expected), _dtype_name(actual)
        if wanted == found or _takes_dtype(actual, expected) or _takes_dtype(expected, actual):
            return None
        fix = f"cast with .astype(np.{wanted}), or declare the space as {found}"
        if isinstance(actual, Leaf):
            fix = f"declare both as {wanted}"
        elif _is_python_number(actual):
            found, fix = f"{found} {quote(actual)}", f"pass a number that {wanted} holds"
        elif found == "object" or not hasattr(actual, "dtype"):
            fix = f"pass numbers, as np.asarray(value, dtype=np.{wanted})"
        return Mismatch((), "dtype", wanted, found, fix)

    def compare_bounds(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        if isinstance(expected, Leaf) and isinstance(actual, Leaf):
            if expected.is_numeric:
                (low, high), (other_low, other_high) = expected.bounds(), actual.bounds()
                differs = (low != other_low) | (high != other_high)
                yield from range_mismatch(expected, actual, differs, "declare the same bounds")
            return
        leaf, other = (expected, actual) if isinstance(expected, Leaf) else (actual, expected)
        if isinstance(leaf, Leaf) and not is_symbolic(other):
            values = np.asarray(other)
            if _is_python_number(other) and leaf.dtype.kind == "f" and _takes_dtype(other, leaf):
                values = values.astype(leaf.dtype)
            if leading_axes(np.shape(leaf.low), values.shape) is not None:
                yield from bounds_mismatches(leaf, values)

    def _compare_compound(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        """A compound space against another, against its encoding, or against a raw value."""
        if not isinstance(expected, Compound):
            yield from self._compare_compound(actual, expected)
        elif isinstance(actual, Compound):
            if expected.space != actual.space:
                sides = [" ".join(repr(part.space).split())[:100] for part in (expected, actual)]
                yield Mismatch((), "space", sides[0], sides[1], "declare the same space")
        elif len(self.outer) > 1 or _is_encoding(expected, actual):
            yield from find_mismatches(expected.encoded, actual, _EncodingRule(self.outer))
        else:
            outer = (len(actual),) if self.outer and hasattr(actual, "__len__") else self.outer
            try:
                arrays = Codec(expected).cast(actual, outer)
            except SpecMismatchError as error:
                yield from error.diff
                return
            layout = expected.layout
            for path, leaf, array in zip(layout.paths, layout.leaves, arrays, strict=True):
                yield from (mismatch.under(path) for mismatch in bounds_mismatches(leaf, array))


class ShapeAndDtypeRule(ExactRule):
    """For the checks of TF-Agents and Reverb that ignore bounds."""

    def compare_bounds(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        return iter(())


class _EncodingRule(ExactRule):
    """Counts and links are bounded by `max_items`, which a space alone does not tell."""

    def compare_bounds(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        if not (isinstance(actual, Leaf) and np.array_equal(expected.high, UNKNOWN_COUNT)):
            yield from super().compare_bounds(expected, actual)


def _is_encoding(part: Compound, actual: Any) -> bool:
    if is_dict(actual) and is_dict(part.encoded) and actual.keys() == part.encoded.keys():
        return True
    if isinstance(part.encoded, Leaf) and isinstance(actual, np.ndarray):
        return leading_axes(part.encoded.shape, actual.shape) is not None
    return any(isinstance(leaf, Leaf) or is_symbolic(leaf) for _, leaf in leaves_with_paths(actual))


def _dtype_name(node: Any) -> str:
    if not hasattr(node, "dtype"):
        return "None" if node is None else f"Python {type(node).__name__}"
    dtype = numpy_dtype(node.dtype)
    # TensorFlow's strings are objects to NumPy, but an object array may hold anything.
    is_string = dtype.kind in "SU" or (dtype.kind == "O" and not isinstance(node, np.ndarray))
    return "string" if is_string else dtype.name


def _takes_dtype(number: Any, other: Any) -> bool:
    """Whether `number` is a Python number or string that the dtype of `other` holds."""
    if isinstance(number, str | bytes):
        return _dtype_name(other) == "string"
    if not _is_python_number(number) or not hasattr(other, "dtype"):
        return False
    leaf = Leaf((), numpy_dtype(other.dtype))
    try:
        leaf_cast(leaf)(number)
    except SpecMismatchError:
        return bool(number != number and leaf.dtype.kind == "f")  # The bounds test names a NaN.
    return leaf.is_numeric


class MemberRule(ExactRule):
    """What Gymnasium's `contains` would reject: lists and safe casts are fine."""

    allows_lists = True

    def compare(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        if isinstance(expected, Leaf) and isinstance(actual, list | tuple):
            try:
                actual = leaf_cast(Leaf(np.shape(actual), expected.dtype))(actual)
            except SpecMismatchError as error:
                return iter(error.diff)
        return super().compare(expected, actual)

    def dtype_mismatch(self, expected: Any, actual: Any) -> Mismatch | None:
        if isinstance(actual, np.ndarray | np.generic):
            is_flag = expected.kind is Kind.FLAG and actual.dtype.kind in "biuf"
            if is_flag or np.can_cast(actual.dtype, expected.dtype):
                return None
        return super().dtype_mismatch(expected, actual)
