"""What counts as a container, and a nest's layout worked out once for use on every step.

dm-tree pairs leaves by position, descends into Gymnasium's Dict and Tuple, and crashes on a
cycle. So users' nests are read here, by key.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from specbridge._core.errors import SpecMismatchError, refusal
from specbridge._core.paths import Field, Path, format_path, quote

# A leaf, or dicts, tuples and lists of them to any depth. Python's types cannot say more.
Nest: TypeAlias = Any

MAX_DEPTH = 64
MAX_NODES = 2_000_000


def is_record(node: Any) -> bool:
    """Whether `node` is a namedtuple."""
    return isinstance(node, tuple) and hasattr(node, "_fields")


def is_dict(node: Any) -> bool:
    """Whether `node` is a mapping other than a Dict space."""
    return _is_dict_class(node.__class__)


@cache
def _is_dict_class(cls: type) -> bool:
    return issubclass(cls, Mapping) and not hasattr(cls, "sample")


def is_container(node: Any) -> bool:
    """Whether `node` has children. Arrays, strings, spaces and specs are leaves."""
    return isinstance(node, (tuple, list)) or _is_dict_class(node.__class__)


def children(node: Any) -> list[tuple[Hashable, Any]]:
    """A container's (path step, child) pairs, in `tf.nest`'s order."""
    if is_record(node):
        return list(zip(map(Field, node._fields), node, strict=True))
    if isinstance(node, tuple | list):
        return list(enumerate(node))
    return sorted(node.items(), key=lambda item: (isinstance(item[0], str), item[0]))


def builder(node: Any) -> Callable[[Sequence[Any]], Any]:
    """Makes containers like `node` from children in order. Any mapping becomes a plain dict."""
    if is_record(node):
        # __class__ sees through the proxies in which tf.Module wraps containers.
        return partial(tuple.__new__, node.__class__)
    if isinstance(node, tuple | list):
        return tuple if isinstance(node, tuple) else list
    keys = [key for key, _ in children(node)]
    return lambda values: dict(zip(keys, values))  # noqa: B905 (a keyword slows each step)


def check_depth(path: Path) -> None:
    """Refuses a walk that has gone deeper than any real nest does."""
    if len(path) > MAX_DEPTH:
        raise ValueError(
            f"{format_path(path[:3])}... contains itself, or is nested more than {MAX_DEPTH} "
            "levels deep. Remove the cycle, or flatten the structure."
        )


def _members(node: Any) -> Iterable[tuple[Any, Any]] | None:
    return (node.items() if is_dict(node) else enumerate(node)) if is_container(node) else None


def check_extent(
    nest: Any, members: Callable[[Any], Iterable[tuple[Any, Any]] | None] = _members
) -> None:
    """Refuses a cyclic, too deep or too large nest, in time linear in its distinct containers.

    `members` gives a container's (key, child) pairs, and None for a leaf.
    """
    sizes: dict[int, tuple[int, Any]] = {}  # Holding the node keeps its id from being reused.

    def size(node: Any, path: Path) -> int:
        if (items := members(node)) is None:
            return 1
        check_depth(path)
        if id(node) not in sizes:
            total = 1 + sum(size(child, (*path, key)) for key, child in items)
            if total > MAX_NODES:
                raise ValueError(
                    f"{format_path(path)} has more than {MAX_NODES:,} entries. "
                    "If they are the elements of an array, make one array, or one Box, of them."
                )
            sizes[id(node)] = total, node
        return sizes[id(node)][0]

    size(nest, ())


def map_with_path(change: Callable[[Path, Any], Any], nest: Any, path: Path = ()) -> Any:
    """A nest of the same shape, with `change(path, leaf)` for each leaf."""
    if not is_container(nest):
        return change(path, nest)
    check_depth(path)
    return builder(nest)([map_with_path(change, c, (*path, step)) for step, c in children(nest)])


def map_leaves(change: Callable[[Any], Any], nest: Any) -> Any:
    return map_with_path(lambda _, leaf: change(leaf), nest)


def leaves_with_paths(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf with its path, in `tf.nest`'s order."""
    if not is_container(nest):
        yield path, nest
        return
    check_depth(path)
    for step, child in children(nest):
        yield from leaves_with_paths(child, (*path, step))


