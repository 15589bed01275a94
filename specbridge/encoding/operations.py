"""The few operations that an encoding is applied with, so that it is written once.

These are for arrays. Anything with the same methods, such as TensorFlow's, can take their place.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from specbridge._core.codec import Codec
from specbridge._core.leaf import Array, Leaf, Shape
from specbridge._core.paths import Path

Transform = Callable[[Sequence[Any]], Any]


class ArrayOperations:
    """Operations on arrays whose leading axes are `outer`. Shapes are given without those."""

    def __init__(self, outer: Shape) -> None:
        self.outer = outer

    def reshape(self, array: Any, shape: Shape) -> Any:
        return array.reshape(self.outer + shape)

    def cast(self, array: Any, dtype: DTypeLike) -> Any:
        """A new array, whatever the dtype."""
        return array.astype(dtype, order="C")

    def caster(self, dtype: DTypeLike) -> Callable[[Any], Any]:
        """`cast` to one dtype, in one call."""
        return operator.methodcaller("astype", dtype, "C")

    def take(self, array: Any, indices: Array) -> Any:
        """The elements at `indices` of the last axis."""
        return array.take(indices, -1)

    def join(self, arrays: Sequence[Any], dtype: DTypeLike) -> Any:
        """The arrays end to end along the last axis."""
        return np.concatenate(arrays, -1, dtype=dtype, casting="unsafe")

    def clip(self, array: Any, low: Array, high: Array) -> Any:
        return np.minimum(np.maximum(array, low), high)

    def checked(self, leaf: Leaf, path: Path) -> Callable[[Any], Any]:
        """The function that casts to `leaf` where that may change a value, and then refuses."""
        cast = Codec(leaf, path).cast
        return lambda array: cast(array, self.outer)[0]
