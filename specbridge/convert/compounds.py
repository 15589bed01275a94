"""The encodings of spaces whose values are not arrays: fixed shapes, padding and lengths.

A limit of None means that nobody gave one. `diff` works so; the axis then has unknown size.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree
from gymnasium.spaces import GraphInstance

from specbridge.convert.casting import caster
from specbridge.convert.coder import Coder, Compound, stack_padded
from specbridge.convert.leaf import Array, Kind, bounded, category
from specbridge.convert.misfit import Misfit
from specbridge.convert.nests import describe
from specbridge.convert.paths import Field, Path, quote


def _wrong_type(expected: str, value: Any) -> Misfit:
    return Misfit("container", expected, describe(value), f"pass {expected}")


def _within(path: Path, encode: Callable[[Any], Any], value: Any) -> Any:
    try:
        return encode(value)
    except Misfit as misfit:
        raise misfit.under(path) from None


class TextPart(Compound):
    """Each character as its position in the sorted character set."""

    def __init__(self, space: Any) -> None:
        # Sorted, because the order of a set differs from one process to the next.
        self._alphabet = sorted(space.character_set)
        self._positions = {character: index for index, character in enumerate(self._alphabet)}
        characters = category(len(self._alphabet), (space.max_length,))
        length = bounded((), np.int64, space.min_length, space.max_length, Kind.CATEGORY)
        super().__init__(space, {"characters": characters, "length": length})

    def encode(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise _wrong_type("a str", value)
        shortest, longest = self.space.min_length, self.space.max_length
        if not shortest <= len(value) <= longest:
            fix = "declare the Text with a min_length and a max_length that allow it"
            raise Misfit("length", f"{shortest} to {longest} characters", str(len(value)), fix)
        characters = np.zeros(longest, np.int64)
        try:
            characters[: len(value)] = [self._positions[character] for character in value]
        except KeyError as error:
            found = f"{quote(error.args[0])} at index [{value.index(error.args[0])}]"
            fix = "add it to the Text's charset"
            raise Misfit("value", "a character of the charset", found, fix) from None
        return {"characters": characters, "length": np.array(len(value), np.int64)}

    def decode(self, arrays: Any) -> str:
        return "".join(self._alphabet[i] for i in arrays["characters"][: arrays["length"]])


class _Items:
    """Up to `limit` values of one space, along a padded first axis."""

    def __init__(self, coder: Coder, limit: int | None) -> None:
        self._coder = coder
        self._limit = limit
        self.encoded = tree.map_structure(lambda leaf: leaf.with_outer(limit), coder.encoded)
        self.count = category(None if limit is None else limit + 1)

    def _padded_length(self, count: int) -> int:
        if self._limit is not None and count > self._limit:
            fix = f"pass max_items={count} or more; nothing is ever cut off"
            raise Misfit("length", f"at most {self._limit} items", str(count), fix)
        return count if self._limit is None else self._limit

    def encode_items(self, items: Sequence[Any]) -> tuple[Any, Array]:
        length = self._padded_length(len(items))
        rows = [_within((index,), self._coder.encode, item) for index, item in enumerate(items)]
        arrays = stack_padded(self._coder.leaves, rows, length)
        return self._coder.layout.pack(arrays), np.array(len(items), np.int64)

    def encode_stack(self, stack: Any) -> tuple[Any, Array]:
        count = self._coder.count_rows(stack)
        if count == 0:
            return self.encode_items(())
        length = self._padded_length(count)
        arrays = []
        for leaf, rows in zip(
            self._coder.leaves, self._coder.encoder((count,))(stack), strict=True
        ):
            arrays.append(np.full((length, *rows.shape[1:]), leaf.filler()))
            arrays[-1][:count] = rows
        return self._coder.layout.pack(arrays), np.array(count, np.int64)

    def decode_items(self, arrays: Any, count: Array) -> tuple[Any, ...]:
        flat = self._coder.layout.flatten(arrays)
        return tuple(self._coder.decode([array[i] for array in flat]) for i in range(int(count)))

    def decode_stack(self, arrays: Any, count: Array) -> Any:
        flat = self._coder.layout.flatten(arrays)
        return self._coder.decode([array[:count] for array in flat], batched=True)


class SequencePart(Compound):
    """The items, padded, and how many are real."""

    def __init__(self, space: Any, item: Coder, limit: int | None) -> None:
        self._items = _Items(item, limit)
        self._stacked = getattr(space, "stack", False)
        super().__init__(space, {"items": self._items.encoded, "length": self._items.count})

    def encode(self, value: Any) -> Any:
        if self._stacked:
            items, length = self._items.encode_stack(value)
        elif isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim):
            items, length = self._items.encode_items(list(value))
        else:
            raise _wrong_type("a tuple of items", value)
        return {"items": items, "length": length}

    def decode(self, arrays: Any) -> Any:
        decode = self._items.decode_stack if self._stacked else self._items.decode_items
        return decode(arrays["items"], arrays["length"])


class GraphPart(Compound):
    """Nodes, edges and links, padded, with their counts. `has_edges` tells None from no edges."""

    def __init__(
        self,
        space: Any,
        node: Coder,
        max_nodes: int | None,
        edge: Coder | None,
        max_edges: int | None,
    ) -> None:
        self._nodes = _Items(node, max_nodes)
        self._edges = None if edge is None else _Items(edge, max_edges)
        self._links = _Items(Coder(category(max_nodes, (2,), np.int32)), max_edges)
        encoded = {"nodes": self._nodes.encoded, "num_nodes": self._nodes.count}
        if self._edges is not None:
            encoded["edges"], encoded["num_edges"] = self._edges.encoded, self._edges.count
            encoded["edge_links"], encoded["has_edges"] = self._links.encoded, category(2)
        super().__init__(space, encoded)

    def encode(self, value: Any) -> Any:
        if getattr(value, "_fields", None) != GraphInstance._fields:
            raise _wrong_type("a GraphInstance", value)
        nodes, num_nodes = _within((Field("nodes"),), self._nodes.encode_stack, value.nodes)
        arrays = {"nodes": nodes, "num_nodes": num_nodes}
        has_edges = value.edges is not None or value.edge_links is not None
        if self._edges is None:
            if has_edges:
                raise Misfit("container", "no edges", "edges", "give the Graph an edge_space")
            return arrays
        if has_edges:
            edges, count = _within((Field("edges"),), self._edges.encode_stack, value.edges)
            links, ends = _within(
                (Field("edge_links"),), self._links.encode_stack, value.edge_links
            )
            if ends != count:
                fix = "pass one pair of nodes per edge"
                raise Misfit("length", f"{count} links", str(ends), fix, (Field("edge_links"),))
            _check_links(links[:count], num_nodes)
        else:
            (edges, count), (links, _) = self._edges.encode_items(()), self._links.encode_items(())
        flag = np.array(has_edges, np.int64)
        return {
            **arrays,
            "edges": edges,
            "num_edges": count,
            "edge_links": links,
            "has_edges": flag,
        }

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
    caster(ends, path=(Field("edge_links"),))(links)


class OneOfPart(Compound):
    """Which option is taken, and a slot for each option; the others hold padding."""

    def __init__(self, space: Any, options: list[Coder]) -> None:
        self._options = options
        index = category(len(options))
        self._cast_index = caster(index, path=(0,))
        super().__init__(space, {"index": index, "options": tuple(o.encoded for o in options)})

    def encode(self, value: Any) -> Any:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise _wrong_type("an (index, value) pair", value)
        index = self._cast_index(value[0])
        slots = []
        for position, option in enumerate(self._options):
            if position == index:
                arrays = _within((1,), option.encode, value[1])
            else:
                arrays = [stack[0, ...] for stack in stack_padded(option.leaves, [], 1)]
            slots.append(option.layout.pack(arrays))
        return {"index": index, "options": tuple(slots)}

    def decode(self, arrays: Any) -> tuple[Any, Any]:
        index = np.int64(arrays["index"])
        option = self._options[index]
        return index, option.decode(option.layout.flatten(arrays["options"][index]))


class RegisteredPart(Compound):
    """A custom space, through the standard space and the functions that it was registered with."""

    def __init__(
        self, space: Any, standard: Coder, encode: Callable[..., Any], decode: Callable[..., Any]
    ) -> None:
        self._standard, self._encode, self._decode = standard, encode, decode
        super().__init__(space, standard.encoded)

    def encode(self, value: Any) -> Any:
        return self.layout.pack(self._standard.encode(self._encode(value)))

    def decode(self, arrays: Any) -> Any:
        return self._decode(self._standard.decode(self.layout.flatten(arrays)))


class UnknownPart(Compound):
    """A space with no encoding. It lets `diff` and `check_env` go on, asking the space itself."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, ())

    def encode(self, value: Any) -> Any:
        if not self.space.contains(value):
            expected = f"a member of {type(self.space).__name__}"
            raise Misfit("value", expected, quote(value), "pass a value that the space contains")
        return ()

    def decode(self, arrays: Any) -> Any:
        raise TypeError(f"{type(self.space).__name__} has no encoding; see register_space.")
