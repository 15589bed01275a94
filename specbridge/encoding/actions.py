"""Each action's way back to the environment: how it is chosen, and how it is applied."""

import dataclasses
import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tree

from specbridge._core.casting import at_index, first_index
from specbridge._core.codec import Codec
from specbridge._core.errors import Mismatch, UnsupportedSpaceError, refusal, refuse_any
from specbridge._core.leaf import Array, Kind, Leaf, bounded, category, joined_leaf
from specbridge._core.nests import Layout, Nest, leaves_with_paths, map_leaves
from specbridge._core.paths import ACTION
from specbridge.encoding.agents import MAX_CATEGORIES, NOT_ADAPTED, Family
from specbridge.encoding.observations import widened
from specbridge.encoding.operations import ArrayOperations, Transform

ACTION_REFUSED = "The action was refused."


class Grouping(str, enum.Enum):
    """How the agent sees the elements of the environment's action."""

    LEAVES = "leaves"  # As the environment has them.
    JOINT = "joint"  # As the digits of one number.
    SCALARS = "scalars"  # Each discrete element on its own, and each float leaf as a vector.
    VECTOR = "vector"  # As one vector, less the elements that have only one value.


@dataclasses.dataclass(frozen=True)
class ActionMap:
    """From the leaves that the agent acts in, `shown`, to the environment's `own`.

    Between the two stands a `plain` leaf for each of `own`, with discrete values counted from 0
    and floats in float32. `shown` regroups their elements.
    """

    own: Layout
    plain: tuple[Leaf, ...]
    grouping: Grouping
    shown: Layout

    @functools.cached_property
    def codec(self) -> Codec:
        return Codec(self.shown.nest, ACTION, ACTION_REFUSED)

    @functools.cached_property
    def counts(self) -> list[int]:
        """How many values each element of a discrete action has."""
        return [count for leaf in self.plain for count in leaf.category_counts()]

    @property
    def changes_values(self) -> bool:
        is_shifted = any(
            _start(*pair).any() for pair in zip(self.own.leaves, self.plain, strict=True)
        )
        sizes = [[leaf.size for leaf in layout.leaves] for layout in (self.own, self.shown)]
        return is_shifted or sizes[0] != sizes[1]

    def decoder(self, operations: ArrayOperations) -> Transform:
        """The function from the arrays of `shown` to new arrays that are members of `own`."""
        pairs = zip(self.own.leaves, self.plain, strict=True)
        steps = [_leaf_decoder(own, plain, operations) for own, plain in pairs]
        regroup = self._regrouper(operations)
        if regroup is None and len(steps) == 1:
            return lambda arrays: [steps[0](arrays[0])]
        regroup = regroup or list
        return lambda arrays: [step(a) for step, a in zip(steps, regroup(arrays))]  # noqa: B905

    def encode(self, arrays: Sequence[Array]) -> list[Array]:
        """Batches of `own` as batches of `shown`."""
        outer, flat = (len(arrays[0]),), []
        for own, plain, array in zip(self.own.leaves, self.plain, arrays, strict=True):
            start = _start(own, plain)
            flat.append(array.astype(np.int64) - start if start.any() else array)
        flat = Codec(self.own.pack(self.plain), ACTION).cast(self.own.pack(flat), outer)
        if self.grouping is not Grouping.LEAVES:
            flat = [a.reshape(*outer, x.size) for a, x in zip(flat, self.plain, strict=True)]
        if self.grouping is Grouping.JOINT:
            flat = [np.concatenate(flat, 1, dtype=np.int64) @ _strides(self.counts)]
        elif self.grouping is Grouping.VECTOR:
            flat = [np.concatenate(flat, 1)[:, _is_free(self.plain)]]
        elif self.grouping is Grouping.SCALARS:
            flat = tree.flatten([a if a.dtype.kind == "f" else list(a.T) for a in flat])
        return self.codec.cast(self.shown.pack(flat), outer)

    def _regrouper(self, operations: ArrayOperations) -> Transform | None:
        """The function from the arrays of `shown` to those of `plain`, if they differ."""
        reshape, leaves = operations.reshape, self.plain
        if [leaf.shape for leaf in self.shown.leaves] == [leaf.shape for leaf in leaves]:
            return None
        ends = list(itertools.accumulate(leaf.size for leaf in leaves))

        def split(elements: Any) -> list[Any]:
            pairs = zip(leaves, ends, strict=True)
            return [reshape(elements[..., end - x.size : end], x.shape) for x, end in pairs]

        def stack_scalars(arrays: Sequence[Any]) -> Iterator[Any]:
            remaining = iter(arrays)
            for leaf in leaves:
                if leaf.dtype.kind == "f":
                    yield reshape(next(remaining), leaf.shape)
                else:
                    scalars = [reshape(next(remaining), (1,)) for _ in range(leaf.size)]
                    yield reshape(operations.join(scalars, np.int64), leaf.shape)

        if self.grouping is Grouping.JOINT:
            # In int32, which TensorFlow Lite can divide.
            strides, counts = np.int32(_strides(self.counts)), np.array(self.counts, np.int32)
            return lambda arrays: split(
                operations.cast(reshape(arrays[0], (1,)), np.int32) // strides % counts
            )
        if self.grouping is Grouping.VECTOR:
            # An element with one value may take any entry, since it is then clipped to that value.
            entries = np.maximum(_is_free(leaves).cumsum() - 1, 0)
            return lambda arrays: split(operations.take(arrays[0], entries))
        return stack_scalars


