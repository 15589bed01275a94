"""Each leaf's way to the agent: how it is chosen, and how it is applied."""

import dataclasses
import enum
import itertools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specbridge._core.errors import refusal
from specbridge._core.leaf import Kind, Leaf, bounded, joined_leaf
from specbridge._core.nests import Layout, Nest
from specbridge._core.paths import OBSERVATION, Path
from specbridge.encoding.agents import MAX_CATEGORIES, NOT_ADAPTED, Family
from specbridge.encoding.images import (
    channels_last,
    channels_last_leaf,
    frames_come_first,
    is_image,
)
from specbridge.encoding.masks import SEPARATE_MASK, joint_mask, mask_leaf
from specbridge.encoding.operations import ArrayOperations, Transform

_WIDER = {
    "bool": np.int32,
    "int8": np.int32,
    "int16": np.int32,
    "uint16": np.int32,
    "uint32": np.int64,
}


def widened(leaf: Leaf) -> Leaf:
    """The leaf in a dtype that TF-Agents can sample and compute with, over the same range."""
    if leaf.dtype == np.uint64 and leaf.bounds()[1].max() <= np.iinfo(np.int64).max:
        return leaf.with_dtype(np.int64)
    if leaf.overflows_when_sampled and not leaf.shape:  # A scalar's bounds can have no other shape.
        return leaf.with_dtype(np.int32)
    if leaf.dtype.name not in _WIDER and not leaf.overflows_when_sampled:
        return leaf
    return bounded(leaf.shape, _WIDER.get(leaf.dtype.name, leaf.dtype), *leaf.bounds(), leaf.kind)


class Form(str, enum.Enum):
    """What a route makes of its sources."""

    COPY = "copy"
    VECTOR = "vector"  # Flattened and joined, with categories one-hot.
    CHANNEL = "channel"  # A grey frame, with a channel axis added.
    STACK = "stack"  # Frames along the first axis, moved to the last.
    MASK = "mask"
    PART_MASKS = "part masks"  # A mask for each part of an action, end to end, as a joint one.


@dataclasses.dataclass(frozen=True)
class Route:
    """One `leaf` that the agent sees, made from the environment's leaves at positions `sources`."""

    form: Form
    sources: tuple[int, ...]
    leaf: Leaf
    counts: tuple[int, ...] = ()  # For part masks: how many values each part has.

    def entries(self, inputs: Layout) -> dict[int, slice]:
        """Where each source lies in a vector."""
        ends = [0, *itertools.accumulate(vector_width(inputs.leaves[i]) for i in self.sources)]
        return dict(zip(self.sources, map(slice, ends, ends[1:]), strict=True))

    def transform(self, inputs: Layout, operations: ArrayOperations) -> Transform:
        """The function from the arrays of `inputs` to a new array of `leaf`."""
        first, shown = self.sources[0], self.leaf
        if self.form in (Form.MASK, Form.PART_MASKS):
            return self._mask_transform(inputs, operations)
        if self.form is Form.VECTOR:
            pieces = [_vector_piece(inputs, source, operations) for source in self.sources]
            return lambda arrays: operations.join([piece(arrays) for piece in pieces], np.float32)
        own, dtype = inputs.leaves[first], shown.dtype
        read: Transform = operator.itemgetter(first)
        if _may_overflow(own, dtype):
            narrow = operations.checked(own.with_dtype(dtype), OBSERVATION + inputs.paths[first])
            read = lambda arrays: narrow(arrays[first])  # noqa: E731
        if self.form is Form.STACK:
            return lambda arrays: channels_last(read(arrays), own.shape, dtype, operations)
        if self.form is Form.CHANNEL:
            return lambda arrays: operations.cast(read(arrays), dtype)[..., None]
        copy = operations.caster(dtype)
        return lambda arrays: copy(read(arrays))

    def _mask_transform(self, inputs: Layout, operations: ArrayOperations) -> Transform:
        if self.sources == (SEPARATE_MASK,):
            return lambda arrays: operations.cast(arrays[SEPARATE_MASK], np.int32)
        checks = {
            i: operations.checked(mask_leaf(inputs.leaves[i].size), OBSERVATION + inputs.paths[i])
            for i in self.sources
        }

        def read(arrays: Sequence[Any]) -> Any:
            pieces = [
                check(operations.reshape(arrays[i], (inputs.leaves[i].size,)))
                for i, check in checks.items()
            ]
            mask = operations.join(pieces, np.int32)
            return joint_mask(mask, self.counts, operations) if self.counts else mask

        return read


def _may_overflow(leaf: Leaf, dtype: Any) -> bool:
    is_narrowed = leaf.dtype != dtype and leaf.dtype.itemsize > 4
    return bool(is_narrowed and (leaf.dtype.kind == "f" or dtype.kind != "f"))


