"""Allocates a store's rings so that a checkpoint needs no copy of the largest.

TensorFlow saves one tensor. So the largest ring has spare room before it, into which all else is
packed, and the two are lent to TensorFlow as they lie.
"""

import itertools
import math
import pathlib
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from specbridge._core.leaf import Array, Shape
from specbridge.replay.memory import ALIGNMENT, allocate

_LEAST_LENT_BYTES = 1 << 24
_SPARE_BYTES_PER_STEP = 32  # For the links and the priorities.


def padded(size: int) -> int:
    return size + -size % ALIGNMENT


class Arena:
    """`shapes` has the shape and the dtype of each ring, by name."""

    def __init__(
        self, shapes: dict[str, tuple[Shape, Any]], directory: pathlib.Path | None
    ) -> None:
        self._shapes, self._directory = shapes, directory
        sizes = {
            name: math.prod(shape) * np.dtype(dtype).itemsize
            for name, (shape, dtype) in shapes.items()
        }
        self.nbytes, self.largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
        self._size = sizes[self.largest]
        others = self.nbytes - self._size + _SPARE_BYTES_PER_STEP * shapes[self.largest][0][0]
        is_worth_it = self._size >= max(_LEAST_LENT_BYTES, others)
        # A little more, for the padding of stacks.
        self._spare = padded(others + self._size // 100) if is_worth_it else 0
        # The bytes that a save is still reading, on another thread.
        self.lent: Callable[[], Array | None] = lambda: None

    def allocate(self) -> dict[str, Array]:
        rings = {
            name: allocate(*form, self._directory)
            for name, form in self._shapes.items()
            if name != self.largest
        }
        return rings | {self.largest: self._new_block()}

    def _new_block(self) -> Array:
        shape, dtype = self._shapes[self.largest]
        self._block = allocate((self._spare + self._size,), np.uint8, self._directory)
        self.lent = lambda: None
        ring: Array = self._block[self._spare :].view(dtype).reshape(shape)
        return ring

    def moved(self, rings: dict[str, Array], filled: Callable[[Array], Array]) -> dict[str, Array]:
        """The rings, with a copy of the one that is lent, to be written to."""
        ring, old = self._new_block(), filled(rings[self.largest])
        ring[: len(old)] = old
        return rings | {self.largest: ring}

    def pack(self, arrays: Mapping[str, Array]) -> tuple[dict[str, int], Array]:
        """The offset of each array, and their bytes. The largest ring's filled front comes last."""
        names = sorted(arrays, key=lambda name: name == self.largest)
        *offsets, total = itertools.accumulate((padded(arrays[n].nbytes) for n in names), initial=0)
        can_lend = 0 < offsets[-1] <= self._spare and self.lent() is None
        if can_lend:
            end = self._spare + arrays[names.pop()].nbytes
            data = self._block[self._spare - offsets[-1] : end]
            self.lent = weakref.ref(data)
        else:
            data = allocate((total,), np.uint8, self._directory)
        for name, start, stop in zip(names, offsets, [*offsets[1:], total], strict=False):
            raw = arrays[name].reshape(-1).view(np.uint8)
            data[start : start + len(raw)], data[start + len(raw) : stop] = raw, 0
        return dict(zip([*names, self.largest], offsets, strict=False)), data
