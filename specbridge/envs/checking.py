"""`check_env`: runs an environment with random actions and collects its distinct problems."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tree
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from specbridge._core.arguments import FIRST, LAST
from specbridge._core.casting import element_refusal
from specbridge._core.codec import Codec
from specbridge._core.errors import Diff, Mismatch, SpecMismatchError
from specbridge._core.leaf import Leaf, Shape
from specbridge._core.nests import describe, is_container, is_dict, leaves_with_paths
from specbridge._core.paths import ACTION, OBSERVATION, REWARD, Field, Path, quote
from specbridge._core.walk import find_mismatches
from specbridge.convert.compounds import UnknownPart
from specbridge.convert.spaces import spec_leaves, unsupported_fix
from specbridge.convert.specs import to_gym_space
from specbridge.encoding.actions import unbounded_actions
from specbridge.envs import sources
from specbridge.envs.inspection import batch_mismatches, innermost, is_bandit, reward_shape
from specbridge.envs.journal import journal_of
from specbridge.envs.results import (
    cast_reward,
    is_info,
    reset_mismatches,
    same_step_restarts,
    step_refusal,
)
from specbridge.mismatch.diffing import as_parts
from specbridge.mismatch.rules import ExactRule, MemberRule


def check_env(env: sources.AnyEnv, *, steps: int = 200, seed: int = 0) -> Diff:
    """Runs an environment with random actions, and finds its problems.

    Args:
        env: an id, or an environment of Gymnasium, of old gym or of TF-Agents.
        steps: how many steps to take.
        seed: for the environment and for the actions.

    Returns:
        Each distinct problem once, with the step at which it first showed; step 0 is the first
        reset. An exception of the environment's own is not caught.

    Example:
        >>> sb.check_env("CartPole-v1")
        no mismatches
    """
    run = _Run()
    if sources.is_tf_agents_env(env):
        _check_tf_agents(env, run, steps, seed)
    elif isinstance(env, str):
        with sources.as_gymnasium(env) as made:
            _check_gymnasium(made, run, steps, seed)
    else:
        journal_of(innermost(env)).time_step = None  # For any adapter that it already has.
        _check_gymnasium(sources.as_gymnasium(env), run, steps, seed)
    return Diff(run.problems.values())


class _Run:
    """The problems so far, the first of each kind at each path."""

    def __init__(self) -> None:
        self.problems: dict[tuple[Path, str], Mismatch] = {}
        self.step = 0
        self._previous: Any = ()
        self._previous_copy: dict[Path, Any] = {}

    def note(self, mismatches: Iterable[Mismatch]) -> None:
        for mismatch in mismatches:
            dated = dataclasses.replace(mismatch, step=self.step)
            self.problems.setdefault((mismatch.path, mismatch.kind), dated)

    def watch(self, observation: Any) -> None:
        """Notes infinite numbers, and parts of the previous observation that have since changed."""
        for path, now in leaves_with_paths(self._previous, OBSERVATION):
            then = self._previous_copy.get(path)
            if then is not None and np.asarray(now).tobytes() != then:
                found = "the previous observation, changed in place"
                fix = "return a copy; drivers would record the next observation for this one"
                self.note([Mismatch(path, "reused array", "a new array", found, fix)])
        self._previous = observation
        for path, leaf in leaves_with_paths(observation, OBSERVATION):
            if (
                isinstance(leaf, float | np.floating | np.ndarray)
                and np.asarray(leaf).dtype.kind == "f"
                and np.isinf(leaf).any()
            ):
                fix = "return finite numbers; an infinite one makes every loss NaN"
                self.note(
                    element_refusal(
                        "value", "a finite number", np.asarray(leaf), np.isinf(leaf), fix, path
                    ).diff
                )
        self._previous_copy = {
            path: leaf.tobytes()
            for path, leaf in leaves_with_paths(observation, OBSERVATION)
            if isinstance(leaf, np.ndarray)
        }

    def check_reward(self, reward: Any, outer: Shape, shape: Shape = ()) -> None:
        # The adapters would cast a list, but Gymnasium and TF-Agents do not.
        is_sound = not is_container(reward) and np.shape(reward) == outer + shape
        try:
            cast_reward(reward, outer, shape)
            found = describe(reward)
        except SpecMismatchError as error:
            is_sound, found = False, error.diff.mismatches[0].actual
        if not is_sound:
            self.note(
                [Mismatch(REWARD, "reward", "one finite number", found, "return a finite float")]
            )


def _check_gymnasium(env: Any, run: _Run, steps: int, seed: int) -> None:
    time_limit = None
    if type(env) is TimeLimit:  # It would crash on the very faults that we are here to name.
        env, time_limit = env.env, env._max_episode_steps
    is_vector = isinstance(env, VectorEnv)
    outer = (env.num_envs,) if is_vector else ()
    observation_parts, action_parts = as_parts(sources.single_spaces(env))
    run.note(_unsupported(observation_parts, OBSERVATION))
    run.note(_unsupported(action_parts, ACTION))
    run.note(unbounded_actions(action_parts))
    if wrong := list(batch_mismatches(env)):
        run.note(wrong)
        return
    rewards = reward_shape(env)
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)

    def observe(observation: Any) -> None:
        run.note(find_mismatches(observation_parts, observation, MemberRule(outer), OBSERVATION))
        run.watch(observation)

    def reset(**options: Any) -> Any:
        result = env.reset(**options)
        run.note(reset_mismatches(result))
        has_info = isinstance(result, tuple) and len(result) > 1 and is_info(result[-1])
        observe(result[0] if has_info else result)
        return result[-1] if has_info else {}

    info, started = reset(seed=seed), 0
    for run.step in range(1, steps + 1):
        try:
            result = env.step(_sample_allowed(actions, info))
        except SpecMismatchError as error:
            run.note(error.diff)
            return
        if not isinstance(result, tuple) or len(result) != 5:
            run.note(step_refusal(result).diff)
            if not isinstance(result, tuple | list) or len(result) < 4:
                return
        observation, reward, *flags, info = result
        observe(observation)
        run.check_reward(reward, outer, rewards)
        run.note(_wrong_step_fields(flags, info, outer))
        is_over = run.step - started == time_limit or any(np.any(flag) for flag in flags)
        if is_over and is_vector:
            run.note(same_step_restarts(info))
        elif is_over:
            info, started = reset(), run.step


def _unsupported(parts: Any, root: Path) -> Iterator[Mismatch]:
    for path, part in leaves_with_paths(parts, root):
        if isinstance(part, UnknownPart):
            keys = list(parts) if is_dict(parts) and root == OBSERVATION else []
            found, fix = type(part.space).__name__, unsupported_fix(part.space, path[1:], keys)
            yield Mismatch(path, "unsupported space", "a space that has a spec", found, fix)


def _sample_allowed(actions: Any, info: Any) -> Any:
    """A random action, within the mask if there is one: some environments raise outside it."""
    mask = info.get("action_mask") if is_dict(info) else None
    if isinstance(actions, spaces.Discrete) and np.shape(mask) == (actions.n,):
        return actions.sample(np.asarray(mask, bool).astype(np.int8))
    return actions.sample()


def _wrong_step_fields(flags: list[Any], info: Any, outer: Shape) -> Iterator[Mismatch]:
    for name, flag in zip(("terminated", "truncated"), flags, strict=False):
        if np.shape(flag) != outer or np.asarray(flag).dtype != bool:
            yield Mismatch((Field(name),), "return value", "a bool", quote(flag), "return a bool")
    if not is_info(info):
        yield Mismatch((Field("info"),), "return value", "a dict", describe(info), "return {}")


def _check_tf_agents(env: Any, run: _Run, steps: int, seed: int) -> None:
    env = env.pyenv if sources.only_calls_pyenv(env) else env
    outer = (env.batch_size,) if env.batched else ()
    run.note(batch_mismatches(env))
    time_step_parts = as_parts(env.time_step_spec())
    action_codec = Codec(spec_leaves(env.action_spec()))
    run.note(unbounded_actions(action_codec.parts))
    actions = to_gym_space(env.action_spec())
    actions.seed(seed)
    if sources.is_py_env(env):
        sources.seed_py_env(env, seed)

    def sample_action() -> Any:
        rows = [tree.flatten(actions.sample()) for _ in range(outer[0] if outer else 1)]
        columns = [np.stack(column) for column in zip(*rows, strict=True)]
        return action_codec.layout.pack([c if outer else c[0, ...] for c in columns])

    was_last: Any = False
    time_step = env.reset()
    for run.step in range(steps + 1):
        if run.step:
            time_step = env.step(sample_action())
        if getattr(time_step, "_fields", None) != time_step_parts._fields:
            path = (Field("step()" if run.step else "reset()"),)
            fix = "return ts.restart(...), ts.transition(...) or ts.termination(...)"
            run.note([Mismatch(path, "return value", "a TimeStep", describe(time_step), fix)])
            return
        found = find_mismatches(time_step_parts, time_step, ExactRule(outer))
        if isinstance(time_step_parts.reward, Leaf) and not time_step_parts.reward.shape:
            found = [m for m in found if (m.path, m.kind) != (REWARD, "bound")]
            if not any(mismatch.path == REWARD for mismatch in found):
                run.check_reward(time_step.reward, outer)
        run.note(found)
        run.watch(time_step.observation)
        step_type = np.asarray(time_step.step_type)
        if np.any((step_type != FIRST) & (was_last | (run.step == 0))):
            run.note([_no_restart(run.step)])
        was_last = (step_type == LAST) & (not is_bandit(env))


def _no_restart(step: int) -> Mismatch:
    fix = "pass handle_auto_reset=True to PyEnvironment.__init__, or reset in _step after LAST"
    if step == 0:
        fix = "return ts.restart(observation) from _reset"
    expected = "FIRST after LAST" if step else "FIRST from reset()"
    return Mismatch((Field("step_type"),), "no restart", expected, "MID or LAST", fix)
