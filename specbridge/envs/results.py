"""Checks what an environment's `reset` and `step` return."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from specbridge._core.casting import element_refusal, extremes
from specbridge._core.codec import Codec
from specbridge._core.errors import Mismatch, SpecMismatchError, refusal
from specbridge._core.leaf import Array, Leaf, Shape, largest_float
from specbridge._core.nests import describe, is_dict
from specbridge._core.paths import REWARD, Field

STEP_REFUSED = "What the environment returned was refused."
_LARGEST_REWARD = largest_float(np.dtype(np.float32))
# Where libraries put an episode's last observation when they restart within the same step.
_FINAL_KEYS = ("final_obs", "final_observation", "final_info", "terminal_observation")


def is_info(info: Any) -> bool:
    """A dict, or a dict for each row, as `DictInfoToList` gives."""
    return is_dict(info) or (isinstance(info, list) and bool(info) and all(map(is_dict, info)))


def reset_mismatches(result: Any) -> Iterator[Mismatch]:
    """What is wrong with the form of what `reset` returned, if anything."""
    if not (isinstance(result, tuple) and len(result) == 2 and is_info(result[1])):
        fix = "return (observation, info) from reset(), with {} if there is no info"
        path = (Field("reset()"),)
        yield Mismatch(path, "return value", "(observation, info)", describe(result), fix)


def step_refusal(result: Any, flags: str = "terminated, truncated") -> SpecMismatchError:
    """The error for a `step` that returned too few or too many values."""
    expected = f"(observation, reward, {flags}, info)"
    fix, path = f"return {expected} from step()", (Field("step()"),)
    return refusal("return value", expected, describe(result), fix, path, STEP_REFUSED)


@functools.cache
def _reward_codec(shape: Shape) -> Codec:
    hint = "For vector rewards, give the outermost wrapper a reward_space."
    return Codec(Leaf(shape, np.dtype(np.float32)), REWARD, f"{STEP_REFUSED} {hint}")


def cast_reward(reward: Any, outer: Shape, shape: Shape = ()) -> Array:
    """A new float32 array of the reward. Refuses one that is not finite."""
    if isinstance(reward, float | int):
        if abs(reward) <= _LARGEST_REWARD and not outer and not shape:
            return np.array(reward, np.float32)
    elif type(reward) is np.ndarray and reward.dtype.kind == "f" and reward.shape == outer + shape:
        least, greatest = extremes(reward)
        if least >= -_LARGEST_REWARD and greatest <= _LARGEST_REWARD:
            return reward.astype(np.float32)
    (array,) = _reward_codec(shape).cast(reward, outer)
    if not all(map(math.isfinite, extremes(array))):
        fix = "return a finite reward"
        raise element_refusal("reward", "a finite number", array, np.isinf(array), fix, REWARD)
    return array.copy()


def same_step_restarts(info: Any) -> Iterator[Mismatch]:
    """For the `info` of a step on which an episode of a vector environment ended."""
    rows = [row for row in (info if isinstance(info, list) else [info]) if is_dict(row)]
    for key in (key for key in _FINAL_KEYS if any(key in row for row in rows)):
        found = f"a restart within the same step, as info[{key!r}] shows"
        fix = "restart on the next step, or build it with gymnasium.make_vec"
        yield Mismatch((Field("autoreset_mode"),), "autoreset", "NEXT_STEP", found, fix)
        return
