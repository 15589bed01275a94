"""The one description in which spaces, specs and values meet. It needs no TensorFlow."""

import dataclasses
import enum
import functools
import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[Any, ...]  # Of ints, with None for a size that is not known.


UNKNOWN_COUNT = np.iinfo(np.int32).max
# Under NumPy 2, TF-Agents adds 1 to a scalar uint8 maximum of 255 and gets 0. It then cannot
# sample the spec, and so cannot build a network for it.
SCALAR_255_OVERFLOWS = np.lib.NumpyVersion(np.__version__) >= "2.0.0"


class Kind(enum.Enum):
    """What a leaf's numbers mean."""

    QUANTITY = enum.auto()  # A Box: a value past its bounds still means something.
    CATEGORY = enum.auto()  # Discrete or MultiDiscrete: a value out of range means nothing.
    FLAG = enum.auto()  # MultiBinary: a category that needs no one-hot encoding.
    DECLARED = enum.auto()  # An unregistered space, of which we know a shape and a dtype.


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """An array's shape, dtype and inclusive bounds, which broadcast to the shape.

    Both bounds are None, or both have the same shape. An unlimited float bound is infinite.
    """

    shape: Shape
    dtype: np.dtype[Any]
    low: Any = None
    high: Any = None
    kind: Kind = Kind.QUANTITY

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Leaf) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> Hashable:
        bounds = (tuple(np.ravel(bound).tolist()) for bound in (self.low, self.high))
        return self.shape, self.dtype, self.kind, *bounds

    @property
    def size(self) -> int:
        return int(math.prod(self.shape))

    @functools.cached_property
    def is_discrete(self) -> bool:
        return self.kind in (Kind.CATEGORY, Kind.FLAG)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biuf"

    @property
    def overflows_when_sampled(self) -> bool:
        is_bytes = SCALAR_255_OVERFLOWS and self.dtype == np.uint8
        return is_bytes and np.array_equal(self.bounds()[1], 255)

    def bounds(self) -> tuple[Array, Array]:
        """The bounds, or the dtype's whole range where there are none."""
        if self.low is not None:
            return self.low, self.high
        low, high = dtype_range(self.dtype)
        return np.array(low, self.dtype), np.array(high, self.dtype)

    def full_bounds(self) -> tuple[Array, Array]:
        """The bounds, with an entry for every element."""
        low, high = self.bounds()
        return np.broadcast_to(low, self.shape), np.broadcast_to(high, self.shape)

    def category_counts(self) -> list[int]:
        """How many values each element of an integer leaf can take, as Python integers."""
        low, high = (bound.ravel().tolist() for bound in self.full_bounds())
        return [last - first + 1 for first, last in zip(low, high, strict=True)]

    def filler(self) -> Array:
        """The value within bounds that is nearest to zero."""
        low, high = self.bounds()
        return np.asarray(np.clip(np.zeros((), self.dtype), low, high), self.dtype)

    def with_outer(self, *outer: int | None) -> "Leaf":
        return dataclasses.replace(self, shape=(*outer, *self.shape))

    def with_dtype(self, dtype: DTypeLike) -> "Leaf":
        if self.low is None:
            return dataclasses.replace(self, dtype=np.dtype(dtype))
        return bounded(self.shape, dtype, self.low, self.high, self.kind)


def dtype_range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and the greatest value of a numeric dtype."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def bounded(
    shape: Shape, dtype: DTypeLike, low: Any, high: Any, kind: Kind = Kind.QUANTITY
) -> Leaf:
    """A leaf with its bounds in normal form: scalars if uniform, and float extremes infinite."""
    kept: np.dtype[Any] = np.dtype(dtype)
    low, high = _compact(low, kept), _compact(high, kept)
    if low.shape != high.shape:
        low, high = map(np.array, np.broadcast_arrays(low, high))
    low.flags.writeable = high.flags.writeable = False
    return Leaf(tuple(shape), kept, low, high, kind)


def _compact(bound: Any, dtype: np.dtype[Any]) -> Array:
    array = np.asarray(bound)
    if array.ndim and array.size and not np.count_nonzero(array != array.flat[0]):
        array = np.asarray(array.flat[0])
    if dtype.kind == "f":
        extreme = largest_float(dtype)
        if array.ndim == 0:
            number = array.item()
            return np.array(number if abs(number) < extreme else number * math.inf, dtype)
        array = np.where(abs(array.astype(np.float64)) < extreme, array, np.copysign(np.inf, array))
    return array.astype(dtype)


@functools.cache
def largest_float(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).max)


def category(count: int | None, shape: Shape = (), dtype: DTypeLike = np.int64) -> Leaf:
    """A leaf of values from 0 to `count - 1`, or from 0 up where the count is not known."""
    high = UNKNOWN_COUNT if count is None else count - 1
    return bounded(shape, dtype, 0, high, Kind.CATEGORY)


def joined_leaf(leaves: Iterable[Leaf]) -> Leaf:
    """One float32 vector of all the leaves' elements."""
    bounds = zip(*(leaf.full_bounds() for leaf in leaves), strict=True)
    low, high = (np.concatenate(side, axis=None, dtype=np.float64) for side in bounds)
    return bounded(low.shape, np.float32, low, high)


@functools.cache
def _is_spec_class(cls: type) -> bool:
    return any(base.__name__ in ("ArraySpec", "TensorSpec") for base in cls.__mro__)


def is_spec(node: Any) -> bool:
    """Whether `node` is an ArraySpec or a TensorSpec, judged without importing either."""
    return _is_spec_class(node.__class__)


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """A NumPy or TensorFlow dtype as NumPy's."""
    return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))


def leaf_of_spec(spec: Any) -> Leaf:
    """Reads an ArraySpec or a TensorSpec, deciding from its bounds what its numbers mean."""
    shape, dtype = tuple(spec.shape), numpy_dtype(spec.dtype)
    if not hasattr(spec, "minimum"):
        return Leaf(shape, dtype)
    leaf = bounded(shape, dtype, spec.minimum, spec.maximum)
    if dtype.kind not in "iu":
        return leaf
    if dtype == np.int8 and shape and np.all(leaf.low == 0) and np.all(leaf.high == 1):
        return dataclasses.replace(leaf, kind=Kind.FLAG)
    if (not shape or dtype == np.int64) and _is_countable(leaf):
        return dataclasses.replace(leaf, kind=Kind.CATEGORY)
    return leaf


def _is_countable(leaf: Leaf) -> bool:
    """Gymnasium computes `n` and `start + n` in the space's own dtype, so both must fit it."""
    largest = np.iinfo(leaf.dtype).max
    pairs = zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
    return all(high < largest and high - low < largest for low, high in pairs)
