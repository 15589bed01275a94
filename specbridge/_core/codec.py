"""The one class that checks a value, casts it, and explains why it does not fit."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tree

from specbridge._core.casting import leaf_cast
from specbridge._core.errors import Mismatch, SpecMismatchError, refusal, refuse_any
from specbridge._core.leaf import Array, Leaf, Shape
from specbridge._core.nests import Layout, Nest, describe, map_leaves
from specbridge._core.parts import Compound, is_sequence, stack_padded
from specbridge._core.paths import Path
from specbridge._core.shapes import is_symbolic, shape_mismatches, shape_of, squeezed
from specbridge._core.walk import Rule, find_mismatches

_Cast = Callable[[Any], list[Array]]


class Codec:
    """Turns the values of one space into arrays that fit its spec, and back, without loss.

    `specbridge.codec` makes one. It can be copied and pickled.
    """

    def __init__(self, parts: Any, root: Path = (), context: str = "") -> None:
        # A refusal's paths start at `root`, and its message opens with `context`.
        self.parts, self.root, self.context = parts, root, context
        self.encoded = map_leaves(lambda part: getattr(part, "encoded", part), parts)
        self.part_layout, self.layout = Layout(parts), Layout(self.encoded)
        self.leaves: list[Leaf] = self.layout.leaves
        self._cast_lone = (
            leaf_cast(parts) if isinstance(parts, Leaf) and None not in parts.shape else None
        )
        self.quick_cast = functools.lru_cache(maxsize=16)(self._make_cast)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Codec) and self.parts == other.parts

    def __hash__(self) -> int:
        return hash(self.layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codec, (self.parts, self.root, self.context)

    def encode(self, value: object) -> Nest:
        """A member of the space as a nest of new arrays.

        Raises:
            SpecMismatchError: the value is no member, or a cast would change it.
        """
        if self._cast_lone is not None:
            try:
                return self._cast_lone(value).copy()
            except SpecMismatchError:
                pass  # `cast` will explain.
        return self.layout.pack(list(map(np.ndarray.copy, self.cast(value))))

    def decode(self, arrays: Nest) -> Any:
        """The member of the space that a nest of arrays or tensors stands for.

        Raises:
            SpecMismatchError: the arrays do not fit the spec.
        """
        return self.rebuild(list(map(np.ndarray.copy, self._array_codec.cast(arrays))))

    @functools.cached_property
    def _array_codec(self) -> "Codec":
        return Codec(self.encoded)

    def cast(self, value: Any, outer: Shape = ()) -> list[Array]:
        """One array for each leaf, which may alias `value`, or an error with every mismatch.

        A batch, of shape `outer`, is as in Gymnasium's vector environments: an array gains a
        leading axis, and the values of a compound part come as a tuple.
        """
        try:
            return self.quick_cast(outer)(value)
        except SpecMismatchError as error:
            found = self._explain(value, outer) or error.diff
        raise SpecMismatchError(found, self.context)

    def check_symbolic(self, value: Any, outer: Shape) -> Sequence[Any]:
        """The leaves of a graph's value, after the checks that can be made while tracing."""
        refuse_any(self._explain(value, outer), self.context)
        return self.part_layout.flatten(value)

    def rebuild(self, arrays: Sequence[Array], batched: bool = False) -> Any:
        """The value, or the batch of values, for arrays that are known to fit the leaves."""
        if isinstance(self.parts, Leaf):
            return arrays[0][()] if self.parts.is_discrete else np.asarray(arrays[0])
        remaining = iter(arrays)
        members = []
        for path, part in zip(self.part_layout.paths, self.part_layout.leaves):  # noqa: B905
            if isinstance(part, Leaf):
                array = next(remaining)
                members.append(array[()] if part.is_discrete else np.asarray(array))
                continue
            own = list(itertools.islice(remaining, len(part.layout.leaves)))
            rows = map(part.layout.pack, zip(*own, strict=True) if batched else [own])
            values = tuple(within(self.root + path, part.decode, row) for row in rows)
            members.append(values if batched else values[0])
        return self.part_layout.pack(members)

    def _make_cast(self, outer: Shape) -> _Cast:
        """`quick_cast`: it stops at the first mismatch, and does not say where that is."""
        flatten = self.part_layout.flatten
        casts = [_part_cast(part, outer) for part in self.part_layout.leaves]
        if isinstance(self.parts, Leaf):
            return lambda value: [casts[0](value)]
        if all(isinstance(part, Leaf) for part in self.part_layout.leaves):
            return lambda value: [cast(v) for cast, v in zip(casts, flatten(value))]  # noqa: B905
        return lambda value: tree.flatten([cast(v) for cast, v in zip(casts, flatten(value))])  # noqa: B905

    def _explain(self, value: Any, outer: Shape) -> list[Mismatch]:
        return find_mismatches(self.parts, value, _CastRule(outer), self.root)


def within(path: Path, function: Callable[[Any], Any], member: Any, context: str = "") -> Any:
    """`function(member)`, for a member that stands at `path` in the value that users see."""
    try:
        return function(member)
    except SpecMismatchError as error:
        raise SpecMismatchError(
            [m.under(path) for m in error.diff], context or error.context
        ) from None


def _part_cast(part: Leaf | Compound, outer: Shape) -> Callable[[Any], Any]:
    """The function from a part's value or batch to its array, or to its list of arrays."""
    if isinstance(part, Leaf):
        return leaf_cast(part, outer)
    encode, layout = part.encode, part.layout

    def cast_batch(values: Any) -> list[Array]:
        if not is_sequence(values) or len(values) != outer[0]:
            fix = "pass one value per row"
            raise refusal("length", f"a tuple of {outer[0]}", describe(values), fix)
        rows = [layout.flatten(within((row,), encode, value)) for row, value in enumerate(values)]
        return stack_padded(layout.leaves, rows, len(rows))

    return cast_batch if outer else lambda value: list(layout.flatten(encode(value)))


class _CastRule(Rule):
    """What the casting rule refuses. Of a graph's tensors, only the shapes can be known."""

    allows_lists = True

    def __init__(self, outer: Shape) -> None:
        self._outer = outer

    def compare(self, expected: Any, actual: Any) -> Iterable[Mismatch]:
        if is_symbolic(actual):
            shape, wanted = shape_of(actual), self._outer + expected.shape
            if shape is None or None in shape or squeezed(shape) == squeezed(wanted):
                return ()
            return shape_mismatches(expected.shape, self._outer, shape)
        try:
            _part_cast(expected, self._outer)(actual)
        except SpecMismatchError as error:
            return error.diff
        return ()