def _strides(counts: Sequence[int]) -> Array:
    strides: Array = math.prod(counts) // np.cumprod(counts)
    return strides


def _is_free(leaves: Iterable[Leaf]) -> Array:
    """SAC's entropy is infinite for an element that has one value, so the agent gets none."""
    low, high = joined_leaf(leaves).full_bounds()
    is_free: Array = (low < high) | (low == high).all()
    return is_free


def _start(own: Leaf, plain: Leaf) -> Array:
    """What is added to a plain value to give the environment's."""
    if own.dtype.kind not in "iub":
        return np.zeros((), np.int64)
    return np.asarray(own.bounds()[0].astype(np.int64) - plain.bounds()[0].astype(np.int64))


def _leaf_decoder(own: Leaf, plain: Leaf, operations: ArrayOperations) -> Callable[[Any], Any]:
    cast, dtype, start = operations.cast, own.dtype, _start(own, plain)
    if dtype.kind == "f":
        # Clip in the wider dtype: float32(0.1) lies outside a float64 bound of 0.1.
        wide = np.promote_types(dtype, np.float32)
        low, high = (bound.astype(wide) for bound in own.bounds())
        return lambda array: cast(operations.clip(cast(array, wide), low, high), dtype)
    if start.any():
        return lambda array: cast(cast(array, np.int64) + start, dtype)
    return operations.caster(dtype)


def map_actions(own: Layout, family: Family | None, is_masked: bool) -> ActionMap:
    """How the agents of `family` are to see these actions. Refuses a pair that cannot work."""
    refuse_any(unbounded_actions(own.nest), "Agents give NaN for actions without bounds.")
    for path in own.paths:
        if path[-1:] == ("edge_links",):
            reason = "an agent cannot keep a Graph's links within its nodes; act in a Box or Dict."
            raise UnsupportedSpaceError(ACTION + path[:-1], reason)
    plain = tuple(_plain(leaf, leaf.is_discrete or family is not None) for leaf in own.leaves)
    grouping, shown = Grouping.LEAVES, own.pack(plain)
    are_floats = all(leaf.dtype.kind == "f" for leaf in plain)
    are_integers = all(leaf.dtype.kind != "f" for leaf in plain)
    # PPO's stock actor applies one mask to all its outputs, so with a mask it can have only one.
    is_joint = family is Family.POLICY_GRADIENT and is_masked and are_integers
    is_joint |= family in (Family.Q_LEARNING, Family.BANDIT) or (
        family is Family.CLONING and not are_floats
    )
    if family and is_joint:
        _require_kind(own, family, floats=False)
        counts = [count for leaf in plain for count in leaf.category_counts()]
        # In logarithms, since the product of a large space has too many digits to print.
        digits = sum(map(math.log10, counts))
        total = math.prod(counts) if digits < 18 else math.inf
        found = f"{total:,}" if digits < 18 else f"about 10^{digits:.0f}"
        _require_few(total, found, f"use {Family.POLICY_GRADIENT.value}, or fewer actions")
        grouping, shown = Grouping.JOINT, category(int(total))
        if family is Family.BANDIT:  # Their policies give int32, whatever the spec says.
            shown = shown.with_dtype(np.int32)
    elif family is Family.POLICY_GRADIENT:
        total = sum(sum(leaf.category_counts()) for leaf in plain if leaf.dtype.kind != "f")
        _require_few(total, f"{total:,}", "declare a float Box and round it, or use fewer actions")
        grouping, shown = Grouping.SCALARS, map_leaves(_as_scalars, shown)
    elif family is not None:
        _require_kind(own, family, floats=True)
        low, high = (bound[_is_free(plain)] for bound in joined_leaf(plain).full_bounds())
        grouping, shown = Grouping.VECTOR, bounded(low.shape, np.float32, low, high)
    return ActionMap(own, plain, grouping, Layout(shown))