def describe(node: Any) -> str:
    """A node in a few words, without its contents."""
    if is_record(node):
        return f"a {node.__class__.__name__}"
    if is_dict(node):
        keys = [quote(key) for key, _ in zip(node, range(4), strict=False)]
        more = f" and {len(node) - 4} more" if len(node) > 4 else ""
        return f"a dict with keys {', '.join(keys)}{more}" if keys else "an empty dict"
    if isinstance(node, tuple | list):
        name = "tuple" if isinstance(node, tuple) else "list"
        return f"a {name} of {len(node)}" if node else "()" if name == "tuple" else "[]"
    if hasattr(node, "shape") and hasattr(node, "dtype"):
        dtype = getattr(node.dtype, "name", node.dtype)
        shape = node.shape if isinstance(node, np.ndarray) else _dimensions(node.shape)
        return f"an array ({dtype}, shape {shape})"
    return "None" if node is None else f"a value of type {type(node).__name__}"


def _dimensions(shape: Any) -> Any:
    return "unknown" if getattr(shape, "rank", 0) is None or shape is None else tuple(shape)


def interchangeable(expected: Any, actual: Any) -> bool:
    """Whether two containers pair their children beyond doubt, though their types may differ."""
    if is_dict(expected):
        return is_dict(actual)
    if is_record(expected):
        return is_record(actual) and actual._fields == expected._fields
    return isinstance(actual, tuple | list)


def _getter(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    """Like `itemgetter`, but always giving a sequence."""
    if len(keys) == 1:
        key = keys[0]
        return lambda container: (container[key],)
    if not keys:
        return lambda _: ()
    return itemgetter(*keys)


class Layout:
    """One nest, and how to flatten and pack values like it: paired by key, with no recursion."""

    def __init__(self, nest: Any) -> None:
        self.nest = nest
        found = list(leaves_with_paths(nest))
        self.paths: list[Path] = [path for path, _ in found]
        self.leaves: list[Any] = [leaf for _, leaf in found]

        # Opening a container appends its children to a list of nodes; these index that list.
        nodes: list[tuple[Path, Any]] = [((), nest)]
        self._openings: list[tuple[int, Any, int, Any, Path, Any]] = []
        for index, (path, node) in enumerate(nodes):
            if is_container(node):
                items = children(node)
                getter = _getter([key for key, _ in items]) if is_dict(node) else None
                self._openings.append((index, type(node), len(node), getter, path, node))
                nodes += [((*path, step), child) for step, child in items]
        opened = {path: index for index, (path, _) in enumerate(nodes)}
        self._pick_leaves = _getter([opened[path] for path in self.paths])

        # Packing appends each container after the leaves, innermost first.
        packed = {path: index for index, path in enumerate(self.paths)}
        self._closings: list[tuple[Any, Any]] = []
        for _, _, _, _, path, node in reversed(self._openings):
            members = [packed[(*path, step)] for step, _ in children(node)]
            self._closings.append((builder(node), _getter(members)))
            packed[path] = len(packed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.nest == other.nest

    def __hash__(self) -> int:
        return hash(tuple(self.paths))

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.nest,)

    def flatten(self, value: Any) -> Sequence[Any]:
        """The leaves of `value`. Refuses one whose containers are not the nest's."""
        nodes = [value]
        for index, container_type, length, getter, path, model in self._openings:
            node = nodes[index]
            is_usual = type(node) is container_type and len(node) == length
            if not is_usual and not _pairs(model, node):
                raise _container_misfit(model, node, path)
            try:
                nodes.extend(node if getter is None else getter(node))
            except KeyError:
                raise _container_misfit(model, node, path) from None
        return self._pick_leaves(nodes)

    def pack(self, leaves: Sequence[Any]) -> Any:
        """The nest with these leaves."""
        if not self._closings:
            return leaves[0]
        nodes = list(leaves)
        for build, members in self._closings:
            nodes.append(build(members(nodes)))
        return nodes[-1]


def _pairs(model: Any, node: Any) -> bool:
    if not interchangeable(model, node) or len(node) != len(model):
        return False
    return not is_dict(model) or all(key in node for key in model)


def _container_misfit(model: Any, node: Any, path: Path) -> SpecMismatchError:
    return refusal("container", describe(model), describe(node), f"pass {describe(model)}", path)
