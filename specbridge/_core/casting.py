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

from specbridge._core.errors import SpecMismatchError, refusal
from specbridge._core.leaf import Array, Leaf, Shape, dtype_range, largest_float
from specbridge._core.nests import describe
from specbridge._core.paths import Path, quote
from specbridge._core.shapes import shape_mismatches, squeezed


def element_refusal(
    kind: str, expected: str, array: Array, bad: Any, fix: str, path: Path = ()
) -> SpecMismatchError:
    """Names the first element of `array` at which `bad` holds."""
    index = first_index(bad)
    return refusal(kind, expected, quote(array[index]) + at_index(index), fix, path)


def first_index(mask: Any) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def at_index(index: tuple[int, ...]) -> str:
    return f" at index {list(index)}" if index else ""


def leaf_cast(leaf: Leaf, outer: Shape = ()) -> Callable[[Any], Array]:
    """The function that casts a value to `leaf`, with leading axes `outer`, or refuses it.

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
        array: Array = value if type(value) is np.ndarray else as_array(value)
        if array.shape != shape:
            if (array.shape or essential) and squeezed(array.shape) != essential:
                raise shape_refusal(leaf.shape, outer, as_array(array).shape)
            array = array.reshape(shape)
        if array.dtype != dtype:
            array = _change_dtype(array, dtype)
        # argmax costs a fraction of max or isnan on small arrays, and it stops at a NaN.
        if is_float:
            greatest = array.item() if size == 1 else array.item(array.argmax())
            if greatest != greatest:
                raise bounds_refusal(leaf, array)
        elif has_one_range:
            least, greatest = (array.item(),) * 2 if size == 1 else extremes(array)
            if least < low or greatest > high:
                raise bounds_refusal(leaf, array)
        elif is_counted and np.count_nonzero((array < low) | (array > high)):
            raise bounds_refusal(leaf, array)
        return array

    return cast


def extremes(array: Array) -> tuple[Any, Any]:
    """The least and the greatest element of an array that has any; NaN if one is NaN."""
    return array.item(array.argmin()), array.item(array.argmax())


def as_array(value: Any) -> Array:
    """`value` as an array, in whatever dtype NumPy gives it. An array of objects is unpacked."""
    try:
        array = np.asarray(value)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        fix = "pad the rows to one length, or declare a Sequence space"
        raise refusal("ragged", "rows of one length", "rows of different lengths", fix) from None


def shape_refusal(inner: Shape, outer: Shape, actual: Shape) -> SpecMismatchError:
    return SpecMismatchError(shape_mismatches(inner, outer, actual))


def bounds_refusal(leaf: Leaf, array: Array) -> SpecMismatchError:
    """Names the first element of `array` that is NaN or, if none is, out of bounds."""
    bad = array != array
    fix = "find where the NaN is computed; it would spread to the network's weights"
    if not bad.any():
        bad = (array < leaf.low) | (array > leaf.high)
        fix = "keep the value within the bounds, or declare wider ones"
    low, high = (np.broadcast_to(bound, array.shape)[first_index(bad)] for bound in leaf.bounds())
    expected = "a number" if leaf.low is None else f"a value in {quote(low)}..{quote(high)}"
    return element_refusal("bound", expected, array, bad, fix)


def _change_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype.kind not in "biuf":
        array = _require_numbers(as_array(array), array.shape, dtype)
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
        raise shape_refusal(shape, (), array.shape)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype == object and all(isinstance(cell, int | float) for cell in array.flat):
        return array.astype(np.float64)  # Integers past 64 bits, for the range test to judge.
    found = describe(array if array.ndim else array.item())
    raise refusal("dtype", dtype.name, found, "pass numbers, or declare a space that holds this")


def _require_float_range(array: Array, dtype: np.dtype[Any]) -> None:
    largest = largest_float(dtype)
    least, greatest = extremes(array)
    if -largest <= least and greatest <= largest:
        return
    overflows = (abs(array.astype(np.float64)) > largest) & np.isfinite(array)
    if overflows.any():
        fix = "scale the value down, or declare a wider dtype"
        raise element_refusal("value", f"a number that {dtype} holds", array, overflows, fix)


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
        raise element_refusal("value", expected, array, bad, fix)
