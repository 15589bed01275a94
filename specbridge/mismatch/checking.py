"""`check_env`: runs an environment with random actions and collects its distinct problems."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tree
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import TimeLimit

from specbridge.convert import sources
from specbridge.convert.casting import at_index, first_index
from specbridge.convert.coder import Coder
from specbridge.convert.compounds import UnknownPart
from specbridge.convert.leaf import Leaf, Shape
from specbridge.convert.misfit import Misfit, Mismatch
from specbridge.convert.nests import describe, is_dict, leaves_with_paths
from specbridge.convert.paths import ACTION, OBSERVATION, REWARD, Field, Path, quote
from specbridge.convert.spaces import spec_leaves, unsupported_fix
from specbridge.convert.specs import to_gym_space
from specbridge.mismatch.diffing import as_parts
from specbridge.mismatch.report import Diff
from specbridge.mismatch.rules import ExactRule, MemberRule
from specbridge.mismatch.walk import find_mismatches


def check_env(env: Any, *, steps: int = 200, seed: int = 0) -> Diff:
    """Runs a Gymnasium, old-gym or TF-Agents environment, or an id, and returns its problems.

    Each has the step at which it first showed; step 0 is the first reset. An exception of the
    environment's own is not caught.
    """
    run = _Run()
    if sources.is_py_env(env) or sources.is_tf_env(env):
        _check_tf_agents(env, run, steps, seed)
    elif isinstance(env, str):
        with sources.as_gymnasium(env) as made:
            _check_gymnasium(made, run, steps, seed)
    else:
        _check_gymnasium(sources.as_gymnasium(env), run, steps, seed)
    return Diff(run.problems.values())


def unbounded_actions(parts: Any) -> Iterator[Mismatch]:
    """Action leaves with an infinite bound, for which agents silently give NaN."""
    for path, leaf in leaves_with_paths(parts, ACTION):
        if isinstance(leaf, Leaf) and leaf.is_numeric and leaf.dtype != bool:
            # Agents act in float32, and an integer Box stores infinity as its dtype's extreme.
            limit: Any = (
                np.finfo(np.float32).max if leaf.dtype.kind == "f" else np.iinfo(np.int32).max
            )
            low, high = (bound.astype(np.float64) for bound in leaf.bounds())
            unbounded = (low <= -float(limit)) | (high >= float(limit))
            if not leaf.is_discrete and unbounded.any():
                index = first_index(unbounded)
                fix = (
                    "declare finite bounds, or wrap the environment in "
                    "gymnasium.wrappers.TransformAction(env, lambda a: a, Box(low, high, shape))"
                )
                found = f"{low[index]}..{high[index]}{at_index(index)}"
                yield Mismatch(path, "infinite bound", "finite bounds", found, fix)


def wrong_autoreset_mode(env: VectorEnv[Any, Any, Any]) -> Iterator[Mismatch]:
    """Only NEXT_STEP matches TF-Agents' idle step between episodes."""
    # `metadata` is shared between instances and may be another's, so the attribute comes first.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
    if mode is not AutoresetMode.NEXT_STEP:
        fix = (
            "build it with autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP "
            "(in make_vec, through vector_kwargs)"
        )
        yield Mismatch((Field("autoreset_mode"),), "autoreset", "NEXT_STEP", mode.name, fix)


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

    def watch_for_reuse(self, observation: Any) -> None:
        """Notes the parts of the previous observation that changed after it was returned."""
        for path, now in leaves_with_paths(self._previous, OBSERVATION):
            then = self._previous_copy.get(path)
            if then is not None and np.asarray(now).tobytes() != then:
                found = "the previous observation, changed in place"
                fix = "return a copy; drivers would record the next observation for this one"
                self.note([Mismatch(path, "reused array", "a new array", found, fix)])
        self._previous = observation
        self._previous_copy = {
            path: leaf.tobytes()
            for path, leaf in leaves_with_paths(observation, OBSERVATION)
            if isinstance(leaf, np.ndarray)
        }

    def check_reward(self, reward: Any, outer: Shape) -> None:
        is_numeric = isinstance(reward, int | float) or hasattr(reward, "dtype")
        values = np.asarray(reward if is_numeric else None)
        if values.dtype.kind not in "biuf" or values.shape != outer:
            found = describe(reward)
        elif not np.isfinite(values).all():
            found = str(values[first_index(~np.isfinite(values))])
        else:
            return
        self.note([Mismatch(REWARD, "reward", "one finite number", found, "return a finite float")])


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
    if is_vector and (wrong_mode := list(wrong_autoreset_mode(env))):
        run.note(wrong_mode)
        return
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)

    def observe(observation: Any) -> None:
        run.note(find_mismatches(observation_parts, observation, MemberRule(outer), OBSERVATION))
        run.watch_for_reuse(observation)

    def reset(**options: Any) -> Any:
        result = env.reset(**options)
        if misfit := sources.reset_misfit(result):
            run.note([misfit.mismatch])
        has_info = isinstance(result, tuple) and len(result) > 1 and is_dict(result[-1])
        observe(result[0] if has_info else result)
        return result[-1] if has_info else {}

    info, started = reset(seed=seed), 0
    for run.step in range(1, steps + 1):
        try:
            result = env.step(_sample_allowed(actions, info))
        except Misfit as misfit:
            run.note([misfit.mismatch])
            return
        if not isinstance(result, tuple) or len(result) != 5:
            run.note([sources.step_misfit(result).mismatch])
            if not isinstance(result, tuple | list) or len(result) < 4:
                return
        observation, reward, *flags, info = result
        observe(observation)
        run.check_reward(reward, outer)
        run.note(_wrong_step_fields(flags, info, outer))
        is_over = run.step - started == time_limit or any(np.any(flag) for flag in flags)
        if is_over and not is_vector:
            info, started = reset(), run.step


def _unsupported(parts: Any, root: Path) -> Iterator[Mismatch]:
    for path, part in leaves_with_paths(parts, root):
        if isinstance(part, UnknownPart):
            found, fix = type(part.space).__name__, unsupported_fix(part.space)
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
    if not is_dict(info):
        yield Mismatch((Field("info"),), "return value", "a dict", describe(info), "return {}")


def _check_tf_agents(env: Any, run: _Run, steps: int, seed: int) -> None:
    env = getattr(env, "pyenv", env)
    outer = (env.batch_size,) if env.batched else ()
    time_step_parts = as_parts(env.time_step_spec())
    action_coder = Coder(spec_leaves(env.action_spec()))
    run.note(unbounded_actions(action_coder.parts))
    actions = to_gym_space(env.action_spec())
    actions.seed(seed)
    if sources.is_py_env(env):
        sources.seed_py_env(env, seed)

    def sample_action() -> Any:
        rows = [tree.flatten(actions.sample()) for _ in range(outer[0] if outer else 1)]
        columns = [np.stack(column) for column in zip(*rows, strict=True)]
        return action_coder.layout.pack([c if outer else c[0, ...] for c in columns])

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
        run.watch_for_reuse(time_step.observation)
        step_type = np.asarray(time_step.step_type)
        if np.any((step_type != sources.FIRST) & (was_last | (run.step == 0))):
            run.note([_no_restart(run.step)])
        was_last = step_type == sources.LAST


def _no_restart(step: int) -> Mismatch:
    fix = "pass handle_auto_reset=True to PyEnvironment.__init__, or reset in _step after LAST"
    if step == 0:
        fix = "return ts.restart(observation) from _reset"
    expected = "FIRST after LAST" if step else "FIRST from reset()"
    return Mismatch((Field("step_type"),), "no restart", expected, "MID or LAST", fix)
