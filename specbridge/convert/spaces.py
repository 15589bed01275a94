"""Reads a space, of Gymnasium or of the old gym package, as a nest of parts."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from specbridge._core.arguments import whole_number
from specbridge._core.codec import Codec
from specbridge._core.errors import UnsupportedSpaceError
from specbridge._core.leaf import Kind, Leaf, bounded, is_spec, leaf_of_spec
from specbridge._core.nests import Nest, check_depth, check_extent, describe, map_with_path
from specbridge._core.paths import Path, quote
from specbridge.convert import compounds

MAX_TEXT_LENGTH = 1_000_000

MaxItems = int | Mapping[Any, int] | None


def register_space(
    cls: type[Space[Any]],
    as_space: Callable[[Any], Space[Any]],
    *,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
) -> None:
    """Teaches every function the custom space `cls` and its subclasses.

    Args:
        cls: a subclass of `Space`.
        as_space: gives the standard space that stands for an instance.
        encode: turns a value into a member of that space. By default it changes nothing.
        decode: turns a member back.

    Raises:
        TypeError: `cls` is no space class, or `as_space` is no function.

    Example:
        >>> class Compass(spaces.Space): ...
        >>> sb.register_space(Compass, lambda _: spaces.Discrete(4), encode="NESW".index)
        >>> sb.codec(Compass()).encode("S")
        array(2)
    """
    if not isinstance(cls, type) or not _standard_name(cls.__mro__[0]):
        raise TypeError(f"register_space takes a subclass of Space, not {quote(cls)}.")
    if not callable(as_space):
        raise TypeError("as_space must be a function: pass `lambda space: <a standard space>`.")
    compounds.REGISTERED[cls] = compounds.Registration(
        as_space, encode or _unchanged, decode or _unchanged
    )


def _unchanged(value: Any) -> Any:
    return value


@functools.cache
def _standard_name(cls: type) -> str:
    """The nearest standard space class. Going by name serves old gym without importing it."""
    packages = ("gymnasium.spaces.", "gym.spaces.")
    return next((base.__name__ for base in cls.__mro__ if base.__module__.startswith(packages)), "")


def is_space(node: Any) -> bool:
    return bool(_standard_name(node.__class__))


def _subspaces(space: Any) -> Iterable[tuple[Any, Any]] | None:
    name = _standard_name(space.__class__)
    if name in ("Tuple", "OneOf"):
        return enumerate(space.spaces)
    if name == "Sequence":
        return [("items", space.feature_space)]
    return space.spaces.items() if name == "Dict" else None


class SpaceReader:
    """Turns spaces into parts. A lenient reader needs no `max_items` and refuses no space."""

    def __init__(self, max_items: MaxItems = None, *, lenient: bool = False, root: Path = ()):
        self._lenient = lenient
        self._root = root
        self._keys: list[Any] = []
        given = max_items.items() if isinstance(max_items, Mapping) else [((), max_items)]
        self._limits = {
            _steps(path): whole_number("max_items", n) for path, n in given if n is not None
        }
        self.unused_limits = set(self._limits) - {()}

    def read(self, space: Any, path: Path = ()) -> Any:
        check_depth(path)
        if not path:
            check_extent(space, _subspaces)
        for base in type(space).__mro__:
            if base in compounds.REGISTERED:
                standard = compounds.REGISTERED[base].as_space(space)
                if isinstance(standard, base):
                    raise self._refusal(path, f"as_space returned a {base.__name__} again.")
                return compounds.RegisteredPart(space, base, self._codec(standard, path))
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
                self._keys = self._keys if path else list(space.spaces)
                return {key: self.read(sub, (*path, key)) for key, sub in space.spaces.items()}
            case "Tuple":
                return tuple(self.read(sub, (*path, i)) for i, sub in enumerate(space.spaces))
            case "Text":
                if space.max_length > MAX_TEXT_LENGTH and not self._lenient:
                    reason = f"every value is padded to max_length; keep it to {MAX_TEXT_LENGTH:,}."
                    raise self._refusal(path, reason)
                return compounds.TextPart(
                    space, space.max_length if space.max_length <= MAX_TEXT_LENGTH else None
                )
            case "Sequence":
                item = self._codec(space.feature_space, (*path, "items"))
                return compounds.SequencePart(space, item, self._limit(path))
            case "Graph":
                return self._graph(space, path)
            case "OneOf":
                options = enumerate(space.spaces)
                codecs = [self._codec(sub, (*path, "options", i)) for i, sub in options]
                return compounds.OneOfPart(space, codecs)
            case "":
                raise self._refusal(path, f"expected a Gymnasium space, found {describe(space)}.")
        return self._unregistered(space, path)

    def _codec(self, space: Any, path: Path) -> Codec:
        return Codec(self.read(space, path))

    def _graph(self, space: Any, path: Path) -> compounds.GraphPart:
        nodes, edges = (*path, "nodes"), (*path, "edges")
        node = self._codec(space.node_space, nodes)
        if space.edge_space is None:
            return compounds.GraphPart(space, node, self._limit(nodes), None, None)
        edge = self._codec(space.edge_space, edges)
        return compounds.GraphPart(space, node, self._limit(nodes), edge, self._limit(edges))

    def _unregistered(self, space: Any, path: Path) -> Any:
        if space.shape is not None and space.dtype is not None and space.dtype.kind in "biuf":
            return Leaf(tuple(space.shape), space.dtype, kind=Kind.DECLARED)
        if self._lenient:
            return compounds.UnknownPart(space)
        fix = unsupported_fix(space, path, self._keys)
        raise self._refusal(path, f"{type(space).__name__} has no spec; {fix}.")

    def _limit(self, path: Path) -> int | None:
        """The limit given for `path`, or else for the nearest place that holds it."""
        steps = _steps(path)
        for length in range(len(steps), -1, -1):
            if steps[:length] in self._limits:
                self.unused_limits.discard(steps[:length])
                return self._limits[steps[:length]]
        if self._lenient:
            return None
        raise self._refusal(path, "this space has no size limit; pass max_items=<most items>.")

    def _refusal(self, path: Path, reason: str) -> UnsupportedSpaceError:
        return UnsupportedSpaceError(self._root + path, reason)


def unsupported_fix(space: Any, path: Path, keys: Sequence[Any]) -> str:
    """`keys` are those of the outermost Dict, which holds the space at `path`."""
    fix = (
        f"describe it with specbridge.register_space({type(space).__name__}, as_space, encode=...)"
    )
    if kept := [key for key in keys if key != path[0]]:
        return f"drop it with env = gymnasium.wrappers.FilterObservation(env, {kept}), or {fix}"
    return fix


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


def codec(space: Space[Any], *, max_items: MaxItems = None) -> Codec:
    """Makes the codec whose arrays fit `to_array_spec(space, max_items=max_items)`.

    Args:
        space: a space of Gymnasium or of old gym.
        max_items: the limit of each Sequence and Graph: a number, or a mapping from path to number.

    Returns:
        A `Codec`, with `encode(value)` and `decode(arrays)`.

    Raises:
        UnsupportedSpaceError: a part of the space has no spec, or no limit.

    Example:
        >>> sb.codec(spaces.Sequence(spaces.Discrete(9)), max_items=3).encode((7, 8))
        {'items': array([7, 8, 0]), 'length': array(2)}
    """
    return Codec(space_parts(space, max_items))


def space_parts(space: Any, max_items: MaxItems = None, root: Path = ()) -> Nest:
    """A space as a nest of parts. `root` is the path that errors start from."""
    reader = SpaceReader(max_items, root=root)
    parts = reader.read(space)
    if reader.unused_limits:
        names = ", ".join(sorted(quote(".".join(steps)) for steps in reader.unused_limits))
        raise ValueError(f"max_items names {names}, where it limits no Sequence or Graph.")
    return parts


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
