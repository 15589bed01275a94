"""Which windows of linked steps an agent may be served."""

import dataclasses
import functools
from typing import Any

import numpy as np

from specbridge._core.arguments import FIRST, LAST, MID
from specbridge._core.leaf import Array
from specbridge.encoding.agents import Idle
from specbridge.replay.links import Facts, Links


@dataclasses.dataclass(frozen=True)
class WindowRule:
    """`train_length` is that of the windows which the agent reads as one transition, if any."""

    train_length: int | None
    idle: Idle

    def is_live(self, steps: Facts) -> Array:
        """Whether each step is an action and its result, and not a restart."""
        # A bandit environment goes from LAST to LAST.
        may_act = (steps.step_type != LAST) | (self.idle is Idle.NOWHERE)
        is_live: Array = may_act & (steps.next_step_type != FIRST)
        return is_live

    def judge(self, links: Links, ends: Any, length: int) -> tuple[Any, Any]:
        """For the windows that end at `ends`, where each starts and whether it may be served.

        `ends` is an array of ids, or one id, for which Python's own numbers are faster.
        """
        arrays: Any = (links.codes, links.back, *_tables(self, length))
        codes, back, single, last_link, inner_link = (
            [a.data for a in arrays] if type(ends) is int else arrays
        )
        ids, link, slots = ends, last_link, ends % links.capacity
        later = codes[slots]
        is_sound: Any = True
        for _ in range(length - 1):
            distance = back[slots]
            ids = ids - distance
            slots = ids % links.capacity
            earlier = codes[slots]
            is_sound &= (distance > 0) & link[earlier, later]
            later, link = earlier, inner_link
        return ids, is_sound & (ids >= links.oldest) & single[later]


@functools.lru_cache(maxsize=32)
def _tables(rule: WindowRule, length: int) -> tuple[Array, Array, Array]:
    """By code: the steps that may start a window, its last link, and any link before that."""
    codes = np.arange(256)
    step, earlier, later = Facts(codes), Facts(codes[:, None]), Facts(codes[None, :])
    is_transition = length == rule.train_length
    # Once a termination has ended the return, it does not matter which episode comes next.
    link = earlier.leads_to(later) | (
        earlier.terminates & ~earlier.is_void & (later.step_type != MID)
    )
    takes_idle = rule.idle is Idle.ANYWHERE and not is_transition and length > 1
    may_start = ~step.is_void & (rule.is_live(step) | takes_idle)
    if is_transition:
        # Of the last step, only the observation is read. One idle step further would add the next
        # episode's rewards to a truncated return.
        return may_start, link, link & (rule.is_live(later) | earlier.terminates)
    link = link & ~later.is_void
    inner_link = link & (rule.is_live(later) | takes_idle)
    return may_start, inner_link if rule.idle is Idle.NOWHERE else link, inner_link
