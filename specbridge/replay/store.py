"""A ring of frames, with one preallocated array for each leaf.

A row holds one frame of each environment. Rows are numbered for ever, so the id of a frame,
`row * num_envs + env`, is never used again; its slot in the ring is `id % capacity`.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from specbridge.convert.leaf import Array
from specbridge.convert.sources import FIRST
from specbridge.replay.contract import Contract
from specbridge.replay.stacks import StackedColumn
from specbridge.runtime import LARGE_BYTES, aligned_empty

# For the index of windows and the priorities.
_BOOKKEEPING_BYTES_PER_FRAME = 32


class Store:
    """Holds rows `oldest` up to `written`. It has no lock of its own."""

    def __init__(self, contract: Contract, rows: int, frame_stack: int | None) -> None:
        self.contract, self.rows, self.frame_stack = contract, rows, frame_stack
        self.num_envs = num_envs = contract.num_envs
        self.capacity = rows * num_envs
        self.oldest = self.written = 0
        leaves, paths = contract.coder.leaves, contract.coder.layout.paths
        depth = frame_stack or 1
        stacked = contract.stackable_positions if frame_stack else []
        plain = [position for position in range(len(leaves)) if position not in stacked]
        _require_memory(
            self.capacity,
            sum(leaves[i].size * leaves[i].dtype.itemsize for i in plain)
            + sum(StackedColumn.bytes_per_step(leaves[i], paths[i], depth) for i in stacked),
        )
        self._stacked = {
            i: StackedColumn(leaves[i], paths[i], depth, rows, num_envs) for i in stacked
        }
        self._by_row = {
            i: aligned_empty((rows, num_envs, *leaves[i].shape), leaves[i].dtype) for i in plain
        }
        self._by_slot = [self._by_row[i].reshape(self.capacity, *leaves[i].shape) for i in plain]
        self._largest_frame_bytes = max(column[0].nbytes for column in self._by_slot)
        self._follows_gap = np.zeros((rows, 1), bool)
        self._markers = [*(self._by_row[i] for i in contract.marker_positions), self._follows_gap]

    @property
    def num_frames(self) -> int:
        return (self.written - self.oldest) * self.num_envs

    def write(self, arrays: Sequence[Array], follows_gap: bool) -> None:
        """Adds a row, or raises `Misfit` having changed nothing."""
        checked = self._check_stacks(arrays, follows_gap) if self._stacked else ()
        row = self.written
        # The old row is given up first and the new one counted last, so an interrupt tears none.
        if row - self.oldest == self.rows:
            self.oldest += 1
        place = row % self.rows
        for position, column in self._by_row.items():
            column[place] = arrays[position]
        self._follows_gap[place, 0] = follows_gap
        for stacked_column, stacks, goes_on in checked:
            stacked_column.write(row, stacks, goes_on)
        self.written = row + 1

    def read(self, ids: Array) -> list[Array]:
        """New arrays of these frames, one for each leaf, with the shape of `ids` leading."""
        return self._take(ids % self.capacity, ids)

    def read_windows(self, ids: Array, length: int) -> list[Array]:
        """`read` for the `length` frames from each of `ids` on, shaped [window, time, ...]."""
        # Less the laps before the oldest row, an id is at most one lap past its slot.
        skipped = self.oldest // self.rows * self.capacity
        slots = ids.repeat(length)
        slots += _window_offsets(len(ids), length, self.num_envs, skipped)
        slots.shape = len(ids), length
        return self._take(slots, slots + skipped if self._stacked else slots)

    def _take(self, slots: Array, ids: Array) -> list[Array]:
        if slots.size * self._largest_frame_bytes < LARGE_BYTES:
            arrays = [column.take(slots, 0, None, "wrap") for column in self._by_slot]
        else:
            arrays = [_take_for_tensor(column, slots) for column in self._by_slot]
        for position, column in self._stacked.items():
            arrays.insert(position, column.read(ids))
        return arrays

    def ids(self, first_row: int, end_row: int) -> Array:
        """The ids of these rows, with shape [environment, row]."""
        rows = np.arange(first_row, end_row)
        return rows * self.num_envs + np.arange(self.num_envs)[:, None]

    def markers(self, first_row: int) -> list[Array]:
        """Step type, next step type, discount and gap, from `first_row` on, by row."""
        start = first_row % self.rows
        end = start + self.written - first_row
        if end <= self.rows:
            return [column[start:end] for column in self._markers]
        return [np.concatenate(self._filled(column, first_row)) for column in self._markers]

    def clear(self) -> None:
        self.oldest = self.written

    def export(self) -> dict[str, list[Array]]:
        """The filled rows by name, each as pieces that join along their first axis."""
        pieces = {name: self._filled(column, self.oldest) for name, column in self._named().items()}
        for position, column in self._stacked.items():
            for name, array in column.export(self.oldest, self.written).items():
                pieces[f"leaf{position}/{name}"] = [array]
        return pieces

    def load(self, arrays: Mapping[str, Any], oldest: int, written: int) -> None:
        """Fills a new store with what `export` gave."""
        self.oldest, self.written = oldest, written
        for name, column in self._named().items():
            early, late = self._filled(column, oldest)
            early[:], late[:] = arrays[name][: len(early)], arrays[name][len(early) :]
        for position, stacked_column in self._stacked.items():
            prefix = f"leaf{position}/"
            own = {
                name.removeprefix(prefix): a
                for name, a in arrays.items()
                if name.startswith(prefix)
            }
            stacked_column.load(own, oldest, written)

    def _named(self) -> dict[str, Array]:
        return {"follows_gap": self._follows_gap} | {f"leaf{i}": c for i, c in self._by_row.items()}

    def _filled(self, column: Array, first_row: int) -> list[Array]:
        """Views of the rows from `first_row` on: up to the end of the ring, and after the wrap."""
        start = first_row % self.rows
        end = start + self.written - first_row
        return [column[start:end], column[: max(end - self.rows, 0)]]

    def _check_stacks(
        self, arrays: Sequence[Array], follows_gap: bool
    ) -> list[tuple[StackedColumn, Array, Array]]:
        step_type = arrays[self.contract.marker_positions[0]]
        promised = self._markers[1][(self.written - 1) % self.rows]
        may_start = (step_type == FIRST) | (step_type != promised)
        if follows_gap or self.written == self.oldest:
            may_start[:] = True
        return [
            (column, arrays[position], column.check(arrays[position], may_start))
            for position, column in self._stacked.items()
        ]


def _take_for_tensor(column: Array, slots: Array) -> Array:
    """A large result is aligned, so that it can become a tensor without another copy."""
    is_large = slots.size * column.strides[0] >= LARGE_BYTES
    out = aligned_empty(slots.shape + column.shape[1:], column.dtype) if is_large else None
    taken: Array = column.take(slots, 0, out, "wrap")
    return taken


@functools.lru_cache(maxsize=8)
def _window_offsets(count: int, length: int, stride: int, skipped: int) -> Array:
    """Laid out in full, because broadcasting along so short an axis is slow."""
    return np.tile(np.arange(length) * stride - skipped, count)


def _require_memory(capacity: int, bytes_per_frame: int) -> None:
    """NumPy reserves memory lazily, so too large a buffer would otherwise fail hours later."""
    bytes_per_frame += _BOOKKEEPING_BYTES_PER_FRAME
    needed, total = capacity * bytes_per_frame, psutil.virtual_memory().total
    if needed > total:
        raise ValueError(
            f"capacity={capacity:,} needs {needed / 1e9:,.1f} GB ({bytes_per_frame:,} bytes a "
            f"frame), but this machine has {total / 1e9:,.1f} GB of memory. Keep capacity well "
            f"below {total // bytes_per_frame:,}, or pass frame_stack if observations are stacks."
        )
