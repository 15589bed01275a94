"""Reads a space, of Gymnasium or of the old gym package, as a nest of parts."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from specbridge.convert import compounds
from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Kind, Leaf, bounded, is_spec, leaf_of_spec
from specbridge.convert.misfit import UnsupportedSpaceError
from specbridge.convert.nests import check_depth, check_extent, describe, map_with_path
from specbridge.convert.paths import Path, quote

MaxItems = int | Mapping[Any, int] | None


class _Registration(NamedTuple):
    as_space: Callable[[Any], Any]
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


_registered: dict[type, _Registration] = {}


def register_space(
    cls: type,
    as_space: Callable[[Any], Any],
    *,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
) -> None:
    """Teaches every function the custom space `cls` and its subclasses.

    `as_space(space)` returns the standard space that stands for it. `encode(value)` turns a value
    into a member of that space and `decode(member)` turns it back; by default both change nothing.
    """
    if not isinstance(cls, type) or not _standard_name(cls):
        raise TypeError(f"register_space takes a subclass of Space, not {quote(cls)}.")
    if not callable(as_space):
        raise TypeError("as_space must be a function: pass `lambda space: <a standard space>`.")
    _registered[cls] = _Registration(as_space, encode or _unchanged, decode or _unchanged)


def _unchanged(value: Any) -> Any:
    return value


@functools.cache
def _standard_name(cls: type) -> str:
    """The nearest standard space class. Going by name serves old gym without importing it."""
    packages = ("gymnasium.spaces.", "gym.spaces.")
    return next((base.__name__ for base in cls.__mro__ if base.__module__.startswith(packages)), "")


def is_space(node: Any) -> bool:
    return bool(_standard_name(node.__class__))


class SpaceReader:
    """Turns spaces into parts. A lenient reader needs no `max_items` and refuses no space."""

    def __init__(self, max_items: MaxItems = None, *, lenient: bool = False, root: Path = ()):
        self._lenient = lenient
        self._root = root
        given = (
            list(max_items.items()) if isinstance(max_items, Mapping) else [((), max_items or 0)]
        )
        self._limits = {} if max_items is None else {_steps(path): limit for path, limit in given}
        self.unused_limits = set(self._limits) - {()}
        for limit in self._limits.values():
            if not isinstance(limit, int | np.integer) or limit < 1:
                raise ValueError(f"max_items must be a whole number from 1 up, not {quote(limit)}.")

    def read(self, space: Any, path: Path = ()) -> Any:
        check_depth(path)
        for base in type(space).__mro__:
            if base in _registered:
                as_space, encode, decode = _registered[base]
                standard = as_space(space)
                if isinstance(standard, base):
                    raise self._refusal(path, f"as_space returned a {base.__name__} again.")
                return compounds.RegisteredPart(space, self._coder(standard, path), encode, decode)
        match _standard_name(space.__class__):
            case "Box":
                # `to_gym_space` marks the boxes that stand for specs without bounds.
                if space.dtype == bool or getattr(space, "stands_for_unbounded_spec", False):
                    return _unbounded_box(space)
                return bounded(space.shape, space.dtype, space.low, space.high)
            case "Discrete":
                return _categories(space, space.n)
            case "MultiDiscrete":
                return _categories(space, space.nvec)
            case "MultiBinary":
                return bounded(space.shape, space.dtype, 0, 1, Kind.FLAG)
            case "Dict":
                return {key: self.read(sub, (*path, key)) for key, sub in space.spaces.items()}
            case "Tuple":
                return tuple(self.read(sub, (*path, i)) for i, sub in enumerate(space.spaces))
            case "Text":
                return compounds.TextPart(space)
            case "Sequence":
                item = self._coder(space.feature_space, (*path, "items"))
                return compounds.SequencePart(space, item, self._limit(path))
            case "Graph":
                return self._graph(space, path)
            case "OneOf":
                options = enumerate(space.spaces)
                coders = [self._coder(sub, (*path, "options", i)) for i, sub in options]
                return compounds.OneOfPart(space, coders)
            case "":
                raise self._refusal(path, f"expected a Gymnasium space, found {describe(space)}.")
        return self._unregistered(space, path)

    def _coder(self, space: Any, path: Path) -> Coder:
        return Coder(self.read(space, path))

    def _graph(self, space: Any, path: Path) -> compounds.GraphPart:
        nodes, edges = (*path, "nodes"), (*path, "edges")
        node = self._coder(space.node_space, nodes)
        if space.edge_space is None:
            return compounds.GraphPart(space, node, self._limit(nodes), None, None)
        edge = self._coder(space.edge_space, edges)
        return compounds.GraphPart(space, node, self._limit(nodes), edge, self._limit(edges))

    def _unregistered(self, space: Any, path: Path) -> Any:
        if space.shape is not None and space.dtype is not None and space.dtype.kind in "biuf":
            return Leaf(tuple(space.shape), space.dtype, kind=Kind.DECLARED)
        if self._lenient:
            return compounds.UnknownPart(space)
        raise self._refusal(path, f"{type(space).__name__} has no spec; {unsupported_fix(space)}.")

    def _limit(self, path: Path) -> int | None:
        """The limit given for `path`, or else for the nearest place that holds it."""
        steps = _steps(path)
        for length in range(len(steps), -1, -1):
            if steps[:length] in self._limits:
                self.unused_limits.discard(steps[:length])
                return int(self._limits[steps[:length]])
        if self._lenient:
            return None
        raise self._refusal(path, "this space has no size limit; pass max_items=<most items>.")

    def _refusal(self, path: Path, reason: str) -> UnsupportedSpaceError:
        return UnsupportedSpaceError(self._root + path, reason)


def unsupported_fix(space: Any) -> str:
    return (
        "drop it with gymnasium.wrappers.FilterObservation, or describe it with "
        f"specbridge.register_space({type(space).__name__}, as_space, encode=...)"
    )


def _steps(path: Any) -> tuple[str, ...]:
    """A path as a tuple, a key, or keys joined by dots or slashes, in one comparable form."""
    steps = path if isinstance(path, tuple) else (path,)
    return tuple(piece for step in steps for piece in re.split(r"[./]", str(step)))


def _unbounded_box(space: Any) -> Leaf:
    if space.dtype == bool and (space.low.any() or not space.high.all()):
        return bounded(space.shape, bool, space.low, space.high)
    return Leaf(space.shape, space.dtype)


def _categories(space: Any, counts: Any) -> Leaf:
    start = np.asarray(getattr(space, "start", 0)).astype(object)
    last = start + np.asarray(counts).astype(object) - 1
    return bounded(space.shape, space.dtype, start, last, Kind.CATEGORY)


def space_coder(space: Any, max_items: MaxItems = None, root: Path = ()) -> Coder:
    """The coder of a space. `root` is the path that errors start from."""
    reader = SpaceReader(max_items, root=root)
    parts = reader.read(space)
    if reader.unused_limits:
        names = ", ".join(sorted(quote(".".join(steps)) for steps in reader.unused_limits))
        raise ValueError(f"max_items names {names}, where it limits no Sequence or Graph.")
    return Coder(parts)


def spec_leaves(spec: Any) -> Any:
    """A nest of either kind of spec as a nest of leaves."""

    def read(path: Path, node: Any) -> Leaf:
        if not is_spec(node):
            reason = f"expected an ArraySpec or a TensorSpec, found {describe(node)}."
            raise UnsupportedSpaceError(path, reason)
        if getattr(node.shape, "rank", 0) is None or None in tuple(node.shape):
            raise UnsupportedSpaceError(path, f"shape {node.shape} is not fixed; give every size.")
        return leaf_of_spec(node)

    check_extent(spec)
    return map_with_path(read, spec)
