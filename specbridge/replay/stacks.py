"""Stores stacked observations one frame a step, and rebuilds the stacks exactly."""

import collections
import pathlib

import numpy as np
import xxhash

from specbridge._core.leaf import Array
from specbridge.replay.memory import allocate
from specbridge.replay.stack_layout import Stack

_MOST_COLOURS = 4


class Extras:
    """The frames that no step brought, such as padding. Equal ones are kept once."""

    def __init__(self, frames: Array, last_uses: Array, directory: pathlib.Path | None) -> None:
        self.frames, self._directory = frames, directory
        # The index and the last use of each frame by its content, least recently used first.
        self._uses = collections.OrderedDict(
            (xxhash.xxh3_128_digest(frames[index].data), (index, int(last_uses[index])))
            for index in np.argsort(last_uses).tolist()
        )
        self._count = len(frames)

    def keep(self, frame: Array, step: int, oldest_needed: int) -> int:
        """The index of this frame, which `step` uses."""
        content = xxhash.xxh3_128_digest(np.ascontiguousarray(frame).data)
        index: int
        if content in self._uses:
            index = self._uses[content][0]
        elif self._uses and next(iter(self._uses.values()))[1] < oldest_needed:
            index = self._uses.popitem(last=False)[1][0]
        else:
            index, self._count = self._count, self._count + 1
            if index == len(self.frames):
                larger = allocate((2 * index + 1, len(frame)), frame.dtype, self._directory)
                larger[:index] = self.frames
                self.frames = larger
        self.frames[index] = frame
        self._uses[content] = index, step
        self._uses.move_to_end(content)
        return index

    def export(self) -> tuple[Array, Array]:
        last_uses = np.zeros(self._count, np.int64)
        for index, step in self._uses.values():
            last_uses[index] = step
        return self.frames[: self._count], last_uses


class StackedColumn:
    """One stack's newest frames, and for each step a reference to each frame of its stack.

    A reference from 0 up is the id of the step that brought the frame, and -1 - i is extra i.
    The ring is longer than the store's, since the oldest step needs frames from before it.
    """

    def __init__(
        self, stack: Stack, frames: Array, references: Array, extras: Extras, base: int
    ) -> None:
        self.stack, self.frames, self.references, self.extras = stack, frames, references, extras
        self.base = base  # The id whose slot is 0.

    def split(self, flat: Array) -> Array:
        """Flattened leaves as [step, depth, frame]."""
        _, start, before, depth, after = self.stack
        stacks = flat[:, start : self.stack.stop].reshape(len(flat), before, depth, after)
        frames = stacks.swapaxes(1, 2)
        if before > 1:  # Each frame is strewn among the others, and slow to read more than once.
            frames = _copy(frames, np.empty(frames.shape, frames.dtype))
        return frames.reshape(len(flat), depth, before * after)

    def moves_on(self, stacks: Array, first: int, previous: Array, candidates: Array) -> Array:
        """Which `candidates`, of the steps from `first` on, are their predecessors plus a frame."""
        moves_on = candidates.copy()
        stored, new = candidates & (previous < first), candidates & (previous >= first)
        if stored.any():
            earlier = self._take(self._references_of(previous[stored])[:, 1:])
            moves_on[stored] = (stacks[stored, :-1] == earlier).all(axis=(1, 2))
        if new.any():
            moves_on[new] = (stacks[new, :-1] == stacks[previous[new] - first, 1:]).all(axis=(1, 2))
        return moves_on

    def write(
        self, stacks: Array, first: int, previous: Array, moves_on: Array, oldest_needed: int
    ) -> None:
        ids = np.arange(first, first + len(stacks))
        slots = self._slots(ids)
        self.frames[slots], self.references[slots, -1] = stacks[:, -1], ids
        for row in np.flatnonzero(~moves_on).tolist():
            for place, frame in enumerate(stacks[row, :-1]):
                repeats = np.array_equal(frame, stacks[row, -1])
                step = first + row
                self.references[slots[row], place] = (
                    step if repeats else -1 - self.extras.keep(frame, step, oldest_needed)
                )
        own, earlier = slots[moves_on], self._slots(previous[moves_on])
        # From the newest frame back, since a predecessor may be among these very steps.
        for place in reversed(range(self.stack.depth - 1)):
            self.references[own, place] = self.references[earlier, place + 1]

    def read_into(self, flat: Array, ids: Array) -> None:
        _, start, before, depth, after = self.stack
        stacks = flat[:, start : self.stack.stop].reshape(len(flat), before, depth, after)
        references = self._references_of(ids)
        for place in range(depth):
            frames = self._take(references[:, place])
            _copy(frames.reshape(len(flat), before, after), stacks[:, :, place])

    def _slots(self, ids: Array) -> Array:
        slots: Array = (ids - self.base) % len(self.frames)
        return slots

    def _references_of(self, ids: Array) -> Array:
        return self.references.take(self._slots(ids), axis=0)

    def _take(self, references: Array) -> Array:
        frames = self.frames.take(self._slots(references), axis=0)
        if (are_extras := references < 0).any():
            frames[are_extras] = self.extras.frames[-1 - references[are_extras]]
        return frames


def _copy(source: Array, target: Array) -> Array:
    """A colour at a time: NumPy takes five times as long when its inner loop is that short."""
    if source.shape[-1] > _MOST_COLOURS:
        target[...] = source
    else:
        for colour in range(source.shape[-1]):
            target[..., colour] = source[..., colour]
    return target
