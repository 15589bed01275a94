"""Values to flat lists of arrays and back, for a nest of parts.

A part is a `Leaf`, whose value is one array, or a `Compound`, whose value becomes several.
Batches follow Gymnasium's vector environments: an array gains a leading axis, and the values
of a compound part come as a tuple.
"""

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree

from specbridge.convert.casting import caster
from specbridge.convert.leaf import Array, Leaf, Shape
from specbridge.convert.misfit import Misfit
from specbridge.convert.nests import Layout, describe
from specbridge.convert.paths import Path

Encoder = Callable[[Any], list[Array]]


class Compound(abc.ABC):
    """A space whose values are not arrays. `encoded` is the nest of leaves that stands for it."""

    def __init__(self, space: Any, encoded: Any) -> None:
        self.space = space
        self.encoded = encoded
        self.layout = Layout(encoded)

    @abc.abstractmethod
    def encode(self, value: Any) -> Any:
        """A nest of arrays like `encoded`. Raises `Misfit` for a value that is not a member."""

    @abc.abstractmethod
    def decode(self, arrays: Any) -> Any:
        """The value that `encode` turned into `arrays`."""


class Coder:
    """Encodes and decodes the values of one nest of parts."""

    def __init__(self, parts: Any) -> None:
        self.parts = parts
        self.encoded = tree.map_structure(lambda part: getattr(part, "encoded", part), parts)
        self.layout = Layout(self.encoded)
        self.leaves: list[Leaf] = self.layout.leaves
        self.part_layout = Layout(parts)
        self._parts = list(zip(self.part_layout.paths, self.part_layout.leaves, strict=True))
        self._all_arrays = all(isinstance(part, Leaf) for _, part in self._parts)
        self.encode = self.encoder(())

    def encoder(self, outer: Shape) -> Encoder:
        """A function from a value, or a batch of shape `outer`, to arrays that may alias it."""
        flatten = self.part_layout.flatten
        encoders = [part_encoder(part, outer, path) for path, part in self._parts]
        if isinstance(self.parts, Leaf):
            cast = encoders[0]
            return lambda value: [cast(value)]
        if self._all_arrays:
            return lambda value: [cast(v) for cast, v in zip(encoders, flatten(value))]  # noqa: B905

        def encode(value: Any) -> list[Array]:
            pairs = zip(encoders, flatten(value), strict=True)
            return list(tree.flatten([encode_part(member) for encode_part, member in pairs]))

        return encode

    def decode(self, arrays: Sequence[Array], batched: bool = False) -> Any:
        """The value, or the batch of values, for arrays that fit the leaves."""
        remaining = iter(arrays)
        members = []
        for path, part in self._parts:
            if isinstance(part, Leaf):
                array = next(remaining)
                members.append(array[()] if part.is_discrete else np.asarray(array))
                continue
            own = list(itertools.islice(remaining, len(part.layout.leaves)))
            try:
                rows = zip(*own, strict=True) if batched else [own]
                values = tuple(part.decode(part.layout.pack(row)) for row in rows)
            except Misfit as misfit:
                raise misfit.under(path) from None
            members.append(values if batched else values[0])
        return self.part_layout.pack(members)

    def count_rows(self, batch: Any) -> int:
        """How many values a batch holds."""
        members = self.part_layout.flatten(batch)
        try:
            return len(members[0]) if members else 0
        except TypeError:
            fix = "stack the items along a first axis"
            raise Misfit("shape", "a stack of items", describe(members[0]), fix) from None


def part_encoder(part: Leaf | Compound, outer: Shape, path: Path) -> Callable[[Any], Any]:
    """A leaf's caster, or the function from a compound's value or batch to its list of arrays."""
    if isinstance(part, Leaf):
        return caster(part, outer, path)
    compound = part

    def encode(value: Any, row: Path = ()) -> Sequence[Array]:
        try:
            return compound.layout.flatten(compound.encode(value))
        except Misfit as misfit:
            raise misfit.under(path + row) from None

    def encode_batch(values: Any) -> list[Array]:
        if not isinstance(values, tuple | list | np.ndarray) or len(values) != outer[0]:
            expected = f"a tuple of {outer[0]}"
            raise Misfit("length", expected, describe(values), "pass one value per row", path)
        rows = [encode(value, (row,)) for row, value in enumerate(values)]
        return stack_padded(compound.layout.leaves, rows, len(rows))

    if outer:
        return encode_batch
    return encode


def stack_padded(leaves: list[Leaf], rows: Sequence[Sequence[Array]], length: int) -> list[Array]:
    """Stacks encoded rows into arrays of `length` rows. An axis of unknown size fits them all."""
    stacks = []
    for position, leaf in enumerate(leaves):
        column = [row[position] for row in rows]
        shape = [
            max((array.shape[axis] for array in column), default=0) if size is None else size
            for axis, size in enumerate(leaf.shape)
        ]
        stack = np.full((length, *shape), leaf.filler())
        for index, array in enumerate(column):
            stack[(index, *map(slice, array.shape))] = array
        stacks.append(stack)
    return stacks
