"""Finds slots in proportion to their weights."""

from typing import Any

import numpy as np

from specbridge._core.leaf import Array

# A wide, shallow tree needs few NumPy calls, which cost more than the sums within them.
_FANOUT_BITS = 4
_FANOUT = 1 << _FANOUT_BITS
_MAX_PENDING_CHANGES = 8
_MAX_TOP = 4096
_ONES = np.ones(_FANOUT)
_SUMS_BEFORE = np.triu(np.ones((_FANOUT, _FANOUT)), 1)


class SumTree:
    """Weights by slot, with the sums of blocks of them above, level by level."""

    def __init__(self, size: int) -> None:
        sizes = [size]
        while sizes[-1] > _MAX_TOP:
            sizes.append(-(-sizes[-1] // _FANOUT))
        self._levels = [np.zeros(above * _FANOUT) for above in sizes[1:]] + [np.zeros(sizes[-1])]
        self._blocks = [level.reshape(-1, _FANOUT) for level in self._levels[:-1]]
        self.weights = self._levels[0]
        self._changed: list[Array] = []

    def set(self, slots: Any, weights: Array | float) -> None:
        """The sums follow when they are next needed, for several changes at once."""
        self._changed.append(slots)
        self.weights[slots] = weights
        if len(self._changed) >= _MAX_PENDING_CHANGES:
            self._refresh()

    def _refresh(self) -> None:
        """Sums are made anew from their blocks, so rounding errors never build up."""
        slots = np.concatenate(self._changed, axis=None)
        for blocks, sums in zip(self._blocks, self._levels[1:], strict=True):
            slots = slots >> _FANOUT_BITS
            if len(slots) > len(blocks):
                slots = np.arange(len(blocks))
            sums[slots] = blocks.take(slots, axis=0) @ _ONES
        self._changed = []  # Last, so that an interrupted refresh is made again.

    def find(self, fractions: Array) -> tuple[Array, float]:
        """The slots at these fractions of the total weight, and that total."""
        if self._changed:
            self._refresh()
        top = self._levels[-1]
        running = top.cumsum()
        targets = fractions * running[-1]
        slots = running[:-1].searchsorted(targets, side="right")
        targets -= running.take(slots) - top.take(slots)
        row_starts = np.arange(0, len(slots) * _FANOUT, _FANOUT)
        for blocks in reversed(self._blocks):
            before = blocks.take(slots, axis=0, mode="clip") @ _SUMS_BEFORE
            # The last child that starts at or before the target; argmax is 0 if all of them do.
            children = ((before > targets[:, None]).argmax(axis=1) - 1) & (_FANOUT - 1)
            targets -= before.take(row_starts + children)
            slots = slots * _FANOUT + children
        return np.minimum(slots, len(self.weights) - 1), float(running[-1])
