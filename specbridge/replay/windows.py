"""An index of the windows that may be served, to draw them from."""

import bisect
from typing import Any

import numpy as np

from specbridge._core.errors import NotEnoughDataError
from specbridge._core.leaf import Array
from specbridge.encoding.agents import Idle
from specbridge.replay.links import Links
from specbridge.replay.window_rule import WindowRule

_JUDGED_AT_ONCE = 1 << 16


class Windows:
    """The ids at which sound windows of one length start, oldest first, drawn from uniformly.

    It catches up with the links when it is used, so adding steps costs it nothing. Each change
    takes effect in one last assignment, so that after an interrupt it is simply made again.
    """

    def __init__(self, links: Links, rule: WindowRule, length: int) -> None:
        self.links, self.rule, self.length = links, rule, length
        # With room for twice the capacity, moving the queue back to the front is rare.
        self._queue = np.empty(2 * links.capacity, np.int64)
        self._head = self._tail = self._next_end = 0
        self._spans = np.empty(links.capacity, np.int64)  # From each start to its end, by slot.

    def starts(self) -> Array:
        self.catch_up()
        return self._queue[self._head : self._tail]

    def catch_up(self) -> None:
        """Drops the windows that were overwritten, and takes in those that are now complete."""
        links, queue = self.links, self._queue.data
        if self._head < self._tail and queue[self._head] < links.oldest:
            # Usually one window has gone, which spares the search its cache misses.
            is_one = self._head + 1 < self._tail and queue[self._head + 1] >= links.oldest
            self._drop(
                self._head + 1
                if is_one
                else bisect.bisect_left(queue, links.oldest, self._head, self._tail)
            )
        while (first := max(self._next_end, links.oldest)) < links.written:
            if links.written - first <= 4:
                start, is_sound = self.rule.judge(links, first, self.length)
                if is_sound:
                    self._take_in(start, first, 1, start, first + 1)
                self._next_end = first + 1
                continue
            stop = min(first + _JUDGED_AT_ONCE, links.written)
            ends = np.arange(first, stop)
            starts, is_sound = self.rule.judge(links, ends, self.length)
            starts, ends = starts[is_sound], ends[is_sound]
            if len(starts):
                self._take_in(starts, ends, len(starts), starts.item(starts.argmin()), stop)
            self._next_end = stop

    def _drop(self, head: int) -> None:
        self._head = head

    def _take_in(self, starts: Any, ends: Any, count: int, least: int, next_end: int) -> None:
        """Queues one window, or arrays of them."""
        self._spans[starts % self.links.capacity] = ends - starts
        queue, head, tail = self._queue, self._head, self._tail
        # A window that began before a log was added, and ended after it, comes out of order.
        is_in_order = head == tail or queue.item(tail - 1) < least
        if tail + count > len(queue) or not is_in_order:
            queue, head, tail = np.empty_like(queue), 0, tail - head
            queue[:tail] = self._queue[self._head : self._tail]
        queue[tail : tail + count] = starts
        if count > 1 or not is_in_order:
            queue[tail if is_in_order else 0 : tail + count].sort(kind="stable")
        self._queue, self._head, self._tail, self._next_end = queue, head, tail + count, next_end

    def draw(self, random: np.random.Generator, count: int) -> tuple[Array, Array | float]:
        """The starts of `count` windows, with replacement, and the probability of each."""
        starts = self.require_some()
        picks = random.uniform(0.0, len(starts), count).astype(np.intp)  # Faster than `integers`.
        return starts.take(picks), 1 / len(starts)

    def steps(self, starts: Array) -> Array:
        """The ids of these windows' steps, shaped [window, time]."""
        ids, capacity = np.empty((len(starts), self.length), np.int64), self.links.capacity
        ids[:, 0] = starts
        ids[:, -1] = later = starts + self._spans.take(starts % capacity)
        for time in range(self.length - 2, 0, -1):
            ids[:, time] = later = later - self.links.back.take(later % capacity)
        return ids

    def require_some(self) -> Array:
        starts = self.starts()
        if not len(starts):
            raise NotEnoughDataError(self._why_none())
        return starts

    def _why_none(self) -> str:
        links, length = self.links, self.length
        ids = links.ids()
        earlier = links.predecessors(ids)
        lanes = max(np.count_nonzero(earlier == ids), 1)
        have = f"The buffer has {len(ids)} steps ({len(ids) // lanes} per environment)"
        breaks = np.count_nonzero(
            (earlier != ids) & ~links.facts(earlier).leads_to(links.facts(ids))
        )
        if breaks:
            return (
                f"{have}, but {breaks} are not the step that the one before led to, which leaves "
                f"no window of {length}. Between them the environment was reset, or stepped "
                f"without recording, or another fed the buffer. Record at least {length} steps in "
                "a row."
            )
        if len(ids) < length * lanes:
            need = f"needs {length} per environment, {length * lanes} in all. Collect more first"
        elif self.rule.idle is Idle.ANYWHERE or length == self.rule.train_length:
            need = "can start at none: each is idle, or too near a truncation. Collect more first"
            if links.facts(ids).is_logged.any():
                need += ", or add logged rows that follow each other in one call"
        else:
            need = (
                "fits in no episode, and this agent would train on the idle step between two. "
                "Collect more, or pass a smaller num_steps"
            )
        return f"{have}, and a window of {length} {need}."
