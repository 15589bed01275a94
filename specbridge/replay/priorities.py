"""Draws windows in proportion to their priorities."""

from typing import Any

import numpy as np

from specbridge._core.casting import element_refusal, extremes
from specbridge._core.errors import NotEnoughDataError
from specbridge._core.leaf import Array
from specbridge.replay.links import Links
from specbridge.replay.sum_tree import SumTree
from specbridge.replay.window_rule import WindowRule
from specbridge.replay.windows import Windows

_MAX_WEIGHT = 1e290  # So that no sum overflows.
_NO_WINDOW = np.iinfo(np.int64).min


class PrioritizedWindows(Windows):
    """A window's weight is its priority to the power `alpha`; new ones get the highest so far."""

    def __init__(self, links: Links, rule: WindowRule, length: int, alpha: float) -> None:
        super().__init__(links, rule, length)
        self.alpha = alpha
        self.highest_weight = 1.0
        self._max_priority = _MAX_WEIGHT ** (1 / max(alpha, 1))
        self._tree = SumTree(links.capacity)
        self._id_in_slot = np.full(links.capacity, _NO_WINDOW)

    def _drop(self, head: int) -> None:
        self._forget(self._queue[self._head : head] % self.links.capacity)
        super()._drop(head)

    def _forget(self, slots: Array) -> None:
        self._tree.set(slots, 0.0)
        self._id_in_slot[slots] = _NO_WINDOW

    def _take_in(self, starts: Any, ends: Any, count: int, least: int, next_end: int) -> None:
        slots = starts % self.links.capacity
        self._id_in_slot[slots] = starts
        self._tree.set(slots, self.highest_weight)
        super()._take_in(starts, ends, count, least, next_end)

    def draw(self, random: np.random.Generator, count: int) -> tuple[Array, Array | float]:
        self.require_some()
        while True:
            slots, total = self._tree.find(random.random(count))
            if total == 0:
                raise NotEnoughDataError("Every priority is 0. Add a small constant, such as 1e-6.")
            starts = self._id_in_slot.take(slots, mode="clip")
            weights = self._tree.weights.take(slots)
            if starts.item(starts.argmin()) < self.links.oldest:  # An interrupt left it behind.
                self._forget(slots[(starts < self.links.oldest) & (weights > 0)])
            elif weights.item(weights.argmin()) > 0:  # Rounding can land on an empty slot.
                return starts, weights / total

    def update(self, ids: Array, priorities: Array) -> None:
        """Sets the priorities of the windows that are still here. Checks all before it sets any."""
        least, greatest = extremes(priorities)
        if least < 0 or greatest > self._max_priority:
            bad = (priorities < 0) | (priorities > self._max_priority)
            fix = "pass a magnitude, such as abs(td_error) + 1e-6"
            raise element_refusal(
                "bound", "a finite number from 0 up", priorities, bad, fix, ("priorities",)
            )
        self.set_weights(ids, priorities**self.alpha)

    def set_weights(self, ids: Array, weights: Array) -> None:
        self.catch_up()
        slots = ids % self.links.capacity
        holders = self._id_in_slot.take(slots)
        if holders.tobytes() != ids.tobytes():
            slots, weights = slots[holders == ids], weights[holders == ids]
        if len(slots):
            self._tree.set(slots, weights)
            self.highest_weight = max(self.highest_weight, weights.item(weights.argmax()))

    def weights(self) -> Array:
        """The weight of each of `starts()`."""
        return self._tree.weights.take(self.starts() % self.links.capacity)
