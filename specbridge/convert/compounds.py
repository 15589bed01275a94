"""The encodings of spaces whose values are not arrays: fixed shapes, padding and lengths.

A limit of None means that nobody gave one. `diff` works so; the axis then has unknown size.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import GraphInstance

from specbridge._core.casting import leaf_cast
from specbridge._core.codec import Codec, within
from specbridge._core.errors import SpecMismatchError, refusal
from specbridge._core.leaf import Array, Kind, bounded, category
from specbridge._core.nests import children, describe, interchangeable, is_container, map_leaves
from specbridge._core.parts import Compound, is_sequence, nested_shape, resembles, stack_padded
from specbridge._core.paths import Field, Path, quote


def _wrong_type(expected: str, value: Any) -> SpecMismatchError:
    return refusal("container", expected, describe(value), f"pass {expected}")


class TextPart(Compound):
    """Each character as its position in the sorted character set."""

    def __init__(self, space: Any, limit: int | None) -> None:
        self._limit = limit
        # Sorted, because the order of a set differs from one process to the next.
        self._alphabet = sorted(space.character_set)
        self._positions = {character: index for index, character in enumerate(self._alphabet)}
        characters = category(len(self._alphabet), (limit,))
        length = bounded((), np.int64, space.min_length, space.max_length, Kind.CATEGORY)
        super().__init__(space, {"characters": characters, "length": length})

    def members(self) -> Iterable[tuple[Path, Any, Path | None]]:
        return [(("characters",), (), ("length",))]

    def resembles(self, value: Any) -> bool:
        return isinstance(value, str)

    def encode(self, value: Any) -> Any:
        if not self.resembles(value):
            raise _wrong_type("a str", value)
        shortest, longest = self.space.min_length, self.space.max_length
        if not shortest <= len(value) <= longest:
            fix = "declare the Text with a min_length and a max_length that allow it"
            raise refusal("length", f"{shortest} to {longest} characters", str(len(value)), fix)
        characters = np.zeros(self._limit or len(value), np.int64)
        try:
            characters[: len(value)] = [self._positions[character] for character in value]
        except KeyError as error:
            found = f"{quote(error.args[0])} at index [{value.index(error.args[0])}]"
            fix = "add it to the Text's charset"
            raise refusal("value", "a character of the charset", found, fix) from None
        return {"characters": characters, "length": np.array(len(value), np.int64)}

    def decode(self, arrays: Any) -> str:
        return "".join(self._alphabet[i] for i in arrays["characters"][: arrays["length"]])


class _Items:
    """Up to `limit` values of one space, along a padded first axis."""

    def __init__(self, codec: Codec, limit: int | None) -> None:
        self.codec = codec
        self._limit = limit
        self.encoded = map_leaves(lambda leaf: leaf.with_outer(limit), codec.encoded)
        self.count = category(None if limit is None else limit + 1)

    def _padded_length(self, count: int) -> int:
        if self._limit is not None and count > self._limit:
            fix = f"pass max_items={count} or more; nothing is ever cut off"
            raise refusal("length", f"at most {self._limit} items", str(count), fix)
        return count if self._limit is None else self._limit

    def encode_items(self, items: Sequence[Any]) -> tuple[Any, Array]:
        length = self._padded_length(len(items))
        rows = [within((index,), self.codec.cast, item) for index, item in enumerate(items)]
        arrays = stack_padded(self.codec.leaves, rows, length)
        return self.codec.layout.pack(arrays), np.array(len(items), np.int64)

    def encode_stack(self, stack: Any) -> tuple[Any, Array]:
        members = self.codec.part_layout.flatten(stack)
        if members and not hasattr(members[0], "__len__"):
            fix = "stack the items along a first axis"
            raise refusal("shape", "a stack of items", describe(members[0]), fix)
        count = len(members[0]) if members else 0
        if count == 0:
            return self.encode_items(())
        length = self._padded_length(count)
        arrays = []
        for leaf, rows in zip(self.codec.leaves, self.codec.cast(stack, (count,)), strict=True):
            arrays.append(np.full((length, *rows.shape[1:]), leaf.filler()))
            arrays[-1][:count] = rows
        return self.codec.layout.pack(arrays), np.array(count, np.int64)

    def decode_items(self, arrays: Any, count: Array) -> tuple[Any, ...]:
        flat = self.codec.layout.flatten(arrays)
        return tuple(self.codec.rebuild([array[i] for array in flat]) for i in range(int(count)))

    def decode_stack(self, arrays: Any, count: Array) -> Any:
        flat = self.codec.layout.flatten(arrays)
        return self.codec.rebuild([array[:count] for array in flat], batched=True)


class SequencePart(Compound):
    """The items, padded, and how many are real."""

    def __init__(self, space: Any, item: Codec, limit: int | None) -> None:
        self._item, self._items = item, _Items(item, limit)
        self._stacked = getattr(space, "stack", False)
        super().__init__(space, {"items": self._items.encoded, "length": self._items.count})

    def members(self) -> Iterable[tuple[Path, Any, Path | None]]:
        return [(("items",), self._item.parts, ("length",))]

    def resembles(self, value: Any) -> bool:
        if self._stacked:
            return _resembles_stack(self._item.parts, value)
        return is_sequence(value) and (not len(value) or resembles(self._item.parts, value[0]))

    def encode(self, value: Any) -> Any:
        if self._stacked:
            items, length = self._items.encode_stack(value)
        elif is_sequence(value):
            items, length = self._items.encode_items(list(value))
        else:
            raise _wrong_type("a tuple of items", value)
        return {"items": items, "length": length}

    def decode(self, arrays: Any) -> Any:
        decode = self._items.decode_stack if self._stacked else self._items.decode_items
        return decode(arrays["items"], arrays["length"])


def _resembles_stack(parts: Any, value: Any) -> bool:
    if not is_container(parts):
        return is_sequence(value) and (not len(value) or resembles(parts, value[0]))
    if not interchangeable(parts, value) or len(parts) != len(value):
        return False
    pairs = zip(children(parts), children(value), strict=True)
    return all(_resembles_stack(part, member) for (_, part), (_, member) in pairs)


class GraphPart(Compound):
    """Nodes, edges and links, padded, with their counts. `has_edges` tells None from no edges."""

    def __init__(
        self,
        space: Any,
        node: Codec,
        max_nodes: int | None,
        edge: Codec | None,
        max_edges: int | None,
    ) -> None:
        self._nodes = _Items(node, max_nodes)
        self._edges = None if edge is None else _Items(edge, max_edges)
        self._links = _Items(Codec(category(max_nodes, (2,), np.int32)), max_edges)
        encoded = {"nodes": self._nodes.encoded, "num_nodes": self._nodes.count}
        if self._edges is not None:
            encoded["edges"], encoded["num_edges"] = self._edges.encoded, self._edges.count
            encoded["edge_links"], encoded["has_edges"] = self._links.encoded, category(2)
        super().__init__(space, encoded)

    def members(self) -> Iterable[tuple[Path, Any, Path | None]]:
        yield ("nodes",), self._nodes.codec.parts, ("num_nodes",)
        if self._edges is not None:
            yield ("edges",), self._edges.codec.parts, ("num_edges",)
            yield ("edge_links",), (), ("num_edges",)

    def resembles(self, value: Any) -> bool:
        return getattr(value, "_fields", None) == GraphInstance._fields

    def encode(self, value: Any) -> Any:
        if not self.resembles(value):
            raise _wrong_type("a GraphInstance", value)
        nodes, num_nodes = within((Field("nodes"),), self._nodes.encode_stack, value.nodes)
        arrays = {"nodes": nodes, "num_nodes": num_nodes}
        has_edges = value.edges is not None or value.edge_links is not None
        if self._edges is None:
            if has_edges:
                raise refusal("container", "no edges", "edges", "give the Graph an edge_space")
            return arrays
        if has_edges:
            edges, count = within((Field("edges"),), self._edges.encode_stack, value.edges)
            links, ends = within((Field("edge_links"),), self._links.encode_stack, value.edge_links)
            if ends != count:
                fix = "pass one pair of nodes per edge"
                raise refusal("length", f"{count} links", str(ends), fix, (Field("edge_links"),))
            _check_links(links[:count], num_nodes)
        else:
            (edges, count), (links, _) = self._edges.encode_items(()), self._links.encode_items(())
        arrays |= {"edges": edges, "num_edges": count, "edge_links": links}
        return arrays | {"has_edges": np.array(has_edges, np.int64)}

    def decode(self, arrays: Any) -> GraphInstance:
        nodes = self._nodes.decode_stack(arrays["nodes"], arrays["num_nodes"])
        if self._edges is None or not arrays["has_edges"]:
            return GraphInstance(nodes, None, None)
        links = self._links.decode_stack(arrays["edge_links"], arrays["num_edges"])
        _check_links(links, arrays["num_nodes"])
        edges = self._edges.decode_stack(arrays["edges"], arrays["num_edges"])
        return GraphInstance(nodes, edges, links)


def _check_links(links: Array, num_nodes: Array) -> None:
    ends = category(int(num_nodes), links.shape, np.int32)
    within((Field("edge_links"),), leaf_cast(ends), links)


class OneOfPart(Compound):
    """Which option is taken, and a slot for each option; the others hold padding."""

    def __init__(self, space: Any, options: list[Codec]) -> None:
        self._options = options
        self._index = Codec(category(len(options)), (0,))
        slots = tuple(option.encoded for option in options)
        super().__init__(space, {"index": self._index.parts, "options": slots})

    def members(self) -> Iterable[tuple[Path, Any, Path | None]]:
        return [(("options", i), option.parts, None) for i, option in enumerate(self._options)]

    def resembles(self, value: Any) -> bool:
        is_pair = isinstance(value, tuple | list) and len(value) == 2 and not nested_shape(value[0])
        return is_pair and any(resembles(option.parts, value[1]) for option in self._options)

    def encode(self, value: Any) -> Any:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise _wrong_type("an (index, value) pair", value)
        (index,) = self._index.cast(value[0])
        slots = []
        for position, option in enumerate(self._options):
            if position == index:
                arrays = within((1,), option.cast, value[1])
            else:
                arrays = [stack[0, ...] for stack in stack_padded(option.leaves, [], 1)]
            slots.append(option.layout.pack(arrays))
        return {"index": index, "options": tuple(slots)}

    def decode(self, arrays: Any) -> tuple[Any, Any]:
        index = np.int64(arrays["index"])
        option = self._options[index]
        return index, option.rebuild(option.layout.flatten(arrays["options"][index]))


class Registration(NamedTuple):
    as_space: Callable[[Any], Any]
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


REGISTERED: dict[type, Registration] = {}


class RegisteredPart(Compound):
    """A custom space, through the standard space and the functions that it was registered with.

    It keeps the class and not the functions, which may be lambdas, so that it can be pickled.
    """

    def __init__(self, space: Any, cls: type, standard: Codec) -> None:
        self.space_class, self._standard = cls, standard
        super().__init__(space, standard.encoded)

    def members(self) -> Iterable[tuple[Path, Any, Path | None]]:
        return [((), self._standard.parts, None)]

    def resembles(self, value: Any) -> bool:
        try:
            return resembles(self._standard.parts, REGISTERED[self.space_class].encode(value))
        except (TypeError, ValueError, LookupError):  # The user's function is all we can ask.
            return False

    def encode(self, value: Any) -> Any:
        return self.layout.pack(self._standard.cast(REGISTERED[self.space_class].encode(value)))

    def decode(self, arrays: Any) -> Any:
        return REGISTERED[self.space_class].decode(
            self._standard.rebuild(self.layout.flatten(arrays))
        )


class UnknownPart(Compound):
    """A space with no encoding. It lets `diff` and `check_env` go on, asking the space itself."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, ())

    def resembles(self, value: Any) -> bool:
        return bool(self.space.contains(value))

    def encode(self, value: Any) -> Any:
        if not self.resembles(value):
            expected = f"a member of {type(self.space).__name__}"
            raise refusal("value", expected, quote(value), "pass a value that the space contains")
        return ()

    def decode(self, arrays: Any) -> Any:
        raise TypeError(f"{type(self.space).__name__} has no encoding; see register_space.")