def _plain(leaf: Leaf, starts_at_zero: bool) -> Leaf:
    if leaf.dtype.kind == "f":
        return leaf.with_dtype(np.float32)
    leaf = widened(leaf)
    low, high = leaf.bounds()
    if starts_at_zero:
        low, high = np.zeros_like(low), high - low
    # An integer cannot be clipped as a float is, so one out of range is refused, even in a Box.
    return bounded(leaf.shape, leaf.dtype, low, high, Kind.CATEGORY)


def _as_scalars(leaf: Leaf) -> Nest:
    if leaf.dtype.kind == "f":  # PPO's stock actor cannot give a matrix.
        return leaf if len(leaf.shape) < 2 else joined_leaf([leaf])
    scalars = tuple(map(category, leaf.category_counts()))
    return scalars if len(scalars) > 1 else scalars[0]


def _require_kind(own: Layout, family: Family, floats: bool) -> None:
    """Refuses a family that takes only float leaves, or only integer ones."""
    are_floats = [leaf.dtype.kind == "f" for leaf in own.leaves]
    if (not floats) not in are_floats:
        return
    able = Family.POLICY_GRADIENT.value
    if floats not in are_floats:
        able += f", or {(Family.Q_LEARNING if floats else Family.ACTOR_CRITIC).value}"
    kinds = ("continuous", "discrete") if floats else ("discrete", "continuous")
    path = ACTION + own.paths[are_floats.index(not floats)]
    expected = f"a {kinds[0]} action, for {family.value}"
    raise refusal("wrong agent", expected, f"a {kinds[1]} one", f"use {able}", path, NOT_ADAPTED)


def _require_few(total: float, found: str, fix: str) -> None:
    if total > MAX_CATEGORIES:
        expected = f"at most {MAX_CATEGORIES:,} actions"
        raise refusal("too large", expected, found, fix, ACTION, NOT_ADAPTED)


def unbounded_actions(parts: Any) -> Iterator[Mismatch]:
    """Action leaves with an infinite bound, for which agents silently give NaN."""
    for path, leaf in leaves_with_paths(parts, ACTION):
        if isinstance(leaf, Leaf) and leaf.is_numeric and leaf.dtype != bool:
            # Agents act in float32, and an integer Box stores infinity as its dtype's extreme.
            limit: Any = (
                np.finfo(np.float32).max if leaf.dtype.kind == "f" else np.iinfo(np.int32).max
            )
            low, high = (bound.astype(np.float64) for bound in leaf.bounds())
            unbounded = (low <= -float(limit)) | (high >= float(limit))
            if not leaf.is_discrete and unbounded.any():
                index = first_index(unbounded)
                fix = (
                    "declare finite bounds, or wrap the environment in "
                    "gymnasium.wrappers.TransformAction(env, lambda a: a, Box(low, high, shape))"
                )
                found = f"{low[index]}..{high[index]}{at_index(index)}"
                yield Mismatch(path, "infinite bound", "finite bounds", found, fix)
