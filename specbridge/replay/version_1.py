"""Reads a checkpoint of format version 1 as one of today's.

Version 1 kept rows of one step of each environment, oldest first, and judged neighbours by their
step types.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from specbridge._core.arguments import LAST, MID
from specbridge._core.leaf import Array
from specbridge.envs.journal import digest
from specbridge.replay.links import BREAK, step_codes
from specbridge.replay.stack_layout import Stack
from specbridge.replay.store import stack_name


def migrate(
    header: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    settings, paths = header["settings"], [leaf["path"] for leaf in header["leaves"]]
    num_envs, depth = settings["num_envs"], settings["frame_stack"]
    oldest, written = header["oldest"] * num_envs, header["written"] * num_envs
    fields = "step_type", "next_step_type", "discount"
    markers = [*(arrays[f"leaf{paths.index([field])}"] for field in fields), arrays["follows_gap"]]
    new = {
        "codes": step_codes(markers[0], markers[1], markers[2], BREAK * markers[3]).ravel(),
        "back": np.where(np.arange(written - oldest) < num_envs, 0, num_envs),
    }
    stacks = []
    for position, leaf in enumerate(header["leaves"]):
        name = f"leaf{position}"
        if name in arrays:
            new[name] = arrays[name].reshape(written - oldest, *leaf["shape"])
            continue
        stacks.append(Stack(position, 0, 1, depth, math.prod(leaf["shape"][1:])))
        new[name] = np.empty((written - oldest, 0), leaf["dtype"])
        for key, array in _stack_arrays(name, arrays, stacks[-1].after).items():
            new[f"{stack_name(stacks[-1])}/{key}"] = array
    if "weights" in arrays:
        length = settings["num_steps"]
        starts = np.zeros(0, np.int64)
        if len(markers[0]) >= length:
            starts = np.flatnonzero(
                sound_starts(markers, length, length == settings["train_sequence_length"])
            )
        new |= {"window_starts": oldest + starts, "weights": arrays["weights"]}
    awaited = header["awaited"]
    return header | {
        "capacity": max(written - oldest, 1),
        "num_envs": num_envs,
        "alpha": settings.get("alpha"),
        "highest_weight": arrays["highest_weight"].item() if "weights" in arrays else None,
        "stacks": stacks,
        "base": oldest,
        "frames_base": max(oldest - ((depth or 1) - 1) * num_envs, 0),
        "oldest": oldest,
        "written": written,
        "tails": None,
        "awaited": awaited and digest([np.frombuffer(bytes.fromhex(awaited), np.uint8)]),
    }, new


def _stack_arrays(name: str, arrays: dict[str, Array], frame_size: int) -> dict[str, Array]:
    """Extras were named by negative numbers in any order, and now by their place."""
    references, numbers = arrays[f"{name}/references"].copy(), arrays[f"{name}/extra_references"]
    order, are_extras = np.argsort(numbers), references < 0
    if len(numbers):
        # Steps from before the oldest may name extras that are gone; they are never read.
        places = np.searchsorted(numbers[order], references[are_extras])
        references[are_extras] = -1 - order.take(places, mode="clip")
    return {
        "frames": arrays[f"{name}/frames"].reshape(-1, frame_size),
        "references": references,
        "extras": arrays[f"{name}/extras"].reshape(-1, frame_size),
        "extra_uses": np.zeros(len(numbers), np.int64),
    }


def sound_starts(markers: Sequence[Array], length: int, is_transition: bool) -> Array:
    """Version 1's window rule, which tells the windows that its priorities belong to."""
    step_type, next_step_type, discount, follows_gap = markers
    count = len(step_type) - length + 1
    is_live = step_type <= np.minimum(next_step_type, MID)
    sound: Array = is_live[:count] | (not is_transition)
    terminated = (next_step_type == LAST) & (discount == 0)
    blocked = (step_type[1:] != next_step_type[:-1]) | follows_gap[1:]
    blocked &= ~(terminated[:-1] & (step_type[1:] != MID))
    if is_transition:
        blocked[1:] |= ~(is_live[1:-1] | terminated[:-2])
    if length > 1:
        blocks_so_far = blocked.cumsum(axis=0)
        sound &= blocks_so_far[length - 2 :] == (blocks_so_far - blocked)[:count]
    return sound
