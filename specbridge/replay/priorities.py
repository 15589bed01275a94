"""Draws windows in proportion to their priorities."""

import numpy as np

from specbridge.convert.casting import ElementMisfit
from specbridge.convert.leaf import Array
from specbridge.replay.store import Store
from specbridge.replay.windows import NotEnoughDataError, Windows

# A wide, shallow tree needs few NumPy calls, which cost more than the sums within them.
_FANOUT = 16
_MAX_TOP = 4096
_ONES = np.ones(_FANOUT)
_SUMS_BEFORE = np.triu(np.ones((_FANOUT, _FANOUT)), 1)
_MAX_WEIGHT = 1e290  # So that no sum overflows.


class SumTree:
    """Weights by slot, with the sums of blocks of them above, level by level."""

    def __init__(self, size: int) -> None:
        sizes = [size]
        while sizes[-1] > _MAX_TOP:
            sizes.append(-(-sizes[-1] // _FANOUT))
        self._levels = [np.zeros(above * _FANOUT) for above in sizes[1:]] + [np.zeros(sizes[-1])]
        self._blocks = [level.reshape(-1, _FANOUT) for level in self._levels[:-1]]
        self.weights = self._levels[0]

    def set(self, slots: Array, weights: Array | float) -> None:
        """Sums are made anew from their blocks, so rounding errors never build up."""
        self.weights[slots] = weights
        for blocks, sums in zip(self._blocks, self._levels[1:], strict=True):
            slots = slots // _FANOUT
            if len(slots) > len(blocks):
                slots = np.arange(len(blocks))
            sums[slots] = blocks.take(slots, axis=0) @ _ONES

    def find(self, fractions: Array) -> tuple[Array, float]:
        """The slots at these fractions of the total weight, and that total."""
        top = self._levels[-1]
        running = top.cumsum()
        targets = fractions * running[-1]
        slots = running[:-1].searchsorted(targets, side="right")
        targets -= running.take(slots) - top.take(slots)
        row_starts = np.arange(0, len(slots) * _FANOUT, _FANOUT)
        for blocks in reversed(self._blocks):
            before = blocks.take(slots, axis=0, mode="clip") @ _SUMS_BEFORE
            # The last child that starts at or before the target; argmax is 0 if all of them do.
            children = ((before > targets[:, None]).argmax(axis=1) - 1) % _FANOUT
            targets -= before.take(row_starts + children)
            slots = slots * _FANOUT + children
        return np.minimum(slots, len(self.weights) - 1), float(running[-1])


class PrioritizedWindows(Windows):
    """A window's weight is its priority to the power `alpha`; new ones get the highest so far."""

    def __init__(self, store: Store, length: int, alpha: float) -> None:
        super().__init__(store, length)
        self.alpha = alpha
        self.highest_weight = 1.0
        self._tree = SumTree(store.capacity)
        self._id_in_slot = np.full(store.capacity, -1)

    def catch_up(self) -> tuple[Array, Array]:
        left, entered = super().catch_up()
        if len(left) or len(entered):
            slots = np.concatenate([left, entered]) % self._store.capacity
            self._id_in_slot[slots[: len(left)]] = -1
            self._id_in_slot[slots[len(left) :]] = entered
            self._tree.set(slots, (self._id_in_slot.take(slots) >= 0) * self.highest_weight)
        return left, entered

    def draw(self, random: np.random.Generator, count: int) -> tuple[Array, Array | float]:
        self.catch_up()
        self._require_some()
        while True:
            slots, total = self._tree.find(random.random(count))
            if total == 0:
                raise NotEnoughDataError("Every priority is 0. Add a small constant, such as 1e-6.")
            weights = self._tree.weights.take(slots)
            if weights.all():  # Rounding can, very rarely, land on a slot with no weight.
                return self._id_in_slot.take(slots), weights / total

    def update(self, ids: Array, priorities: Array) -> None:
        """Sets the priorities of the windows that are still here. Checks all before it sets any."""
        with np.errstate(all="ignore"):
            weights = priorities**self.alpha
        is_valid = (priorities >= 0) & (np.maximum(priorities, weights) < _MAX_WEIGHT)
        if not is_valid.all():
            fix = "pass a magnitude, such as abs(td_error) + 1e-6"
            misfit = ElementMisfit("bound", "a finite number from 0 up", priorities, ~is_valid, fix)
            raise misfit.under(("priorities",))
        self.catch_up()
        slots = ids % self._store.capacity
        is_here = (self._id_in_slot.take(slots) == ids) & (ids >= 0)
        if not is_here.all():
            slots, weights = slots[is_here], weights[is_here]
        self._tree.set(slots, weights)
        self.highest_weight = float(weights.max(initial=self.highest_weight))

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
