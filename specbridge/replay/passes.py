"""One pass over a store in order, as `TFUniformReplayBuffer` makes it."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from specbridge._core.errors import NotEnoughDataError
from specbridge._core.leaf import Array
from specbridge.encoding.agents import Idle
from specbridge.replay.links import Links, chain_roots, chains
from specbridge.replay.window_rule import WindowRule


def in_order(
    links: Links, rule: WindowRule, batch_size: int | None, length: int | None
) -> Iterator[Array]:
    """The ids of each element: by environment, and in a batch, one window of each of several."""
    ids = links.ids()
    if not len(ids):
        raise NotEnoughDataError("The buffer has 0 steps, and a pass needs 1. Collect first.")
    lanes = chains(ids, chain_roots(links.predecessors(ids) - links.oldest))
    # All is worked out at once, since steps that are added during the pass move the links.
    elements = [_elements(links, rule, lane, length, batch_size is None) for lane in lanes]
    if batch_size is None:
        return itertools.chain.from_iterable(elements)
    groups = (elements[start : start + batch_size] for start in range(0, len(elements), batch_size))
    return (
        np.stack([own for own in batch if own is not None])
        for group in groups
        for batch in itertools.zip_longest(*group)
    )


def _elements(
    links: Links, rule: WindowRule, lane: Array, length: int | None, takes_remainder: bool
) -> Iterable[Array]:
    """Sound windows that do not overlap; or without a length, the steps."""
    if length is None:
        return servable_steps(links, rule, lane).flat
    windows, free = [], 0
    for end in np.flatnonzero(rule.judge(links, lane, length)[1]).tolist():
        if end + 1 - length >= free:
            windows.append(lane[end + 1 - length : end + 1])
            free = end + 1
    rest = len(lane) - free
    is_short = takes_remainder and 0 < rest < length and length != rule.train_length
    # A remainder of one step is what is left of a sequence, and may be idle as its others may.
    if is_short and (
        len(servable_steps(links, rule, lane[-1:]))
        if rest == 1
        else rule.judge(links, int(lane[-1]), rest)[1]
    ):
        windows.append(lane[free:])
    return windows


def servable_steps(links: Links, rule: WindowRule, ids: Array) -> Array:
    """The steps that happened, less the idle ones if the agent would train on those."""
    steps = links.facts(ids)
    servable: Array = ids[~steps.is_void & (rule.is_live(steps) | (rule.idle is not Idle.NOWHERE))]
    return servable
