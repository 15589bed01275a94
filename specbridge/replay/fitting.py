"""Checks that an agent fits an environment, and gives the schema of what it collects."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from specbridge._core.arguments import derives_from, whole_number
from specbridge._core.codec import Codec
from specbridge._core.errors import Mismatch, UnsupportedSpaceError, refusal, refuse_any
from specbridge._core.leaf import Kind, Leaf, category
from specbridge._core.nests import describe, is_container, leaves_with_paths, map_leaves
from specbridge._core.paths import ACTION, OBSERVATION, REWARD
from specbridge._core.walk import find_mismatches
from specbridge.convert.spaces import spec_leaves
from specbridge.encoding.actions import Grouping
from specbridge.encoding.agents import traits_of
from specbridge.encoding.encoding import Encoding, is_marked
from specbridge.encoding.making import identity_encoding
from specbridge.envs import sources
from specbridge.envs.inspection import batch_mismatches
from specbridge.envs.wrappers import require_encoding, seen_encoding
from specbridge.mismatch.rules import ExactRule, range_mismatch
from specbridge.replay.schema import Schema
from specbridge.replay.window_rule import WindowRule

NEEDS_NUM_STEPS = (
    "This agent has no train_sequence_length. Pass num_steps, the length of the sequences that it "
    "is to train on, or train on a local buffer's episodes() or gather_all()."
)


def collect_data_spec(agent: Any) -> Any:
    if not derives_from(agent, "tf_agents", "TFAgent"):
        raise TypeError(
            f"Expected an agent as the first argument, found {describe(agent)}. "
            "Pass the agent itself; the buffer takes data_spec from agent.collect_data_spec."
        )
    return agent.collect_data_spec


def fixed_window_length(agent: Any, num_steps: int | None) -> int:
    """The one window length of a buffer that has only one: as given, or else the agent's."""
    if num_steps is not None:
        return whole_number("num_steps", num_steps)
    if agent.train_sequence_length is None and not traits_of(type(agent)).takes_single_steps:
        raise ValueError(NEEDS_NUM_STEPS)
    return int(agent.train_sequence_length or 1)


def schema_for(agent: Any, env: Any) -> Schema:
    """The steps that `agent` collects from `env`. Refuses a pair that would corrupt training."""
    step = spec_leaves(collect_data_spec(agent))
    if env is None:
        encoding = identity_encoding(
            step.observation, map_leaves(_enforcing_integer_bounds, step.action)
        )
        hidden_by = (
            "An adapter"
            if is_marked((agent.time_step_spec.observation, agent.action_spec))
            else None
        )
        encoding, num_envs = dataclasses.replace(encoding, hidden_by=hidden_by), 1
    elif sources.is_tf_agents_env(env):
        refuse_any(batch_mismatches(env), "The environment's rows would be corrupt.")
        encoding, num_envs = seen_encoding(env), env.batch_size or 1
        _require_fit(step, encoding, env.action_spec(), env.time_step_spec().reward)
    else:
        encoding, num_envs = require_encoding(env), getattr(env, "num_envs", 1)
        _require_fit(step, encoding, encoding.action_spec(), encoding.time_step_spec().reward)
    _require_sound_normalizer(agent, step, encoding)
    step_type = category(3, dtype=step.step_type.dtype)
    action = map_leaves(_enforcing_integer_bounds, step.action)
    step = step._replace(
        step_type=step_type,
        next_step_type=step_type,
        observation=encoding.shown.nest,
        action=action,
    )
    for path, leaf in leaves_with_paths(step):
        if not leaf.is_numeric:
            raise UnsupportedSpaceError(path, "buffers hold numbers; encode text as a Text space.")
    rule = WindowRule(agent.train_sequence_length, traits_of(type(agent)).idle)
    outer_rank = getattr(getattr(agent, "_as_trajectory", None), "_num_outer_dims", 2)
    codec = Codec(step, (), "add_batch stored nothing.")
    return Schema(agent.collect_data_spec, codec, int(num_envs), rule, encoding, outer_rank != 1)


def _enforcing_integer_bounds(leaf: Leaf) -> Leaf:
    is_counted = leaf.dtype.kind in "iu" and leaf.low is not None
    return dataclasses.replace(leaf, kind=Kind.CATEGORY) if is_counted else leaf


class _FitRule(ExactRule):
    """The environment's leaf against the agent's. Bounds matter only where values would escape."""

    def __init__(self, is_action: bool) -> None:
        super().__init__()
        self._is_action = is_action

    def compare_bounds(self, expected: Any, actual: Any) -> Iterator[Mismatch]:
        if expected.is_numeric and (self._is_action or expected.is_discrete):
            inner, outer = (actual, expected) if self._is_action else (expected, actual)
            (low, high), (least, greatest) = inner.bounds(), outer.bounds()
            yield from range_mismatch(expected, actual, (low < least) | (high > greatest), "")


def _require_fit(step: Any, encoding: Encoding, action_spec: Any, reward_spec: Any) -> None:
    found = [
        *find_mismatches(encoding.shown.nest, step.observation, _FitRule(False), OBSERVATION),
        *find_mismatches(spec_leaves(action_spec), step.action, _FitRule(True), ACTION),
        *find_mismatches(spec_leaves(reward_spec), step.reward, _FitRule(False), REWARD),
    ]
    fix = "build the agent from env.time_step_spec() and env.action_spec() of this environment"
    context = "The agent does not fit (expected is the environment's, found is the agent's)."
    refuse_any(found, context, fix)


def _require_sound_normalizer(agent: Any, step: Any, encoding: Encoding) -> None:
    """PPO normalises every leaf of the observation, and casts it back to its dtype."""
    if getattr(agent, "_observation_normalizer", None) is None:
        return
    fix = "build the agent with normalize_observations=False"
    splits_mask = derives_from(agent.actor_net, "tf_agents", "MaskSplitterNetwork")
    if splits_mask or encoding.mask_position is not None:
        context = "PPO would normalise the action mask too, and then take illegal actions."
        raise refusal(
            "action mask", "a mask of 0 and 1", "a normalised one", fix, OBSERVATION, context
        )
    if (
        not is_container(step.observation)
        or encoding.stages[-1].actions.grouping is Grouping.LEAVES
    ):
        fix = f"adapt the environment with for_agent=PPOAgent alone, which gives float32, or {fix}"
    integers = (
        Mismatch(path, "dtype", "a float", leaf.dtype.name, fix)
        for path, leaf in leaves_with_paths(step.observation, OBSERVATION)
        if leaf.dtype.kind != "f"
    )
    refuse_any(
        integers, "PPO would normalise integer observations and round them, destroying them."
    )
