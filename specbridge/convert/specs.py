"""The converters between spaces and specs. TF-Agents' spec classes are made here alone."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from specbridge.convert.leaf import Kind, Leaf
from specbridge.convert.misfit import UnsupportedSpaceError
from specbridge.convert.nests import children, is_container, is_dict, map_with_path
from specbridge.convert.paths import Path
from specbridge.convert.spaces import MaxItems, space_coder, spec_leaves


def to_array_spec(space: Any, *, name: str | None = None, max_items: MaxItems = None) -> Any:
    """A space as a nest of `ArraySpec`, with its shapes, dtypes and inclusive bounds.

    Each spec is named by its path, after `name`. An infinite bound becomes the dtype's extreme.
    `max_items` limits each Sequence and Graph: a number, or a mapping from path to number.
    """
    return array_specs(space_coder(space, max_items).encoded, name)


def to_tf_spec(space: Any, *, name: str | None = None, max_items: MaxItems = None) -> Any:
    """A space as a nest of `TensorSpec`; otherwise as `to_array_spec`."""
    array_spec = to_array_spec(space, name=name, max_items=max_items)
    from specbridge.runtime import tf_agents

    return tf_agents.specs.from_spec(array_spec)


def to_gym_space(spec: Any) -> spaces.Space[Any]:
    """A nest of either kind of spec as a Gymnasium space.

    A bounded integer scalar is Discrete, an int8 array in 0..1 is MultiBinary, a bounded int64
    array is MultiDiscrete, and the rest is Box. Lists and namedtuples become Tuple.
    """
    return _space(spec_leaves(spec), ())


def array_specs(leaves: Any, name: str | None) -> Any:
    """A nest of leaves as a nest of `ArraySpec`."""
    from specbridge.runtime import tf_agents

    name_of = _namer(name)

    def convert(path: Path, leaf: Leaf) -> Any:
        if leaf.low is None or leaf.dtype == bool:  # BoundedArraySpec cannot be bool.
            return tf_agents.specs.ArraySpec(leaf.shape, leaf.dtype, name_of(path))
        low, high = leaf.full_bounds() if leaf.low.ndim else leaf.bounds()
        return tf_agents.specs.BoundedArraySpec(leaf.shape, leaf.dtype, low, high, name_of(path))

    return map_with_path(convert, leaves)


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
