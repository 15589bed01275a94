"""Which stored step comes before which, and the few facts about each that windows depend on.

Steps are numbered for ever, so the id of a step is never used again.
"""

from typing import Any

import numpy as np

from specbridge._core.arguments import LAST
from specbridge._core.leaf import Array

# A step's code is its step type, plus these.
NEXT_TYPE = 4  # Times its next step type.
ZERO_DISCOUNT = 16
BREAK = 32  # It is not what its predecessor led to.
VOID = 64  # Its action was not taken from its observation.
LOGGED = 128  # It was not added as part of a row of all the environments.


def step_codes(step_type: Any, next_step_type: Any, discount: Any, flags: Any) -> Any:
    """For numbers or for arrays."""
    return step_type + NEXT_TYPE * next_step_type + ZERO_DISCOUNT * (discount == 0) + flags


class Facts:
    """An array of codes, read back."""

    def __init__(self, codes: Array) -> None:
        self._codes, self.step_type, self.next_step_type = codes, codes & 3, codes // NEXT_TYPE & 3

    @property
    def ends(self) -> Array:
        return np.equal(self.next_step_type, LAST)

    @property
    def terminates(self) -> Array:
        return np.logical_and(self.ends, self._codes & ZERO_DISCOUNT)

    @property
    def is_break(self) -> Array:
        return self._codes & BREAK > 0

    @property
    def is_void(self) -> Array:
        return self._codes & VOID > 0

    @property
    def is_logged(self) -> Array:
        return self._codes & LOGGED > 0

    def leads_to(self, later: "Facts") -> Array:
        """Whether `later`, which is linked to these, really came next."""
        leads: Array = ~self.is_void & ~later.is_break & (later.step_type == self.next_step_type)
        return leads


class Links:
    """The code of each step from `oldest` up to `written`, and how far `back` its predecessor is.

    A distance of 0 means none. No two steps have the same predecessor.
    """

    def __init__(self, capacity: int, oldest: int = 0) -> None:
        self.capacity = capacity
        self.oldest = self.written = oldest
        self.codes, self.back = np.zeros(capacity, np.uint8), np.zeros(capacity, np.int64)

    def __len__(self) -> int:
        return self.written - self.oldest

    def ids(self) -> Array:
        return np.arange(self.oldest, self.written)

    def facts(self, ids: Array) -> Facts:
        return Facts(self.codes.take(ids % self.capacity))

    def predecessors(self, ids: Array) -> Array:
        """The predecessor of each step; or the step itself if it has none, or that is gone."""
        earlier = ids - self.back.take(ids % self.capacity)
        return np.where(earlier < self.oldest, ids, earlier)

    def make_room(self, count: int) -> None:
        """Old steps are given up first and new ones counted last, so an interrupt tears none."""
        if (needed := self.written + count - self.capacity) > self.oldest:
            self.oldest = needed

    def append(self, count: int, codes: Any, back: Any) -> None:
        """Adds steps that `make_room` has made room for."""
        slot = self.written % self.capacity
        slots = slot if type(codes) is int else ring_slots(slot, count, self.capacity)
        self.codes[slots], self.back[slots] = codes, back
        self.written += count


def ring_slots(first: int, count: int, size: int) -> slice | Array:
    """The slots of `count` consecutive positions in a ring: a slice, unless they wrap."""
    start = first % size
    return (
        slice(start, start + count)
        if start + count <= size
        else np.arange(start, start + count) % size
    )


def chain_roots(parents: Array) -> Array:
    """The first position of each one's chain, given its parent's position, or its own for none."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents


def chains(ids: Array, roots: Array) -> list[Array]:
    """The ids of each chain, in the order that the chains began."""
    order = np.argsort(roots, kind="stable")
    return np.split(ids[order], np.flatnonzero(np.diff(roots[order])) + 1) if len(ids) else []
