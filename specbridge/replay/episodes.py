"""Finds the whole episodes in a store, and remembers which have been taken."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from specbridge._core.arguments import FIRST, LAST, MID
from specbridge._core.errors import NotEnoughDataError
from specbridge._core.leaf import Array
from specbridge.replay.links import Links, chain_roots, chains
from specbridge.replay.schema import Schema


class Episode(NamedTuple):
    last_action: int  # The id of the step that ended it.
    ids: Array
    lacks_idle_step: bool  # Its environment has added nothing since.


class Episodes:
    """An episode ends with the idle step that holds its last observation, which PPO needs."""

    def __init__(self, last_taken: int = -1) -> None:
        self.last_taken = last_taken
        self._oldest_untaken = 0
        self._has_withheld = False
        self._clears_that_lost_one = 0

    def find(self, links: Links, new_only: bool) -> list[Episode]:
        """The episodes whose every step is here, in the order that they ended."""
        ids = links.ids()
        steps, earlier = links.facts(ids), links.predecessors(ids)
        before = links.facts(earlier)
        goes_on = before.leads_to(steps) & (steps.step_type != FIRST) & (before.step_type != LAST)
        roots = chain_roots(np.where(goes_on, earlier, ids) - links.oldest)
        has_successor = np.zeros(len(ids), bool)
        has_successor[earlier[earlier != ids] - links.oldest] = True
        ends = np.flatnonzero(steps.ends & ~steps.is_void & (steps.step_type != LAST))
        ends = ends[ids[ends] > self.last_taken] if new_only else ends
        is_whole = steps.step_type[roots[ends]] == FIRST
        if new_only:
            cut = ids[roots[ends[~is_whole]]]
            self._require_room(links, cut, is_whole.any())
            under_way = ids[roots[~has_successor & (steps.next_step_type == MID)]]
            if not _were_overwritten(links, under_way):
                self._oldest_untaken = int(under_way.min(initial=links.written))
        ends = ends[is_whole]
        wanted = np.isin(roots, roots[ends])
        by_root = {own[0] - links.oldest: own for own in chains(ids[wanted], roots[wanted])}
        return [Episode(int(ids[end]), by_root[roots[end]], not has_successor[end]) for end in ends]

    def _require_room(self, links: Links, cut: Array, found_some: bool) -> None:
        """Refuses to lose long episodes in silence. A first call may come after a warm-up."""
        if _were_overwritten(links, cut) and (self.last_taken >= 0 or not found_some):
            needed = links.written - self._oldest_untaken
            raise NotEnoughDataError(
                "Episodes were overwritten before they could be taken: "
                f"capacity={links.capacity:,} counts the steps of all environments, and these "
                f"needed {needed:,}. Pass a capacity well above that, such as {2 * needed:,}."
            )

    def note_pass(self, gave_one: bool, withheld_one: bool) -> None:
        """Refuses to go on with a loop of collecting and clearing that loses every episode."""
        self._has_withheld = withheld_one
        if gave_one:
            self._clears_that_lost_one = 0
        elif withheld_one and self._clears_that_lost_one > 1:
            raise NotEnoughDataError(
                "Each episode ends on the last step that is collected, and clear() drops it before "
                "the idle step with its last observation comes. Use episodes(new_only=True) and "
                "leave out clear(), or collect with DynamicEpisodeDriver."
            )

    def note_clear(self, written: int) -> None:
        self._clears_that_lost_one += self._has_withheld
        self._has_withheld, self._oldest_untaken = False, written


def with_idle_step(
    schema: Schema, arrays: Sequence[Array], observation: Sequence[Array]
) -> list[Array]:
    """An episode with one more step, which holds its last observation.

    That step repeats the action and the `policy_info` before it, which no loss reads.
    """
    arrays = [np.concatenate([array, array[-1:]]) for array in arrays]
    for field, value in (
        ("step_type", LAST),
        ("next_step_type", FIRST),
        ("reward", 0),
        ("discount", 1),
    ):
        for position in schema.positions(field):
            arrays[position][-1] = value
    for position, array in zip(schema.positions("observation"), observation, strict=True):
        arrays[position][-1] = array
    return arrays


def _were_overwritten(links: Links, roots: Array) -> bool:
    """Whether any of these steps, in mid-episode, has lost its predecessor to newer steps."""
    steps, back = links.facts(roots), links.back[roots % links.capacity]
    is_cut = (steps.step_type == MID) & ~steps.is_break & (back > 0) & (roots - back < links.oldest)
    is_cut &= len(links) == links.capacity  # Or `clear` dropped it, as it was asked to.
    return bool(is_cut.any())
