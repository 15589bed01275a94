"""NumPy arrays that an agent's `train` takes even when it runs eagerly."""

from typing import Any

import numpy as np

from specbridge._tf import tf


class _Shape(tuple[int, ...]):
    """A tuple that also answers as a `tf.TensorShape`."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return _Shape(found) if isinstance(key, slice) else found

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(tf.TensorShape(tuple(self)), name)


class SampleArray(np.ndarray[Any, Any]):
    """An ordinary array but for its shape: TF-Agents asks `.shape.rank` before it converts one.

    Tensors would do too, but making them takes several times as long as drawing the sample.
    """

    __slots__ = ()

    @property  # type: ignore[override]
    def shape(self) -> _Shape:
        return _Shape(super().shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        vars(np.ndarray)["shape"].__set__(self, shape)

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return array[()] if array.ndim == 0 else array.view(SampleArray)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))
