"""Finds the complete episodes in a store."""

import numpy as np

from specbridge.convert.leaf import Array
from specbridge.convert.sources import FIRST, LAST
from specbridge.replay.store import Store
from specbridge.replay.windows import broken_links


def complete_episodes(store: Store) -> list[tuple[int, range]]:
    """Each episode's (id of its last action, ids of its frames), in the order they ended.

    An episode's frames end with the idle one that holds its last observation, which PPO needs
    to learn from the last action. So where a driver records those, an episode waits for its own.
    """
    markers = store.markers(store.oldest)
    step_type, next_step_type = markers[:2]
    broken = broken_links(markers)
    rows = np.arange(len(step_type))[:, None]
    is_first = step_type == FIRST
    opens = is_first.copy()
    opens[1:] |= broken | (next_step_type[:-1] == LAST)
    opened_at: Array = np.maximum.accumulate(np.where(opens, rows, 0), axis=0)
    records_idle_frames = bool((step_type == LAST).any())

    episodes = []
    width, first_id = store.num_envs, store.oldest * store.num_envs
    for row, env in np.argwhere(next_step_type == LAST).tolist():
        start, is_newest = int(opened_at[row, env]), row == len(broken)
        if is_first[start, env] and not (is_newest and records_idle_frames):
            end = row + 1 if is_newest or broken[row, env] else row + 2
            ids = range(first_id + start * width + env, first_id + end * width, width)
            episodes.append((first_id + row * width + env, ids))
    return episodes