def _vector_piece(inputs: Layout, source: int, operations: ArrayOperations) -> Transform:
    leaf, reshape = inputs.leaves[source], operations.reshape
    flat = (leaf.size,)
    if leaf.kind is Kind.CATEGORY:
        # Each entry of the piece asks whether one element has one value.
        counts, lows = leaf.category_counts(), leaf.full_bounds()[0].ravel().tolist()
        elements = np.repeat(np.arange(leaf.size), counts)
        values = np.array([low + i for low, n in zip(lows, counts, strict=True) for i in range(n)])
        if leaf.size == 1:
            return lambda arrays: operations.cast(reshape(arrays[source], flat), np.int64) == values
        return lambda arrays: (
            operations.take(operations.cast(reshape(arrays[source], flat), np.int64), elements)
            == values
        )
    if _may_overflow(leaf, np.dtype(np.float32)):
        narrow = operations.checked(leaf.with_dtype(np.float32), OBSERVATION + inputs.paths[source])
        return lambda arrays: reshape(narrow(arrays[source]), flat)
    return lambda arrays: reshape(arrays[source], flat)


def vector_width(leaf: Leaf) -> int:
    """How many entries of a flat vector the leaf takes."""
    if leaf.kind is not Kind.CATEGORY:
        return leaf.size
    # From the bounds as they are stored, since the leaf may be too large to spell out.
    stored = dataclasses.replace(leaf, shape=leaf.low.shape)
    return sum(stored.category_counts()) * (leaf.size // max(stored.size, 1))


def plain_routes(inputs: Layout, change: Callable[[Leaf], Leaf] = widened) -> Nest:
    """A route for each leaf on its own, in the environment's own nest."""
    leaves = enumerate(inputs.leaves)
    return inputs.pack([Route(Form.COPY, (i,), change(leaf)) for i, leaf in leaves])


def fitted_routes(
    inputs: Layout,
    sources: Sequence[int],
    family: Family,
    keep_images: bool,
    stack_size: int | None,
) -> Nest:
    """The routes that show the leaves at `sources` as the family's stock networks take them."""
    if not sources:
        raise ValueError("The observation holds nothing for a network to read; add a leaf to it.")
    images = [i for i in sources if is_image(inputs.leaves[i])]
    if not keep_images and (len(sources) > 1 or family is Family.BANDIT):
        images = []
    # PPO's normaliser would round integers; with `keep_images`, a network scales them instead.
    keeps_bytes = keep_images or family is not Family.POLICY_GRADIENT
    routes = {
        _image_key(inputs.paths[i]): _image_route(inputs, i, keeps_bytes, stack_size)
        for i in images
    }
    if len(routes) < len(images):
        raise ValueError("Two images have the same name once their keys are joined; rename one.")
    if rest := tuple(i for i in sources if i not in images):
        leaf = inputs.leaves[rest[0]]
        if len(rest) == 1 and leaf.kind is not Kind.CATEGORY and len(leaf.shape) == 1:
            routes["vector"] = Route(Form.COPY, rest, leaf.with_dtype(np.float32))
        else:
            routes["vector"] = Route(Form.VECTOR, rest, _vector_leaf(inputs, rest))
    return routes if len(routes) > 1 else routes.popitem()[1]


def _image_key(path: Path) -> str:
    """The image's path as one key, which `PolicySaver` accepts and the vector does not have."""
    key = re.sub(r"\W", "_", "_".join(map(str, path)))
    return f"image_{key}" if key == "vector" or not key[:1].isalpha() else key


def _image_route(inputs: Layout, source: int, keeps_bytes: bool, stack_size: int | None) -> Route:
    leaf = inputs.leaves[source]
    leaf = widened(leaf) if keeps_bytes and leaf.dtype == np.uint8 else leaf.with_dtype(np.float32)
    if frames_come_first(leaf.shape, stack_size):
        return Route(Form.STACK, (source,), channels_last_leaf(leaf))
    if len(leaf.shape) == 2 and leaf.shape[0] != stack_size:  # Or it is a stack of vectors.
        low, high = (bound[..., None] for bound in leaf.bounds())
        return Route(Form.CHANNEL, (source,), bounded((*leaf.shape, 1), leaf.dtype, low, high))
    return Route(Form.COPY, (source,), leaf)


def _vector_leaf(inputs: Layout, sources: Sequence[int]) -> Leaf:
    leaves = {inputs.paths[source]: inputs.leaves[source] for source in sources}
    one_hot = {path: vector_width(x) for path, x in leaves.items() if x.kind is Kind.CATEGORY}
    if (total := sum(one_hot.values())) > MAX_CATEGORIES:
        fix = "declare it as a Box, or leave out for_agent and give the network an Embedding layer"
        path = OBSERVATION + max(one_hot, key=one_hot.__getitem__)
        expected = f"at most {MAX_CATEGORIES:,} one-hot entries"
        raise refusal("too large", expected, f"{total:,}", fix, path, NOT_ADAPTED)
    leaves |= {path: bounded((width,), np.float32, 0, 1) for path, width in one_hot.items()}
    return joined_leaf(leaves.values())
