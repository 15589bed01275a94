"""A Gymnasium `Env` or `VectorEnv` as a `PyEnvironment`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from specbridge.convert.casting import ElementMisfit, extremes
from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array, Leaf
from specbridge.convert.misfit import Misfit
from specbridge.convert.paths import ACTION, OBSERVATION, REWARD
from specbridge.convert.sources import FIRST, LAST, MID, reset_misfit, single_spaces, step_misfit
from specbridge.convert.spaces import space_coder
from specbridge.envs.adapter import NOT_ADAPTED, STEP_REFUSED, Fitting, PyAdapter
from specbridge.mismatch.checking import wrong_autoreset_mode
from specbridge.mismatch.refusals import Gate, refusal
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.runtime import tf_agents

TimeStep = tf_agents.trajectories.TimeStep


def _constant(value: Any, dtype: Any) -> Array:
    array = np.array(value, dtype)
    array.flags.writeable = False  # Every step hands out the same one.
    return array


_FIRST, _MID, _LAST = (_constant(step_type, np.int32) for step_type in (FIRST, MID, LAST))
_ZERO, _ONE = _constant(0, np.float32), _constant(1, np.float32)
_NOT_IDLE = _constant(False, bool)
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class _GymAdapter(PyAdapter):
    _current_time_step: Any

    def __init__(self, env: Any, fitting: Fitting, batch_size: int | None) -> None:
        observation_space, action_space = single_spaces(env)
        # The paths of a mapping are the observation's.
        action_limit = None if isinstance(fitting.max_items, Mapping) else fitting.max_items
        coders = (
            space_coder(observation_space, fitting.max_items, OBSERVATION),
            space_coder(action_space, action_limit, ACTION),
        )
        super().__init__(env, coders, fitting, batch_size)
        reward = Coder(Leaf((), np.dtype(np.float32)))
        self._admit_reward = Gate(reward, self._outer, REWARD, STEP_REFUSED).admit
        self._next_seed: int | None = None
        self._info: Any = {}

    def seed(self, seed: int) -> None:
        """Seeds the next reset. Later episodes go on from it, and so differ from each other."""
        self._next_seed = int(seed)

    def get_info(self) -> Any:
        """The `info` of the last reset or step."""
        return self._info

    def _restart(self) -> Any:
        self._current_time_step = None
        seed, self._next_seed = self._next_seed, None
        result = self._env.reset() if seed is None else self._env.reset(seed=seed)
        if misfit := reset_misfit(result):
            raise refusal(misfit, STEP_REFUSED)
        observation, self._info = result
        return self._observe(observation, self._info, False)

    def _advance(self, action: Any) -> Any:
        try:
            result = self._env.step(action)
            # If what follows is refused, the episode cannot go on: the next step will reset.
            self._current_time_step = None
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise step_misfit(result)
        except Misfit as misfit:
            raise refusal(misfit, STEP_REFUSED) from None
        return result

    def _finite_reward(self, reward: Any) -> Array:
        (array,) = self._admit_reward(reward)
        if not all(map(math.isfinite, extremes(array))):
            fix = "return a finite reward"
            misfit = ElementMisfit("reward", "a finite number", array, np.isinf(array), fix)
            raise refusal(misfit.under(REWARD), STEP_REFUSED)
        return array.copy()


class SingleAdapter(_GymAdapter):
    """One environment. The step after LAST resets it."""

    def __init__(self, env: Any, fitting: Fitting) -> None:
        super().__init__(env, fitting, None)

    def _reset(self) -> Any:
        return TimeStep(_FIRST, _ZERO, _ONE, self._restart())

    def _step(self, action: Any) -> Any:
        if self._current_time_step.step_type is _LAST:
            return self._reset()
        observation, reward, terminated, truncated, info = self._advance(
            self._act(action, _NOT_IDLE)
        )
        self._info = info
        if isinstance(reward, float | int) and abs(reward) <= _LARGEST_REWARD:
            reward = np.array(reward, np.float32)
        else:
            reward = self._finite_reward(reward)
        is_last = bool(terminated or truncated)
        shown = self._observe(observation, info, is_last)
        return TimeStep(_LAST if is_last else _MID, reward, _ZERO if terminated else _ONE, shown)

    def render(self, mode: str = "rgb_array") -> Any:
        """The environment's picture, in the `render_mode` that it was made with, or else `mode`."""
        if self._env.render_mode is None:
            modes = self._env.metadata.get(
                "render_modes", self._env.metadata.get("render.modes", ())
            )
            if mode not in modes:
                raise ValueError(
                    f"The environment cannot render {mode!r}; it offers {list(modes)}."
                )
            self._env.unwrapped.render_mode = mode
        if self._current_time_step is None:
            self.reset()
        return self._env.render()


class VectorAdapter(_GymAdapter):
    """Many environments as one batch, in which each row restarts on its own."""

    def __init__(self, env: Any, fitting: Fitting) -> None:
        if wrong_mode := Diff(wrong_autoreset_mode(env)):
            raise SpecMismatchError(wrong_mode, NOT_ADAPTED)
        super().__init__(env, fitting, env.num_envs)

    def _reset(self) -> Any:
        rows = self._outer
        self._is_idle = np.zeros(rows, bool)
        return TimeStep(
            np.full(rows, _FIRST), np.full(rows, _ZERO), np.full(rows, _ONE), self._restart()
        )

    def _step(self, action: Any) -> Any:
        is_idle = self._is_idle
        observation, reward, terminated, truncated, info = self._advance(self._act(action, is_idle))
        self._info = info
        self._is_idle = is_last = np.logical_or(terminated, truncated)
        step_type = is_last + np.ones(self._outer, np.int32)
        reward = self._finite_reward(reward)
        # A reward wrapper may have changed the 0 of a restart.
        step_type[is_idle], reward[is_idle] = _FIRST, 0
        discount = np.logical_not(terminated).astype(np.float32)
        return TimeStep(step_type, reward, discount, self._observe(observation, info, is_last))

    def render(self, mode: str = "rgb_array") -> Any:
        """One picture for each row."""
        if self._env.render_mode is None:
            raise ValueError(f"To render a vector environment, make it with render_mode={mode!r}.")
        if self._current_time_step is None:
            self.reset()
        return np.stack(self._env.render())
