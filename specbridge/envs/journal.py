"""What each recent step of an environment started from and led to.

A `Trajectory` does not hold the observation that its action led to, so a buffer cannot tell from
two of them whether they were neighbours. It looks them up here.
"""

import functools
import operator
import time
import uuid
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from specbridge._core.leaf import Array

_KEPT_STEPS = 16_384
_COPIED_BYTES = 4096  # Below this, a copy costs less than a view.
_hash, _to_bytes = xxhash.xxh3_64_intdigest, operator.methodcaller("tobytes")


def digest(arrays: Sequence[Array]) -> int:
    """The same 64-bit number for the same bytes, in any process."""
    if len(arrays) > 1:
        if arrays[0].nbytes < _COPIED_BYTES and arrays[-1].nbytes < _COPIED_BYTES:
            return _hash(b"".join(map(_to_bytes, arrays)))
        state = xxhash.xxh3_64()
        for array in arrays:
            state.update(np.ascontiguousarray(array).data)
        return state.intdigest()
    array = arrays[0]
    return _hash(
        array.tobytes() if array.nbytes < _COPIED_BYTES else np.ascontiguousarray(array).data
    )


class Move(NamedTuple):
    """One step or reset, as digests. A reset has no action and no outcome."""

    before: int | None
    after: int
    action: int | None
    outcome: int | None  # Of the reward and the discount.
    is_sound: bool  # False if the environment may not have been at `before`.


class Journal:
    """The moves of one environment, numbered from 1."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.count = 0
        self.moves: dict[int, Move] = {}
        self.latest_from: dict[int | None, int] = {}  # The number of the last move from there.
        self.last_reset = 0
        self.moved_at = 0.0
        # What the last move gave; None once something else has touched the environment.
        self.time_step: Any = None
        self._after: int | None = None
        _register(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"name": uuid.uuid4().hex}  # A copy goes its own way.
        _register(self)

    def record(self, after: int, action: int | None, outcome: int | None, is_sound: bool) -> None:
        number = self.count + 1
        self.moves[number] = tuple.__new__(Move, (self._after, after, action, outcome, is_sound))
        self.latest_from[self._after] = number
        if action is None:
            self.last_reset = number
        self._after, self.count, self.moved_at = after, number, time.monotonic()
        dropped = self.moves.pop(number - _KEPT_STEPS, None)
        if dropped and self.latest_from.get(dropped.before) == number - _KEPT_STEPS:
            del self.latest_from[dropped.before]

    @property
    def has_distinct_observations(self) -> bool:
        """Whether an observation is enough to tell which move started from it."""
        return len(self.latest_from) > 0.9 * len(self.moves)


# Every journal in use, so that a buffer also knows the steps of an adapter that it was not given.
_journals: dict[str, weakref.ref[Journal]] = {}
_by_environment: weakref.WeakValueDictionary[int, Journal] = weakref.WeakValueDictionary()


def _register(journal: Journal) -> None:
    _journals[journal.name] = weakref.ref(journal, functools.partial(_journals.pop, journal.name))


def all_journals() -> list[Journal]:
    """From a copy of the registry, which another thread may be adding to."""
    return [journal for reference in list(_journals.values()) if (journal := reference())]


def journal_of(env: Any) -> Journal:
    """The journal that all adapters of one environment share."""
    return _by_environment.setdefault(id(env), Journal())
