"""Draws windows in proportion to their priorities."""

import numpy as np

from specbridge.convert.casting import ElementMisfit, extremes
from specbridge.convert.leaf import Array
from specbridge.replay.store import Store
from specbridge.replay.windows import NotEnoughDataError, Windows

# A wide, shallow tree needs few NumPy calls, which cost more than the sums within them.
_FANOUT_BITS = 4
_FANOUT = 1 << _FANOUT_BITS
_MAX_PENDING_CHANGES = 8
_MAX_TOP = 4096
_ONES = np.ones(_FANOUT)
_SUMS_BEFORE = np.triu(np.ones((_FANOUT, _FANOUT)), 1)
_MAX_WEIGHT = 1e290  # So that no sum overflows.
_NO_WINDOW = np.iinfo(np.int64).min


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

    def set(self, slots: Array, weights: Array | float) -> None:
        """The sums follow when they are next needed, for several changes at once."""
        self.weights[slots] = weights
        self._changed.append(slots)
        if len(self._changed) == _MAX_PENDING_CHANGES:
            self._refresh()

    def _refresh(self) -> None:
        """Sums are made anew from their blocks, so rounding errors never build up."""
        slots, self._changed = np.concatenate(self._changed), []
        for blocks, sums in zip(self._blocks, self._levels[1:], strict=True):
            slots = slots >> _FANOUT_BITS
            if len(slots) > len(blocks):
                slots = np.arange(len(blocks))
            sums[slots] = blocks.take(slots, axis=0) @ _ONES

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


class PrioritizedWindows(Windows):
    """A window's weight is its priority to the power `alpha`; new ones get the highest so far."""

    def __init__(self, store: Store, length: int, alpha: float) -> None:
        super().__init__(store, length)
        self.alpha = alpha
        self.highest_weight = 1.0
        self._max_priority = _MAX_WEIGHT ** (1 / max(alpha, 1))
        self._tree = SumTree(store.capacity)
        self._id_in_slot = np.full(store.capacity, _NO_WINDOW)

    def _drop(self, head: int) -> None:
        slots = self._starts[self._head : head] % self._store.capacity
        self._id_in_slot[slots] = _NO_WINDOW
        self._tree.set(slots, 0.0)
        super()._drop(head)

    def _take_in(self, markers: list[Array], first_id: int) -> int:
        count = super()._take_in(markers, first_id)
        ids = self._starts[self._tail - count : self._tail]
        slots = ids % self._store.capacity
        self._id_in_slot[slots] = ids
        self._tree.set(slots, self.highest_weight)
        return count

    def draw(self, random: np.random.Generator, count: int) -> tuple[Array, Array | float]:
        self.catch_up()
        self._require_some()
        while True:
            slots, total = self._tree.find(random.random(count))
            if total == 0:
                raise NotEnoughDataError("Every priority is 0. Add a small constant, such as 1e-6.")
            weights = self._tree.weights.take(slots)
            if (
                weights.item(weights.argmin()) > 0
            ):  # Rounding can, very rarely, land on a slot with no weight.
                return self._id_in_slot.take(slots), weights / total

    def update(self, ids: Array, priorities: Array) -> None:
        """Sets the priorities of the windows that are still here. Checks all before it sets any."""
        least, greatest = extremes(priorities)
        if least < 0 or greatest > self._max_priority:
            bad = (priorities < 0) | (priorities > self._max_priority)
            fix = "pass a magnitude, such as abs(td_error) + 1e-6"
            misfit = ElementMisfit("bound", "a finite number from 0 up", priorities, bad, fix)
            raise misfit.under(("priorities",))
        self.catch_up()
        slots = ids % self._store.capacity
        holders = self._id_in_slot.take(slots)
        if holders.tobytes() != ids.tobytes():
            slots, priorities = slots[holders == ids], priorities[holders == ids]
            greatest = priorities.max(initial=0)
        self._tree.set(slots, priorities**self.alpha)
        self.highest_weight = max(self.highest_weight, float(greatest**self.alpha))

    def export(self) -> Array:
        """The weight of each window, oldest first."""
        self.catch_up()
        return self._tree.weights.take(self._queued_slots())

    def load(self, weights: Array, highest_weight: float) -> None:
        self.catch_up()
        self._tree.set(self._queued_slots(), weights)
        self.highest_weight = highest_weight

    def _queued_slots(self) -> Array:
        return self._starts[self._head : self._tail] % self._store.capacity
