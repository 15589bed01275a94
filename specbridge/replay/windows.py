"""Which windows of consecutive frames may be served, and an index to draw them from."""

import bisect
from collections.abc import Sequence

import numpy as np

from specbridge.convert.leaf import Array
from specbridge.convert.sources import LAST, MID
from specbridge.replay.store import Store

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
    step_type, next_step_type, discount, follows_gap = markers
    count = len(step_type) - length + 1
    # An idle frame is LAST, or is MID and followed by FIRST because `step` itself did a reset.
    is_live = step_type <= np.minimum(next_step_type, MID)
    sound: Array = is_live[:count] if is_transition else np.ones_like(is_live[:count])
    is_unbroken = step_type[1:].tobytes() == next_step_type[:-1].tobytes() and not np.count_nonzero(
        follows_gap[1:]
    )
    if is_unbroken and (length <= 2 or not is_transition):
        return sound
    terminated = (next_step_type == LAST) & (discount == 0)
    blocked = broken_links(markers) & ~(terminated[:-1] & (step_type[1:] != MID))
    if is_transition:
        blocked[1:] |= ~(is_live[1:-1] | terminated[:-2])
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
        # With room for twice the capacity, moving the queue back to the front is rare.
        self._starts = np.zeros(2 * store.capacity, np.int64)
        self._start_numbers = self._starts.data  # Python reads and writes single ones faster.
        self._head = self._tail = self._next_row = 0
        self._patterns: dict[bytes, list[int]] = {}

    def catch_up(self) -> None:
        """Drops the windows that were overwritten, and takes in those that are now complete."""
        store, numbers = self._store, self._start_numbers
        oldest_id = store.oldest * store.num_envs
        if self._head < self._tail and numbers[self._head] < oldest_id:
            # Usually one row has gone, which spares the search its cache misses.
            near = min(self._head + store.num_envs, self._tail - 1)
            end = near if numbers[near] >= oldest_id else self._tail
            self._drop(bisect.bisect_left(numbers, oldest_id, self._head, end))
        first_row = max(self._next_row, store.oldest)
        if first_row + self.length <= store.written:
            self._take_in(store.markers(first_row), first_row * store.num_envs)
            self._next_row = store.written - self.length + 1

    def _drop(self, head: int) -> None:
        self._head = head

    def _take_in(self, markers: list[Array], first_id: int) -> int:
        """Queues the sound windows among these rows, and returns how many there were."""
        frames = markers[0].size
        if self._tail + frames > len(self._starts):
            queued = self._tail - self._head
            self._starts[:queued] = self._starts[self._head : self._tail]
            self._head, self._tail = 0, queued
        tail = self._tail
        if frames > _MAX_REMEMBERED_FRAMES:
            found = self._judge(markers)
            np.add(found, first_id, out=self._starts[tail : tail + len(found)])
            self._tail += len(found)
        else:
            pattern = b"".join([column.tobytes() for column in markers])
            if pattern not in self._patterns:
                if len(self._patterns) == _MAX_REMEMBERED_PATTERNS:
                    self._patterns.clear()
                self._patterns[pattern] = self._judge(markers).tolist()
            for offset in self._patterns[pattern]:
                self._start_numbers[self._tail] = first_id + offset
                self._tail += 1
        return self._tail - tail

    def _judge(self, markers: list[Array]) -> Array:
        return sound_starts(markers, self.length, self._is_transition).ravel().nonzero()[0]

    def draw(self, random: np.random.Generator, count: int) -> tuple[Array, Array | float]:
        """The ids of `count` windows, with replacement, and the probability of each."""
        self.catch_up()
        size = self._require_some()
        picks = random.uniform(0.0, size, count).astype(np.intp)  # Faster than `integers`.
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
