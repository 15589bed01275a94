"""Chooses the `Encoding` for a pair of spaces and an agent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gymnasium import Space

from specbridge._core.codec import Codec
from specbridge._core.errors import refusal
from specbridge._core.leaf import Leaf
from specbridge._core.nests import Layout, Nest, is_dict
from specbridge._core.paths import ACTION, OBSERVATION
from specbridge.convert.spaces import MaxItems, space_parts
from specbridge.encoding.actions import ACTION_REFUSED, ActionMap, Grouping, map_actions
from specbridge.encoding.agents import NOT_ADAPTED, family_of
from specbridge.encoding.encoding import OBSERVATION_REFUSED, Encoding, MaskSource, Stage
from specbridge.encoding.masks import (
    SEPARATE_MASK,
    is_for_each_part,
    mask_leaf,
)
from specbridge.encoding.observations import Form, Route, fitted_routes, plain_routes

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent


def make_encoding(
    observation_space: Space[Any],
    action_space: Space[Any],
    *,
    for_agent: type[TFAgent] | None = None,
    action_mask: MaskSource = None,
    keep_images: bool = False,
    max_items: MaxItems = None,
) -> Encoding:
    """Makes the encoding that an adapter with these spaces and options has, with no environment.

    Args:
        observation_space: of one environment, not of a vector.
        action_space: likewise.
        for_agent, action_mask, keep_images, max_items: as for `to_py_env`.

    Returns:
        An `Encoding`. Every function that steps no environment takes it as `env`.

    Raises:
        SpecMismatchError: the agent cannot act in this space, or it is too large.
        UnsupportedSpaceError: a part of a space has no spec, or no limit.

    Example:
        >>> space = spaces.Dict(gear=spaces.Discrete(3), speed=spaces.Box(0, 9, (2,)))
        >>> sb.make_encoding(space, spaces.Discrete(3, start=-1), for_agent=DqnAgent)
        Encoding
          observation: float32 (5,), a vector of
            [0:3] observation['gear'], one-hot
            [3:5] observation['speed']
          action: int64 () in 0..2, as joint of
            action: int64 () in -1..1
    """
    parts = read_spaces(observation_space, action_space, max_items)
    return fit_encoding(*parts, for_agent, action_mask, keep_images)


def read_spaces(
    observation_space: Any, action_space: Any, max_items: MaxItems
) -> tuple[Nest, Nest]:
    # The paths of a mapping are the observation's.
    action_limit = None if isinstance(max_items, Mapping) else max_items
    observations = space_parts(observation_space, max_items, OBSERVATION)
    return observations, space_parts(action_space, action_limit, ACTION)


def fit_encoding(
    observations: Nest,
    actions: Nest,
    for_agent: Any,
    action_mask: MaskSource,
    keep_images: bool,
    stack_size: int | None = None,
) -> Encoding:
    """The encoding for these nests of parts. `stack_size` is that of a wrapper that stacks."""
    family = None if for_agent is None else family_of(for_agent)
    key = "action_mask" if callable(action_mask) else action_mask
    source, target = make_codecs(observations, actions)
    inputs, action_map = source.layout, map_actions(target.layout, family, key is not None)
    mask = None if key is None else _mask_route(action_mask, inputs, action_map)
    others = [i for i in range(len(inputs.leaves)) if mask is None or i not in mask.sources]
    if family is not None:
        routes = fitted_routes(inputs, others, family, keep_images, stack_size)
    else:
        routes = plain_routes(inputs)
        if len(others) < len(inputs.leaves):
            del routes[key]
    if mask is not None:
        routes = {"action_mask": mask, "observation": routes}
    return Encoding(source, target, (Stage(inputs, Layout(routes), action_map),), key)


def _mask_route(key: MaskSource, inputs: Layout, actions: ActionMap) -> Route:
    """The route of the mask that is `key` of the observation, or else separate from it."""
    shown = actions.shown.nest
    if not isinstance(shown, Leaf) or not shown.is_discrete or shown.shape:
        fix = "pass for_agent to join discrete parts; other actions cannot be masked"
        raise refusal(
            "action mask", "one discrete action", "another kind", fix, ACTION, NOT_ADAPTED
        )
    mask = mask_leaf(shown.category_counts()[0])
    if not is_dict(inputs.nest) or key not in inputs.nest:
        return Route(Form.MASK, (SEPARATE_MASK,), mask)
    sources = tuple(i for i, path in enumerate(inputs.paths) if path[0] == key)
    if is_for_each_part(inputs.nest[key], actions.counts, (*OBSERVATION, key)):
        return Route(Form.PART_MASKS, sources, mask, tuple(actions.counts))
    return Route(Form.MASK, sources, mask)


def identity_encoding(observations: Nest, actions: Nest) -> Encoding:
    """The encoding that checks and copies, and keeps every spec."""
    source, target = make_codecs(observations, actions)
    routes = Layout(plain_routes(source.layout, lambda leaf: leaf))
    same = ActionMap(target.layout, tuple(target.leaves), Grouping.LEAVES, target.layout)
    return Encoding(source, target, (Stage(source.layout, routes, same),))


def make_codecs(observations: Nest, actions: Nest) -> tuple[Codec, Codec]:
    source = Codec(observations, OBSERVATION, OBSERVATION_REFUSED)
    return source, Codec(actions, ACTION, ACTION_REFUSED)
