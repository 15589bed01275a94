"""Draws the windows of a store at random."""

import numpy as np

from specbridge._core.leaf import Array
from specbridge.replay.priorities import PrioritizedWindows
from specbridge.replay.store import Store
from specbridge.replay.windows import Windows

# Each length that is sampled has an index, at up to 24 bytes a step.
_MAX_INDEXED_LENGTHS = 4


class Sampler:
    """Draws uniformly, or by priority if `alpha` is given; then all windows have one `length`."""

    def __init__(
        self, store: Store, seed: int | None, alpha: float | None = None, length: int = 1
    ) -> None:
        self.store, self.alpha, self.length = store, alpha, length
        self.random = np.random.default_rng(seed)
        self.priorities = None
        if alpha is not None:
            self.priorities = PrioritizedWindows(store.links, store.schema.rule, length, alpha)
        self._indexes: dict[int, Windows] = {length: self.priorities} if self.priorities else {}

    def over(self, store: Store) -> "Sampler":
        """A new sampler of this kind for another store."""
        return Sampler(store, None, self.alpha, self.length)

    def draw(self, count: int, length: int) -> tuple[Array, Array | float]:
        """The ids of `count` windows, shaped [window, time], and the probability of each."""
        if length not in self._indexes:
            if len(self._indexes) == _MAX_INDEXED_LENGTHS:
                self._indexes.popitem()
            self._indexes[length] = Windows(self.store.links, self.store.schema.rule, length)
        windows = self._indexes[length]
        starts, probabilities = windows.draw(self.random, count)
        return windows.steps(starts), probabilities

    def read(self, ids: Array) -> list[Array]:
        """The arrays of windows that `draw` gave."""
        return self.store.read(ids)
