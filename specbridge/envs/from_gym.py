"""A Gymnasium `Env` or `VectorEnv` as a `PyEnvironment`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from specbridge._core.arguments import FIRST, LAST, MID
from specbridge._core.errors import refuse_any
from specbridge._core.leaf import Array
from specbridge._core.paths import quote
from specbridge.encoding.encoding import Encoding, MaskSource
from specbridge.envs.adapter import Outcome, PyAdapter
from specbridge.envs.inspection import StepClock, call_method, has_method, innermost, rows_of
from specbridge.envs.journal import journal_of
from specbridge.envs.results import (
    STEP_REFUSED,
    cast_reward,
    reset_mismatches,
    same_step_restarts,
    step_refusal,
)


def _constant(value: Any, dtype: Any) -> Array:
    array = np.array(value, dtype)
    array.flags.writeable = False  # Every step hands out the same one.
    return array


_FIRST, _MID, _LAST = (_constant(step_type, np.int32) for step_type in (FIRST, MID, LAST))
_ZERO, _ONE = _constant(0, np.float32), _constant(1, np.float32)


class _GymAdapter(PyAdapter):
    def __init__(self, env: Any, encoding: Encoding, mask: MaskSource) -> None:
        super().__init__(env, encoding, env.num_envs if isinstance(env, VectorEnv) else None, mask)
        self.journal = journal_of(innermost(env))
        self._reward_shape = encoding.reward.nest.shape
        self._next_seed: int | list[int] | None = None
        self._info: Any = {}
        self._clock = StepClock(env)

    def seed(self, seed: int | Sequence[int]) -> None:
        """Seeds the next reset. Later episodes go on from it, and so differ from each other.

        A vector environment also takes a seed for each row.
        """
        seeds = np.asarray(seed)
        if seeds.shape not in ((), self._outer) or seeds.dtype.kind not in "iu":
            raise ValueError(
                f"seed must be a whole number, or one for each row, not {quote(seed)}."
            )
        self._next_seed = seeds.tolist()

    def get_info(self) -> Any:
        """The `info` of the last reset or step."""
        return self._info

    def get_state(self) -> Any:
        """What the environment's own `get_state` gives."""
        return self._call("get_state")

    def set_state(self, state: Any) -> None:
        """Calls the environment's own `set_state`."""
        self._was_moved = True
        if rows := rows_of(self._env):
            for row, own in zip(rows, state, strict=True):
                call_method(row, "set_state", own)
        else:
            self._call("set_state", state)

    def _call(self, name: str, *arguments: Any) -> Any:
        if not has_method(self._env, name):
            raise NotImplementedError(f"The environment has no {name} method; give it one.")
        return call_method(self._env, name, *arguments)

    def _has_left_time_step(self) -> bool:
        return self._was_moved or self._clock.has_moved()

    def _restart(self) -> Outcome:
        seed, self._next_seed = self._next_seed, None
        result = self._env.reset() if seed is None else self._env.reset(seed=seed)
        self._clock.note()
        refuse_any(reset_mismatches(result), STEP_REFUSED)
        observation, self._info = result
        rows, reward = self._outer, np.zeros(self._outer + self._reward_shape, np.float32)
        return np.full(rows, _FIRST), reward, np.full(rows, _ONE), observation, self._info

    def _five_values(self, action: Any) -> Any:
        result = self._env.step(action)
        self._clock.note()
        # If what follows is refused, the episode cannot go on: the next step will reset.
        self._current_time_step = None
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise step_refusal(result)
        self._info = result[4]
        return result


class SingleAdapter(_GymAdapter):
    """One environment. The step after LAST resets it."""

    def _idle_rows(self) -> bool:
        return False

    def _step(self, action: Any) -> Any:
        # Another adapter of the same environment may have been the one to end the episode.
        own, latest = self._current_time_step, self.journal.time_step
        is_over = own.step_type.item() == LAST or (
            latest is not own and latest and latest.is_last()
        )
        return self._reset() if is_over and not self.plays_rounds else super()._step(action)

    def _advance(self, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self._five_values(action)
        reward = cast_reward(reward, (), self._reward_shape)
        step_type = _LAST if terminated or truncated else _MID
        return step_type, reward, _ZERO if terminated else _ONE, observation, info

    def render(self, mode: str = "rgb_array") -> Any:
        """The environment's picture, in the `render_mode` that it was made with, or else `mode`."""
        if self._env.render_mode is None:
            metadata = self._env.metadata
            modes = metadata.get("render_modes", metadata.get("render.modes", ()))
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

    def _step(self, action: Any) -> Any:
        # After an error or an interrupt, nobody knows which rows have moved.
        return super()._step(action) if self._is_undisturbed() else self._reset()

    def _advance(self, action: Any) -> Outcome:
        is_idle = self._idle_rows()
        observation, reward, terminated, truncated, info = self._five_values(action)
        is_last = np.logical_or(terminated, truncated)
        if info and np.count_nonzero(is_last):
            refuse_any(same_step_restarts(info), STEP_REFUSED)
        step_type = is_last + np.ones(self._outer, np.int32)
        reward = cast_reward(reward, self._outer, self._reward_shape)
        # A reward wrapper may have changed the 0 of a restart.
        step_type[is_idle], reward[is_idle] = _FIRST, 0
        return step_type, reward, np.logical_not(terminated).astype(np.float32), observation, info

    def render(self, mode: str = "rgb_array") -> Any:
        """One picture for each row; None in a mode that returns none."""
        if self._env.render_mode is None:
            raise ValueError(f"To render a vector environment, make it with render_mode={mode!r}.")
        if self._current_time_step is None:
            self.reset()
        pictures = self._env.render()
        return None if pictures is None or pictures[0] is None else np.stack(pictures)
