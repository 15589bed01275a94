"""What counts as a mismatch at a leaf: to TF-Agents, to Gymnasium, and to the casting rule."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from specbridge.convert import casting
from specbridge.convert.coder import Compound, part_encoder
from specbridge.convert.leaf import Array, Kind, Leaf, Shape, numpy_dtype
from specbridge.convert.misfit import Misfit, Mismatch
from specbridge.convert.nests import is_dict, leaves_with_paths
from specbridge.convert.paths import quote
from specbridge.mismatch.walk import Rule, find_mismatches


def shape_of(node: Any) -> Shape | None:
    """The shape of a leaf, an array, a tensor or a number; None if its rank is not known."""
    shape = getattr(node, "shape", ())
    return None if getattr(shape, "rank", 0) is None else tuple(shape)


def _is_symbolic(node: Any) -> bool:
    return type(node).__name__ == "SymbolicTensor"


def _is_python_number(node: Any) -> bool:
    return isinstance(node, int | float) and not isinstance(node, np.generic)


def _values(node: Any) -> Array | None:
    """The numbers in a value; None for a spec or for a tensor of a graph."""
    return None if isinstance(node, Leaf) or _is_symbolic(node) else np.asarray(node)


def _sizes_agree(expected: Shape, actual: Shape) -> bool:
    return len(expected) == len(actual) and all(
        e is None or a is None or e == a for e, a in zip(expected, actual, strict=True)
    )


def leading_axes(inner: Shape, actual: Shape) -> Shape | None:
    """The axes of `actual` that come before `inner`; None if it does not end with `inner`."""
    count = len(actual) - len(inner)
    return actual[:count] if count >= 0 and _sizes_agree(inner, actual[count:]) else None


def shape_mismatch(inner: Shape, outer: Shape, actual: Shape) -> Mismatch | None:
    """Compares a shape with `outer + inner`, telling batch and time axes from the leaf's own."""
    if outer + inner == actual or _sizes_agree(outer + inner, actual):
        return None
    names = ["B", "T", *"?" * len(outer)]
    sizes = [names[i] if size is None else size for i, size in enumerate(outer)]
    expected = casting.describe_shape((*sizes, *inner)).replace("'", "")
    found = casting.describe_shape(actual)
    leading = leading_axes(inner, actual)
    if leading is None:
        fix = f"give the value {expected}, or declare the shape that it has"
        return Mismatch((), "shape", expected, found, fix)
    if len(leading) == len(outer):
        fix = f"make the leading axes {outer}, not {leading}"
        if len(outer) == 1:
            fix = f"pass {outer[0]} rows, one for each environment or observation, not {leading[0]}"
        return Mismatch((), "batch size", expected, found, fix)
    return Mismatch((), "outer axis", expected, found, _axis_fix(len(outer), len(leading)))


def _axis_fix(expected: int, actual: int) -> str:
    if actual > expected:
        return (
            "there is an extra leading axis: index it away, "
            f"or pass outer_rank={actual} to diff if the data is meant to have it"
        )
    if expected == 1:
        return "the batch axis is missing: add it with value[None]"
    if actual == 1 and expected == 2:
        return "the time axis is missing: sample with num_steps=agent.train_sequence_length"
    return f"{expected - actual} leading axes (batch, time) are missing: add them with value[None]"


def bounds_mismatches(leaf: Leaf, values: Array) -> Iterator[Mismatch]:
    """The first element that is NaN or past a bound."""
    if values.dtype.kind in "biuf" and leaf.is_numeric:
        low, high = leaf.bounds() if leaf.low is not None else (-np.inf, np.inf)
        if np.count_nonzero((values >= low) & (values <= high)) < values.size:
            yield casting.bounds_misfit(leaf, values).mismatch


def range_mismatch(expected: Leaf, actual: Leaf, bad: Any, fix: str) -> Iterator[Mismatch]:
    """The ranges of two leaves at the first element where `bad` holds, if there is one."""
    if np.any(bad):
        index = casting.first_index(bad)
        sides = [
            "..".join(str(np.broadcast_to(bound, np.shape(bad))[index]) for bound in leaf.bounds())
            for leaf in (expected, actual)
        ]
        yield Mismatch((), "bound", sides[0], sides[1] + casting.at_index(index), fix)


class ExactRule(Rule):
    """What TF-Agents would reject: nothing is cast, though a Python number may take a dtype."""

    def __init__(self, outer: Shape = ()) -> None:
        self.outer = outer

    def compare(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        if isinstance(expected, Compound) or isinstance(actual, Compound):
            yield from self._compare_compound(expected, actual)
            return
        inner, shape = shape_of(expected), shape_of(actual)
        wrong_shape = None
        if inner is not None and shape is not None:
            wrong_shape = shape_mismatch(inner, self.outer, shape)
        if wrong_shape:
            yield wrong_shape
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
        values = _values(other)
        if isinstance(leaf, Leaf) and values is not None:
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
                arrays = part_encoder(expected, outer, ())(actual)
            except Misfit as misfit:
                yield misfit.mismatch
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
        if not (isinstance(actual, Leaf) and np.all(expected.high == np.iinfo(np.int32).max)):
            yield from super().compare_bounds(expected, actual)


def _is_encoding(part: Compound, actual: Any) -> bool:
    if is_dict(actual) and is_dict(part.encoded) and actual.keys() == part.encoded.keys():
        return True
    if isinstance(part.encoded, Leaf) and isinstance(actual, np.ndarray):
        return leading_axes(part.encoded.shape, actual.shape) is not None
    return any(
        isinstance(leaf, Leaf) or _is_symbolic(leaf) for _, leaf in leaves_with_paths(actual)
    )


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
        casting.caster(leaf)(number)
    except Misfit:
        return bool(number != number and leaf.dtype.kind == "f")  # The bounds test names a NaN.
    return leaf.is_numeric


class MemberRule(ExactRule):
    """What Gymnasium's `contains` would reject: lists and safe casts are fine."""

    allows_lists = True

    def compare(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        if isinstance(expected, Leaf) and isinstance(actual, list | tuple):
            try:
                actual = casting.caster(Leaf(np.shape(actual), expected.dtype))(actual)
            except Misfit as misfit:
                return iter([misfit.mismatch])
        return super().compare(expected, actual)

    def dtype_mismatch(self, expected: Any, actual: Any) -> Mismatch | None:
        if isinstance(actual, np.ndarray | np.generic):
            is_flag = expected.kind is Kind.FLAG and actual.dtype.kind in "biuf"
            if is_flag or np.can_cast(actual.dtype, expected.dtype):
                return None
        return super().dtype_mismatch(expected, actual)


class CastRule(Rule):
    """What the casting rule would refuse. Of a graph's tensors, only the shapes can be known."""

    allows_lists = True

    def __init__(self, outer: Shape) -> None:
        self._outer = outer

    def compare(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        try:
            if _is_symbolic(actual):
                _check_static_shape((*self._outer, *expected.shape), shape_of(actual))
            else:
                part_encoder(expected, self._outer, ())(actual)
        except Misfit as misfit:
            better = None
            if misfit.mismatch.kind == "shape" and isinstance(expected, Leaf):
                shape = shape_of(actual) if hasattr(actual, "shape") else np.shape(actual)
                better = shape_mismatch(expected.shape, self._outer, shape or ())
            yield better or misfit.mismatch


def _check_static_shape(expected: Shape, actual: Shape | None) -> None:
    is_known = actual is not None and None not in actual
    if is_known and casting.squeezed(actual) != casting.squeezed(expected):
        raise casting.shape_misfit(expected, actual or ())
