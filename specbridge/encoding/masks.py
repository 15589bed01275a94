"""Action masks. Whatever form one is given in, the agent gets an entry for each joint action."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from specbridge._core.casting import at_index, first_index, leaf_cast
from specbridge._core.errors import refusal
from specbridge._core.leaf import Array, Kind, Leaf, bounded
from specbridge._core.nests import describe, is_dict
from specbridge._core.parts import Compound, nested_shape
from specbridge._core.paths import Path
from specbridge._core.shapes import shape_of, squeezed
from specbridge.encoding.operations import ArrayOperations

# A mask that is no part of the observation is the last array, after the observation's own.
SEPARATE_MASK = -1


def split_mask(observation: Any) -> tuple[Any, Any]:
    """The `observation_and_action_constraint_splitter` of a masked adapter."""
    return observation["observation"], observation["action_mask"]


def mask_in_info(info: Any, key: Any) -> Any:
    """The mask under `key` in the info of one environment or of every row, or else None."""
    if isinstance(info, list):
        return tuple(row[key] for row in info) if all(key in row for row in info) else None
    # A vector environment says under "_key" which of its rows gave the key.
    return info.get(key) if is_dict(info) and np.all(info.get(f"_{key}", ())) else None


def mask_leaf(size: int) -> Leaf:
    return bounded((size,), np.int32, 0, 1, Kind.FLAG)


def joint_mask(parts: Any, counts: Sequence[int], operations: ArrayOperations) -> Any:
    """From the parts' masks, end to end: a joint action is legal if each of its parts is."""
    factors = (operations.take(parts, entries) for entries in _part_entries(tuple(counts)))
    return functools.reduce(operator.mul, factors)


@functools.lru_cache(maxsize=8)
def _part_entries(counts: tuple[int, ...]) -> Array:
    """For each part and each joint action, the position of that part's value in the masks."""
    starts = np.cumsum(counts) - counts
    entries: Array = np.indices(counts).reshape(len(counts), -1) + starts[:, None]
    return entries


def is_for_each_part(mask: Any, counts: Sequence[int], path: Path = ()) -> bool:
    """Whether a mask, or its leaves, is one for each part and not joint. Refuses any other."""
    total, joint = sum(counts), math.prod(counts)
    is_split = isinstance(mask, tuple) and all(shape_of(member) for member in mask)
    if is_split and [math.prod(shape_of(member) or ()) for member in mask] == list(counts):
        return len(counts) > 1
    shape = None if is_split or is_dict(mask) else squeezed(nested_shape(mask))
    if shape == (total,) == (joint,) and len(counts) > 1:
        fix = (
            f"give a mask for each part as a tuple of {len(counts)} arrays, "
            f"or a joint one as an array of shape {tuple(counts)}"
        )
        found = (
            f"{total} entries: either one for each value of each part, or one for each joint action"
        )
        raise refusal("ambiguous", "one reading", found, fix, path)
    if shape in (squeezed((joint,)), squeezed(tuple(counts))):
        return False
    if shape == (total,):
        return True
    expected = f"shape {(joint,)}" + f", or {total} entries for parts of {list(counts)}" * (
        len(counts) > 1
    )
    raise refusal(
        "shape", expected, describe(mask), "give the mask one entry for each action", path
    )


class SeparateMasks(Compound):
    """The separate mask of an action with several parts, whose form only its values show."""

    def __init__(self, counts: Sequence[int]) -> None:
        super().__init__(tuple(counts), mask_leaf(math.prod(counts)))

    def resembles(self, value: Any) -> bool:
        counts = self.space
        if isinstance(value, tuple) and list(map(nested_shape, value)) == [(n,) for n in counts]:
            return True
        shapes = [(sum(counts),), (math.prod(counts),), *[counts] * isinstance(value, np.ndarray)]
        return nested_shape(value) in shapes

    def encode(self, value: Any) -> Any:
        counts = self.space
        if isinstance(value, tuple | list) and list(map(nested_shape, value)) == [
            (n,) for n in counts
        ]:
            value = tuple(map(np.asarray, value))
        is_split = is_for_each_part(value, counts)
        flat = np.concatenate(value, axis=None) if isinstance(value, tuple) else np.ravel(value)
        mask = leaf_cast(mask_leaf(len(flat)))(flat)
        return joint_mask(mask, counts, ArrayOperations(())) if is_split else mask

    def decode(self, arrays: Any) -> Any:
        return arrays


def require_legal_action(mask: Array, is_last: Any, path: Path, context: str) -> None:
    """Refuses an all-zero mask before an episode's end: DQN would silently take action 0."""
    is_stuck = ~(mask.any(axis=-1) | is_last)
    if is_stuck.any():
        found = "an all-zero mask" + at_index(first_index(is_stuck))
        fix = "end the episode when no action is legal, or add an action that always is"
        raise refusal("empty mask", "a legal action", found, fix, path, context)
