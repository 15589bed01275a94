"""The converters between spaces and specs. TF-Agents' spec classes are made here alone."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from specbridge._core.errors import UnsupportedSpaceError
from specbridge._core.leaf import Kind, Leaf
from specbridge._core.nests import Nest, children, is_container, is_dict, map_with_path
from specbridge._core.paths import Path
from specbridge.convert.spaces import MaxItems, codec, spec_leaves


def to_array_spec(
    space: spaces.Space[Any], *, name: str | None = None, max_items: MaxItems = None
) -> Nest:
    """Converts a space to a nest of `ArraySpec`, with its shapes, dtypes and inclusive bounds.

    Args:
        space: a space of Gymnasium or of old gym.
        name: put before each spec's name, which is its path.
        max_items: the limit of each Sequence and Graph: a number, or a mapping from path to number.

    Returns:
        Specs in plain dicts and tuples. An infinite bound becomes the dtype's extreme.

    Raises:
        UnsupportedSpaceError: a part of the space has no spec, or no limit.

    Example:
        >>> sb.to_array_spec(spaces.Discrete(3, start=-1))
        BoundedArraySpec(shape=(), dtype=dtype('int64'), name=None, minimum=-1, maximum=1)
    """
    return array_specs(codec(space, max_items=max_items).encoded, name)


def to_tf_spec(
    space: spaces.Space[Any], *, name: str | None = None, max_items: MaxItems = None
) -> Nest:
    """Converts a space to a nest of `TensorSpec`.

    The arguments and errors are those of `to_array_spec`.

    Returns:
        Specs in plain dicts and tuples.

    Example:
        >>> sb.to_tf_spec(spaces.Dict(gear=spaces.Discrete(3)))["gear"].dtype
        tf.int64
    """
    specs = to_array_spec(space, name=name, max_items=max_items)
    from specbridge._tf import tf_agents

    return tf_agents.specs.from_spec(specs)


def to_gym_space(spec: Nest) -> spaces.Space[Any]:
    """Converts a nest of `ArraySpec` or `TensorSpec` to a Gymnasium space.

    Args:
        spec: a spec, or dicts, tuples, lists and namedtuples of them.

    Returns:
        Discrete for a bounded integer scalar, MultiBinary for an int8 array in 0..1, MultiDiscrete
        for a bounded int64 array, and Box for the rest. Lists and namedtuples become Tuple.

    Raises:
        UnsupportedSpaceError: a leaf is no spec, has no fixed shape, or holds no numbers.

    Example:
        >>> sb.to_gym_space(sb.to_tf_spec(spaces.Discrete(3, start=-1)))
        Discrete(3, start=-1)
    """
    return _space(spec_leaves(spec), ())


def array_specs(leaves: Any, name: str | None) -> Any:
    """A nest of leaves as a nest of `ArraySpec`."""
    name_of = _namer(name)
    return map_with_path(lambda path, leaf: array_spec(leaf, name_of(path)), leaves)


def array_spec(leaf: Leaf, name: str | None) -> Any:
    from specbridge._tf import tf_agents

    low, high = leaf.full_bounds() if np.ndim(leaf.low) else (leaf.low, leaf.high)
    if low is not None and leaf.shape and leaf.overflows_when_sampled:
        low, high = (bound.reshape(1) for bound in leaf.bounds())
    if low is None or leaf.dtype == bool:  # BoundedArraySpec cannot be bool.
        return tf_agents.specs.ArraySpec(leaf.shape, leaf.dtype, name)
    return tf_agents.specs.BoundedArraySpec(leaf.shape, leaf.dtype, low, high, name)


def _namer(prefix: str | None) -> Callable[[Path], str | None]:
    """Names leaves by their paths: valid as TensorFlow scopes, and each name once."""
    uses: Counter[str] = Counter()

    def name_of(path: Path) -> str | None:
        steps = [str(step) for step in ((prefix, *path) if prefix else path)]
        if not steps:
            return None
        name = re.sub(r"[^A-Za-z0-9_./]", "_", "/".join(steps))
        name = name if name[:1].isalnum() else f"x{name}"
        uses[name] += 1
        return name if uses[name] == 1 else f"{name}-{uses[name]}"

    return name_of


def _space(node: Any, path: Path) -> spaces.Space[Any]:
    if is_container(node):
        members: list[Any] = [
            (step, _space(child, (*path, step))) for step, child in children(node)
        ]
        if is_dict(node):
            return spaces.Dict(members)
        return spaces.Tuple(member for _, member in members)
    if not node.is_numeric:
        raise UnsupportedSpaceError(path, f"no space holds dtype {node.dtype}; use numbers.")
    low, high = node.full_bounds()
    if node.kind is Kind.FLAG:
        return spaces.MultiBinary(node.shape[0] if len(node.shape) == 1 else node.shape)
    if node.kind is Kind.CATEGORY and node.shape:
        return spaces.MultiDiscrete(high - low + 1, start=low, dtype=node.dtype)
    if node.kind is Kind.CATEGORY:
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low), dtype=node.dtype)
    if node.dtype == bool:
        return spaces.Box(0, 1, node.shape, node.dtype)
    if node.low is not None:
        return spaces.Box(low.copy(), high.copy(), node.shape, node.dtype)
    unsigned = node.dtype.kind == "u"
    limits = (low.copy(), high.copy()) if unsigned else (-np.inf, np.inf)
    box = spaces.Box(*limits, node.shape, node.dtype)
    # A Box always has bounds, so only a mark can bring this one back as a spec without them.
    vars(box)["stands_for_unbounded_spec"] = True
    return box
