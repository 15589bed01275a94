"""The operations of an encoding on tensors, all of them built into TensorFlow Lite."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from specbridge._core.leaf import Array, Leaf, Shape
from specbridge._core.paths import Path
from specbridge._tf import tf
from specbridge.encoding.operations import ArrayOperations


class TensorOperations(ArrayOperations):
    """For tensors with one batch axis of any size."""

    def __init__(self) -> None:
        super().__init__((-1,))

    def reshape(self, array: Any, shape: Shape) -> Any:
        return tf.reshape(array, (-1, *shape))

    def cast(self, array: Any, dtype: DTypeLike) -> Any:
        return tf.cast(array, np.dtype(dtype))

    def caster(self, dtype: DTypeLike) -> Callable[[Any], Any]:
        return functools.partial(self.cast, dtype=dtype)

    def take(self, array: Any, indices: Array) -> Any:
        return tf.gather(array, indices.astype(np.int32), axis=array.shape.rank - 1)

    def join(self, arrays: Sequence[Any], dtype: DTypeLike) -> Any:
        return tf.concat([self.cast(array, dtype) for array in arrays], -1)

    def clip(self, array: Any, low: Array, high: Array) -> Any:
        """In float32, to the nearest bounds that lie within the given ones."""
        least, greatest = low.astype(np.float32), high.astype(np.float32)
        least = np.where(least < low, np.nextafter(least, np.float32(np.inf)), least)
        greatest = np.where(greatest > high, np.nextafter(greatest, np.float32(-np.inf)), greatest)
        return tf.cast(
            tf.minimum(tf.maximum(tf.cast(array, tf.float32), least), greatest), array.dtype
        )

    def checked(self, leaf: Leaf, path: Path) -> Callable[[Any], Any]:
        """A graph cannot refuse one row; an exported policy marks that row's action instead."""
        return lambda array: self.cast(array, leaf.dtype)
