"""Which windows of consecutive frames may be served, and an index to draw them from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from specbridge.convert.leaf import Array
from specbridge.convert.sources import FIRST, LAST, MID
from specbridge.replay.store import Store

_NONE: Array = np.zeros(0, np.int64)
# Few frames come in few patterns, and looking one up is ten times as fast as judging it.
_MAX_REMEMBERED_FRAMES = 16
_MAX_REMEMBERED_PATTERNS = 4096


class NotEnoughDataError(ValueError):
    """The buffer holds nothing that it could serve for this request."""


def broken_links(markers: Sequence[Array]) -> Array:
    """Where a frame is not followed by its successor: one was lost, or there was a reset."""
    step_type, next_step_type, _, follows_gap = markers
    broken: Array = (step_type[1:] != next_step_type[:-1]) | follows_gap[1:]
    return broken


def sound_starts(markers: Sequence[Array], length: int, is_transition: bool) -> Array:
    """Whether a window of `length` may start at each [row, environment] that has room for one.

    No window spans a broken link, unless a termination has already ended the return there. A
    window that the agent reads as one transition also never starts on the idle frame between
    episodes, and never runs past the idle frame that holds a truncation's last observation.
    """
    step_type, next_step_type, discount, _ = markers
    terminated = (next_step_type == LAST) & (discount == 0)
    blocked = broken_links(markers) & ~(terminated[:-1] & (step_type[1:] != MID))
    count = len(step_type) - length + 1
    sound = np.ones((count, step_type.shape[1]), bool)
    if is_transition:
        is_idle = (step_type == LAST) | ((step_type == MID) & (next_step_type == FIRST))
        blocked[1:] |= is_idle[1:-1] & ~terminated[:-2]
        sound = ~is_idle[:count]
    if length > 1:
        blocks_so_far = blocked.cumsum(axis=0)
        sound &= blocks_so_far[length - 2 :] == (blocks_so_far - blocked)[:count]
    return sound


class Windows:
    """The ids at which sound windows of one length start, oldest first, drawn from uniformly.

    It catches up with the store when it is used, so adding frames costs it nothing.
    """

    def __init__(self, store: Store, length: int) -> None:
        self.length = length
        self._store = store
        self._is_transition = length == store.contract.train_length
        self.offsets = np.arange(length) * store.num_envs
        # With room for twice the capacity, moving the queue back to the front is rare.
        self._starts = np.zeros(2 * store.capacity, np.int64)
        self._head = self._tail = 0
        self._next_row = self._oldest = 0
        self._patterns: dict[bytes, Array] = {}

    def catch_up(self) -> tuple[Array, Array]:
        """Returns the ids that have left the index and those that have entered it."""
        store, left, entered = self._store, _NONE, _NONE
        if store.oldest != self._oldest:
            self._oldest = store.oldest
            queue = self._starts[self._head : self._tail]
            left = queue[: queue.searchsorted(store.oldest * store.num_envs)].copy()
            self._head += len(left)
        first_row = max(self._next_row, store.oldest)
        if first_row + self.length <= store.written:
            entered = self._judge(store.markers(first_row)) + first_row * store.num_envs
            if self._tail + len(entered) > len(self._starts):
                count = self._tail - self._head
                self._starts[:count] = self._starts[self._head : self._tail]
                self._head, self._tail = 0, count
            self._starts[self._tail : self._tail + len(entered)] = entered
            self._tail += len(entered)
            self._next_row = store.written - self.length + 1
        return left, entered

    def draw(self, random: np.random.Generator, count: int) -> tuple[Array, Array | float]:
        """The ids of `count` windows, with replacement, and the probability of each."""
        self.catch_up()
        size = self._require_some()
        picks = (random.random(count) * size).astype(np.intp)
        return self._starts[self._head : self._tail].take(picks), 1 / size

    def _require_some(self) -> int:
        if self._tail > self._head:
            return self._tail - self._head
        store, length = self._store, self.length
        rows = store.written - store.oldest
        have = f"The buffer has {store.num_frames} frames ({rows} per environment)"
        if rows < length:
            need = f"needs {length} per environment, {length * store.num_envs} in all"
        else:
            need = "can start at none: each is idle, or too near a truncation or a reset"
        raise NotEnoughDataError(f"{have}, and a window of {length} {need}. Collect more first.")

    def _judge(self, markers: list[Any]) -> Array:
        if markers[0].size > _MAX_REMEMBERED_FRAMES:
            return np.flatnonzero(sound_starts(markers, self.length, self._is_transition))
        pattern = b"".join(markers)
        if pattern not in self._patterns:
            if len(self._patterns) == _MAX_REMEMBERED_PATTERNS:
                self._patterns.clear()
            sound = sound_starts(markers, self.length, self._is_transition)
            self._patterns[pattern] = np.flatnonzero(sound)
        return self._patterns[pattern]
