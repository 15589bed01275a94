"""Checks a whole log against a store, before any of it is added."""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tqdm

from specbridge._core.leaf import Array
from specbridge.replay.links import LOGGED
from specbridge.replay.store import Store

# Beyond this size, a log that can be read twice is not kept in memory between the readings.
_MOST_KEPT_BYTES = 1 << 24


class Log(NamedTuple):
    """`read()` gives stretches of steps, as arrays for the leaves, and how much each has read."""

    read: Callable[[], Iterator[tuple[list[Array], int]]]
    total: int | None
    unit: str
    can_be_read_twice: bool


def checked(log: Log, store: Store) -> Iterator[list[Array]]:
    """Reads the whole log and refuses a bad one. The result gives its stretches."""
    kept: collections.deque[list[Array]] | None = collections.deque()
    steps = size = 0
    for arrays in _with_progress(log, "checking"):
        if store.columns:
            back = np.minimum(np.arange(len(arrays[0])), 1)
            store.check_stacks(arrays, back, store.schema.codes(arrays, LOGGED))
        steps, size = steps + len(arrays[0]), size + sum(array.nbytes for array in arrays)
        if steps > store.capacity or (size > _MOST_KEPT_BYTES and log.can_be_read_twice):
            kept = None
        if kept is not None:
            kept.append(arrays)
    if steps > store.capacity:
        raise ValueError(
            f"The log takes {steps:,} steps, with one for each last observation, and the buffer "
            f"holds {store.capacity:,}. Nothing was added. Pass "
            f"capacity={steps + -steps % store.schema.num_envs} or more."
        )
    if kept is None:
        return _with_progress(log, "adding")
    return (kept.popleft() for _ in range(len(kept)))


def _with_progress(log: Log, label: str) -> Iterator[list[Array]]:
    # disable=None shows the bar on a terminal alone.
    with tqdm.tqdm(
        desc=label, total=log.total, unit=log.unit, disable=None, delay=1, leave=False
    ) as bar:
        for arrays, count in log.read():
            yield arrays
            bar.update(count)
