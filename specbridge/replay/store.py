"""A ring of steps, with one preallocated array for each leaf."""

import math
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from specbridge._core.arguments import FIRST
from specbridge._core.casting import at_index, first_index
from specbridge._core.errors import refusal
from specbridge._core.leaf import Array, Shape
from specbridge.replay.arena import Arena
from specbridge.replay.links import Facts, Links, ring_slots
from specbridge.replay.memory import allocate, require_space
from specbridge.replay.schema import Schema
from specbridge.replay.stack_layout import NO_STACKS, STACK_FIX, Stack
from specbridge.replay.stacks import Extras, StackedColumn

# For the links, the index of windows and the priorities.
_INDEX_BYTES_PER_STEP = 48
# From this many elements on, a sample is aligned, so that a graph takes it without a copy.
_LARGE_SIZE = 1 << 17


class Store:
    """The values of the steps that `links` holds. It has no lock of its own.

    `arrays` holds every ring by name. The step with id `base` has slot 0, so until a ring wraps
    its steps are at its front.
    """

    def __init__(
        self,
        schema: Schema,
        capacity: int,
        stacks: Sequence[Stack] = (),
        directory: pathlib.Path | None = None,
        arrays: dict[str, Array] | None = None,
    ) -> None:
        self.schema, self.capacity, self.directory = schema, capacity, directory
        self.stacks = list(stacks)
        # A stack's frames come from this many steps back at most.
        self._reach = max((stack.depth - 1 for stack in stacks), default=0) * schema.num_envs
        self.arena = Arena(self._ring_shapes(), directory) if arrays is None else None
        if self.arena is not None:
            require_space(capacity, self.arena.nbytes // capacity, _INDEX_BYTES_PER_STEP, directory)
        self.links, self.base = Links(capacity), 0
        self.arrays = self.arena.allocate() if self.arena is not None else arrays or {}
        self.columns = [self._column(stack) for stack in self.stacks]
        self._bind()

    def _ring_shapes(self) -> dict[str, tuple[Shape, Any]]:
        shapes: dict[str, tuple[Shape, Any]] = {}
        for position, leaf in enumerate(self.schema.codec.leaves):
            own = [stack for stack in self.stacks if stack.position == position]
            rest = (len(self._unstacked(position)),) if own else leaf.shape
            shapes[f"leaf{position}"] = (self.capacity, *rest), leaf.dtype
            for stack in own:
                size = self.capacity + self._reach
                shapes[f"{stack_name(stack)}/frames"] = (
                    (size, stack.before * stack.after),
                    leaf.dtype,
                )
                shapes[f"{stack_name(stack)}/references"] = (size, stack.depth), np.int64
        return shapes

    def _unstacked(self, position: int) -> Array:
        """The entries of a flattened leaf that belong to no stack."""
        is_free = np.ones(self.schema.codec.leaves[position].size, bool)
        for stack in self.stacks:
            is_free[stack.start : stack.stop] &= stack.position != position
        return np.flatnonzero(is_free)

    def _column(self, stack: Stack) -> StackedColumn:
        frames, references = (
            self.arrays[f"{stack_name(stack)}/{n}"] for n in ("frames", "references")
        )
        extras = Extras(np.empty((0, frames.shape[1]), frames.dtype), np.empty(0), self.directory)
        return StackedColumn(stack, frames, references, extras, self.base)

    def _bind(self) -> None:
        self._rings = [self.arrays[f"leaf{i}"] for i in range(len(self.schema.codec.leaves))]
        self._largest_size = max(math.prod(ring.shape[1:]) for ring in self._rings)
        self._rest = {stack.position: self._unstacked(stack.position) for stack in self.stacks}
        for column in self.columns:
            column.frames = self.arrays[f"{stack_name(column.stack)}/frames"]

    def append(self, arrays: Sequence[Array], back: Any, flags: Any) -> None:
        """Adds steps, or refuses having changed nothing.

        `back` and `flags`, as `Links` has them, are one number for all or an array.
        """
        links, count = self.links, len(arrays[0])
        codes = self.schema.codes(arrays, flags)
        stacked = self.check_stacks(arrays, back, codes) if self.columns else ()
        if self.arena is not None and self.arena.lent() is not None:
            self.arrays = self.arena.moved(self.arrays, self.filled)
            self._bind()
        links.make_room(count)
        slots = ring_slots(links.written - self.base, count, self.capacity)
        if self.columns:
            arrays = list(arrays)
            for position, entries in self._rest.items():
                arrays[position] = arrays[position].reshape(count, -1)[:, entries]
        for ring, array in zip(self._rings, arrays):  # noqa: B905 (a keyword slows each step)
            ring[slots] = array
        for column, stacks, previous, moves_on in stacked:
            column.write(stacks, links.written, previous, moves_on, links.oldest - self._reach)
        links.append(count, codes, back)

    def check_stacks(self, arrays: Sequence[Array], back: Any, codes: Any) -> list[Any]:
        """Refuses a step that follows its predecessor, with a stack that does not."""
        links, count = self.links, len(arrays[0])
        first, codes = links.written, np.broadcast_to(codes, count)
        previous = np.arange(first, first + count) - back
        is_near = (back > 0) & (back <= self.schema.num_envs) & (previous >= links.oldest)
        is_new = previous >= first
        earlier = np.where(
            is_new, codes[np.maximum(previous - first, 0)], links.codes[previous % self.capacity]
        )
        later = Facts(codes)
        must = (
            is_near & Facts(earlier).leads_to(later) & (later.step_type != FIRST) & ~later.is_void
        )
        checked = []
        for column in self.columns:
            stacks = column.split(arrays[column.stack.position].reshape(count, -1))
            moves_on = column.moves_on(stacks, first, previous, is_near)
            if (bad := must & ~moves_on).any():
                expected, found = "the previous observation, moved on by one frame", "other frames"
                path = self.schema.codec.layout.paths[column.stack.position]
                fix = STACK_FIX.format(depth=column.stack.depth)
                raise refusal(
                    "frame stack",
                    expected,
                    found + at_index(first_index(bad)),
                    fix,
                    path,
                    NO_STACKS,
                )
            checked.append((column, stacks, previous, moves_on))
        return checked

    def read(self, ids: Array) -> list[Array]:
        """New arrays of these steps, one for each leaf, with the shape of `ids` leading."""
        # `take` wraps by repeated subtraction, so whole laps of the ring are taken off first.
        laps = self.links.oldest - (self.links.oldest - self.base) % self.capacity
        slots = ids - laps if laps else ids
        if slots.size * self._largest_size < _LARGE_SIZE:
            arrays = [ring.take(slots, 0, None, "wrap") for ring in self._rings]
        else:
            outs = (allocate(slots.shape + ring.shape[1:], ring.dtype) for ring in self._rings)
            arrays = [
                r.take(slots, 0, out, "wrap") for r, out in zip(self._rings, outs, strict=True)
            ]
        for position in self._rest:
            arrays[position] = self.read_leaf(position, ids)
        return arrays

    def read_leaf(self, position: int, ids: Array) -> Array:
        values = self._rings[position].take((ids - self.base) % self.capacity, 0)
        if position not in self._rest:
            return values
        leaf = self.schema.codec.leaves[position]
        flat = allocate((ids.size, leaf.size), leaf.dtype)
        flat[:, self._rest[position]] = values.reshape(ids.size, values.shape[-1])
        for column in self.columns:
            if column.stack.position == position:
                column.read_into(flat, ids.ravel())
        return flat.reshape(ids.shape + leaf.shape)

    def filled(self, ring: Array) -> Array:
        """The front of a ring that has been written."""
        return ring[: self.links.written - self.base]

    def start_at(self, base: int) -> None:
        """Forgets every step, and gives the next one the id `base`."""
        self.links.oldest = self.links.written = self.base = base
        self.columns = [self._column(stack) for stack in self.stacks]


def stack_name(stack: Stack) -> str:
    return f"leaf{stack.position}/{stack.start}"
