"""The casting rule: make every cast that keeps the value, and refuse every other.

Kept: rounding to a smaller float, integers in range, whole floats as integers, and axes of
length 1 added or dropped. Refused: overflow, a fraction as an integer, NaN, and a discrete
value out of range. A quantity past its bounds is not the cast's business.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from specbridge.convert.leaf import Array, Leaf, Shape, dtype_range, largest_float
from specbridge.convert.misfit import Misfit
from specbridge.convert.nests import describe
from specbridge.convert.paths import Path, quote

Caster = Callable[[Any], Array]


class ElementMisfit(Misfit):
    """The first offending element of an array. It keeps the index, so that tables can name rows."""

    def __init__(self, kind: str, expected: str, array: Array, bad: Any, fix: str) -> None:
        self.index = first_index(bad)
        self.value = (
            quote(array.item(self.index)) if array.dtype.kind != "f" else str(array[self.index])
        )
        super().__init__(kind, expected, self.value + at_index(self.index), fix)


def first_index(mask: Any) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def at_index(index: tuple[int, ...]) -> str:
    return f" at index {list(index)}" if index else ""


def caster(leaf: Leaf, outer: Shape = (), path: Path = ()) -> Caster:
    """A function that casts a value to `leaf`, with leading axes `outer`, or raises `Misfit`.

    It does not copy an array that already fits.
    """
    shape, dtype = (*outer, *leaf.shape), leaf.dtype
    if not leaf.is_numeric:
        return np.asarray
    size, essential = math.prod(shape), squeezed(shape)
    is_float = dtype.kind == "f" and size > 0
    is_counted = leaf.is_discrete and size > 0
    low, high = leaf.low, leaf.high
    has_one_range = is_counted and low.ndim == 0
    if has_one_range:
        low, high = low.item(), high.item()

    def cast(value: Any) -> Array:
        try:
            array: Array = value if type(value) is np.ndarray else as_array(value)
            if array.shape != shape:
                if (array.shape or essential) and squeezed(array.shape) != essential:
                    raise shape_misfit(shape, as_numbers(array).shape)
                array = array.reshape(shape)
            if array.dtype != dtype:
                array = _change_dtype(array, dtype)
            # argmax costs a fraction of max or isnan on small arrays, and it stops at a NaN.
            if is_float:
                greatest = array.item() if size == 1 else array.item(array.argmax())
                if greatest != greatest:
                    raise bounds_misfit(leaf, array)
            elif has_one_range:
                least = greatest = array.item() if size == 1 else array.item(array.argmax())
                if size > 1:
                    least = array.item(array.argmin())
                if least < low or greatest > high:
                    raise bounds_misfit(leaf, array)
            elif is_counted and np.count_nonzero((array < low) | (array > high)):
                raise bounds_misfit(leaf, array)
        except Misfit as misfit:
            raise misfit.under(path) from None
        return array

    return cast


def extremes(array: Array) -> tuple[Any, Any]:
    """The least and the greatest element of an array that has any; NaN if one is NaN."""
    return array.item(array.argmin()), array.item(array.argmax())


def as_array(value: Any) -> Array:
    """`value` as an array, in whatever dtype NumPy gives it."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ragged_misfit() from None
    return array if array.dtype.kind != "O" else as_numbers(array)


def as_numbers(array: Array) -> Array:
    """Unpacks an object array whose cells are numbers, or rows of one length."""
    if array.dtype != object:
        return array
    try:
        return np.array(array.tolist())
    except ValueError:
        raise ragged_misfit() from None


@functools.lru_cache(maxsize=1024)
def squeezed(shape: Shape) -> Shape:
    """`shape` without its axes of length 1."""
    return tuple(size for size in shape if size != 1)


def describe_shape(shape: Shape) -> str:
    return f"shape {shape}" if shape else "shape () (a scalar)"


def shape_misfit(expected: Shape, actual: Shape) -> Misfit:
    fix = f"give the value shape {expected}, or declare the shape that it has"
    return Misfit("shape", describe_shape(expected), describe_shape(actual), fix)


def ragged_misfit() -> Misfit:
    fix = "pad the rows to one length, or declare a Sequence space"
    return Misfit("ragged", "rows of one length", "rows of different lengths", fix)


def bounds_misfit(leaf: Leaf, array: Array) -> Misfit:
    """Names the first element of `array` that is NaN or, if none is, out of bounds."""
    if array.dtype.kind == "f" and np.isnan(array).any():
        expected = _describe_range(leaf, array, np.isnan(array))
        fix = "find where the NaN is computed; it would spread to the network's weights"
        return ElementMisfit("bound", expected, array, np.isnan(array), fix)
    outside = (array < leaf.low) | (array > leaf.high)
    fix = "keep the value within the bounds, or declare wider ones"
    return ElementMisfit("bound", _describe_range(leaf, array, outside), array, outside, fix)


def _describe_range(leaf: Leaf, array: Array, bad: Any) -> str:
    if leaf.low is None:
        return "a number"
    low, high = (np.broadcast_to(bound, array.shape)[first_index(bad)] for bound in leaf.bounds())
    return f"a value in {low!s}..{high!s}"


def _change_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype.kind not in "biuf":
        array = _require_numbers(as_numbers(array), array.shape, dtype)
    if not _always_keeps_value(array.dtype, dtype) and array.size:
        if dtype.kind == "f":
            _require_float_range(array, dtype)
        else:
            _require_integers(array, dtype)
    return array.astype(dtype)


@functools.cache
def _always_keeps_value(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    return bool(np.can_cast(source, target)) or (source.kind in "iu" and target == np.float32)


def _require_numbers(array: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if array.shape != shape:
        raise shape_misfit(shape, array.shape)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype == object and all(isinstance(cell, int | float) for cell in array.flat):
        return array.astype(np.float64)  # Integers past 64 bits, for the range test to judge.
    found = describe(array if array.ndim else array.item())
    raise Misfit("dtype", dtype.name, found, "pass numbers, or declare a space that holds this")


def _require_float_range(array: Array, dtype: np.dtype[Any]) -> None:
    largest = largest_float(dtype)
    least, greatest = extremes(array)
    if -largest <= least and greatest <= largest:
        return
    overflows = ((array > largest) | (array < -largest)) & np.isfinite(array)
    if overflows.any():
        fix = "scale the value down, or declare a wider dtype"
        raise ElementMisfit("value", f"a number that {dtype} holds", array, overflows, fix)


def _require_integers(array: Array, dtype: np.dtype[Any]) -> None:
    least, greatest = map(int, dtype_range(dtype))
    if array.dtype.kind == "f":
        exact = array.astype(np.float64)
        # `greatest` itself may round up as a float; the power of two above it is exact.
        bad = ~((exact == np.floor(exact)) & (exact >= least) & (exact < float(greatest + 1)))
    elif least <= (span := extremes(array))[0] and span[1] <= greatest:
        return
    else:
        bad = (array < least) | (array > greatest)
    if np.count_nonzero(bad):
        expected = f"a whole number in {least}..{greatest} ({dtype})"
        fix = "round and clip the value yourself, or declare a dtype that holds it"
        raise ElementMisfit("value", expected, array, bad, fix)
