"""Stores stacked observations one frame a step, and rebuilds the stacks exactly."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from specbridge.convert.casting import at_index, first_index
from specbridge.convert.leaf import Array, Leaf
from specbridge.convert.misfit import Misfit
from specbridge.convert.paths import Path

_FIX = (
    "make gymnasium.wrappers.FrameStackObservation(env, {depth}) the last wrapper "
    "that changes observations, or leave out frame_stack"
)


class StackedColumn:
    """One leaf's newest frames, and for each step a reference to each frame of its stack.

    A reference from 0 up is the id of the step that brought the frame. A negative one names an
    extra: a frame that no step brought, such as padding. Equal extras are kept once.
    """

    def __init__(self, leaf: Leaf, path: Path, depth: int, rows: int, num_envs: int) -> None:
        self._path, self._depth, self._num_envs = path, depth, num_envs
        # The oldest step still needs the frames of the `depth - 1` steps before it.
        self._rows = rows + depth - 1
        self._frames = np.zeros((self._rows * num_envs, *leaf.shape[1:]), leaf.dtype)
        self._references = np.zeros((self._rows * num_envs, depth), np.int64)
        self._extras: dict[int, Array] = {}
        self._extra_uses: dict[bytes, tuple[int, int]] = {}  # (reference, last row), oldest first.
        self._next_extra = -1
        self._newest: Array | None = None

    @staticmethod
    def bytes_per_step(leaf: Leaf, path: Path, depth: int) -> int:
        """The memory that a step takes. Refuses a leaf that cannot be a stack of `depth`."""
        if leaf.shape[:1] != (depth,):
            expected = f"a first axis of {depth} frames"
            raise Misfit(
                "frame stack", expected, f"shape {leaf.shape}", _FIX.format(depth=depth), path
            )
        return leaf.size // depth * leaf.dtype.itemsize + 8 * depth

    def check(self, stacks: Array, may_start: Array) -> Array:
        """Which stacks go on from the previous ones. Refuses one that must and does not."""
        if self._newest is None:
            return np.zeros(len(stacks), bool)
        goes_on: Array = (
            (stacks[:, :-1] == self._newest[:, 1:]).reshape(len(stacks), -1).all(axis=1)
        )
        if not (goes_on | may_start).all():
            expected = "the previous observation, moved on by one frame"
            found = "other frames" + at_index(first_index(~(goes_on | may_start)))
            raise Misfit("frame stack", expected, found, _FIX.format(depth=self._depth), self._path)
        return goes_on

    def write(self, row: int, stacks: Array, goes_on: Array) -> None:
        slots, previous = self._slots(row), self._slots(row - 1)
        self._frames[slots] = stacks[:, -1]
        references = self._references[slots]
        references[:, :-1] = self._references[previous, 1:]
        references[:, -1] = np.arange(row * self._num_envs, (row + 1) * self._num_envs)
        for env in (~goes_on).nonzero()[0]:
            newest = stacks[env, -1].tobytes()
            for place, frame in enumerate(stacks[env, :-1]):
                repeats = frame.tobytes() == newest
                references[env, place] = references[env, -1] if repeats else self._extra(frame, row)
        self._newest = stacks.copy()

    def read(self, ids: Array) -> Array:
        references = self._references.take(ids % len(self._frames), axis=0)
        stacks: Array = self._frames.take(references % len(self._frames), axis=0)
        if references.size and references.min() < 0:
            for reference in np.unique(references[references < 0]).tolist():
                stacks[references == reference] = self._extras[reference]
        return stacks

    def export(self, oldest: int, written: int) -> dict[str, Array]:
        """The arrays that hold rows `oldest` up to `written`, by name."""
        slots = self._needed_slots(oldest, written)
        extras = np.array(list(self._extras.values()), self._frames.dtype)
        return {
            "frames": self._frames.take(slots, axis=0),
            "references": self._references.take(slots, axis=0),
            "extras": extras.reshape(len(extras), *self._frames.shape[1:]),
            "extra_references": np.array(list(self._extras), np.int64),
        }

    def load(self, arrays: Mapping[str, Any], oldest: int, written: int) -> None:
        """Fills a new column with what `export` gave."""
        slots = self._needed_slots(oldest, written)
        self._frames[slots], self._references[slots] = arrays["frames"], arrays["references"]
        for reference, frame in zip(
            arrays["extra_references"].tolist(), arrays["extras"], strict=True
        ):
            self._extras[reference] = frame.copy()
            self._extra_uses[frame.tobytes()] = reference, written
        self._next_extra = min(self._extras, default=0) - 1
        if written > oldest:
            self._newest = self.read(
                np.arange((written - 1) * self._num_envs, written * self._num_envs)
            )

    def _slots(self, row: int) -> slice:
        start = row % self._rows * self._num_envs
        return slice(start, start + self._num_envs)

    def _needed_slots(self, oldest: int, written: int) -> Array:
        first = max(oldest - self._depth + 1, 0) if written > oldest else written
        return np.arange(first * self._num_envs, written * self._num_envs) % len(self._frames)

    def _extra(self, frame: Array, row: int) -> int:
        content = frame.tobytes()
        reference, _ = self._extra_uses.pop(content, (self._next_extra, row))
        self._extra_uses[content] = reference, row
        if reference == self._next_extra:
            self._next_extra -= 1
            self._extras[reference] = frame.copy()
            while (stalest := next(iter(self._extra_uses.items())))[1][1] < row - self._rows:
                del self._extras[self._extra_uses.pop(stalest[0])[0]]
        return reference
