"""Tells neighbours apart under a wrapper whose steps are not the adapter's, by counting moves."""

import math
from typing import NamedTuple

from specbridge.envs.wrappers import Found


class Verdict(NamedTuple):
    is_usual: bool  # The adapter has moved no further than one step of the wrapper takes it.
    follows: int | None  # The number of the move that it follows; None after a reset.


class MoveCounter:
    """Counts an adapter's moves from one stored step to the next."""

    def __init__(self, found: Found) -> None:
        self._journal = found.adapter.journal
        self._clock = self._journal.count
        # How many moves a step takes, and an idle step. Of a user's own wrapper, which may skip
        # frames, that is learnt from two steps in a row.
        self._usual = [math.prod(vars(wrapper).get("_times", 1) for wrapper in found.wrappers), 1]
        self._learns = any(not type(w).__module__.startswith("tf_agents.") for w in found.wrappers)
        self._previous: list[int | None] = [None, None]

    @staticmethod
    def is_needed(found: Found) -> bool:
        return bool(found.unknown_wrapper) or any("_times" in vars(w) for w in found.wrappers)

    def count(self, is_idle: bool, is_first: bool) -> Verdict | None:
        """The verdict on a step that is being stored; None if the adapter has not moved."""
        journal, clock = self._journal, self._clock
        was_reset = journal.last_reset > clock and not is_idle
        moved = journal.count - (journal.last_reset if was_reset else clock)
        self._clock = journal.count
        previous = self._previous[is_idle]
        self._previous[is_idle] = moved
        if journal.count == clock:
            return None
        if self._learns and previous is not None:
            self._usual[is_idle] = max(self._usual[is_idle], min(previous, moved))
        is_usual = 0 < moved <= self._usual[is_idle] or (
            self._learns and previous is None and not is_idle
        )
        return Verdict(is_usual and (is_first or not was_reset), None if was_reset else clock)
