"""What a buffer stores for an agent and an environment, once they are known to fit."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import tree

from specbridge.convert import sources
from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Kind, Leaf, category
from specbridge.convert.misfit import Mismatch, UnsupportedSpaceError
from specbridge.convert.nests import describe, leaves_with_paths
from specbridge.convert.paths import ACTION, OBSERVATION, REWARD, quote
from specbridge.convert.spaces import spec_leaves
from specbridge.envs.adapter import PyAdapter
from specbridge.envs.factories import to_py_env
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.mismatch.rules import ExactRule, range_mismatch
from specbridge.mismatch.walk import find_mismatches


def positive(name: str, value: Any) -> int:
    """An argument that counts things, as an int. A whole float, such as 1e6, will do."""
    if type(value) is int and value > 0:
        return value
    try:
        number = (
            int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        )
    except TypeError:
        number = 0
    if number < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, not {quote(value)}.")
    return number


def collect_data_spec(agent: Any) -> Any:
    if not sources.derives_from(agent, "tf_agents", "TFAgent"):
        raise TypeError(
            f"Expected an agent as the first argument, found {describe(agent)}. "
            "Pass the agent itself; the buffer takes data_spec from agent.collect_data_spec."
        )
    return agent.collect_data_spec


def fixed_window_length(agent: Any, num_steps: int | None) -> int:
    """The one window length of a buffer that has only one: as given, or the agent's, or 1."""
    length = (agent.train_sequence_length or 1) if num_steps is None else num_steps
    return positive("num_steps", length)


class Contract:
    """The frames that `agent` collects from `env`. Refuses a pair that would corrupt training."""

    def __init__(self, agent: Any, env: Any) -> None:
        self.data_spec = collect_data_spec(agent)
        self.train_length: int | None = agent.train_sequence_length
        if isinstance(env, str):
            with to_py_env(env) as made:
                env = made
        elif not sources.is_py_env(env) and not sources.is_tf_env(env):
            env = to_py_env(env)
        self.num_envs = int(env.batch_size or 1)

        adapter = getattr(env, "pyenv", env)
        is_ours = isinstance(adapter, PyAdapter)
        # A spec cannot tell an integer Box, whose bounds are not enforced, from a discrete space.
        observation = adapter.observations.shown if is_ours else spec_leaves(env.observation_spec())
        frame = spec_leaves(self.data_spec)
        _require_fit(agent, frame, observation, env)
        step_type = category(3, dtype=frame.step_type.dtype)
        self.coder = Coder(
            frame._replace(
                step_type=step_type,
                next_step_type=step_type,
                observation=observation,
                action=tree.map_structure(_enforcing_integer_bounds, frame.action),
            )
        )
        paths = self.coder.layout.paths
        for path, leaf in zip(paths, self.coder.leaves, strict=True):
            if not leaf.is_numeric:
                raise UnsupportedSpaceError(
                    path, "buffers hold numbers; encode text as a Text space."
                )
        self.observation_positions = [i for i, path in enumerate(paths) if path[:1] == OBSERVATION]
        self.marker_positions = [
            paths.index((f,)) for f in ("step_type", "next_step_type", "discount")
        ]
        mask = (*OBSERVATION, "action_mask") if is_ours and adapter.observations.is_masked else None
        self.stackable_positions = [i for i in self.observation_positions if paths[i] != mask]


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


def _require_fit(agent: Any, frame: Any, observation: Any, env: Any) -> None:
    reward = spec_leaves(env.time_step_spec().reward)
    found = [
        *find_mismatches(observation, frame.observation, _FitRule(False), OBSERVATION),
        *find_mismatches(spec_leaves(env.action_spec()), frame.action, _FitRule(True), ACTION),
        *find_mismatches(reward, frame.reward, _FitRule(False), REWARD),
    ]
    if found:
        fix = "build the agent from env.time_step_spec() and env.action_spec() of this environment"
        context = "The agent does not fit (expected is the environment's, found is the agent's)."
        raise SpecMismatchError(Diff(dataclasses.replace(m, fix=fix) for m in found), context)
    if getattr(agent, "_observation_normalizer", None) is not None:
        fix = (
            "adapt the environment with for_agent=PPOAgent, which gives float32, "
            "or build the agent with normalize_observations=False"
        )
        if integers := Diff(
            Mismatch(path, "dtype", "a float", leaf.dtype.name, fix)
            for path, leaf in leaves_with_paths(frame.observation, OBSERVATION)
            if not np.issubdtype(leaf.dtype, np.floating)
        ):
            context = "PPO would normalise integer observations and round them, destroying them."
            raise SpecMismatchError(integers, context)
