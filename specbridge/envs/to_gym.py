"""The way back: a `PyEnvironment` as a Gymnasium `Env` or `VectorEnv`."""

import contextlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from specbridge._core.arguments import LAST
from specbridge._core.errors import SpecMismatchError
from specbridge._core.nests import Layout, describe, is_dict
from specbridge._tf import tf_agents
from specbridge.convert.spaces import codec
from specbridge.convert.specs import to_gym_space
from specbridge.envs import sources
from specbridge.envs.factories import to_py_env


def to_gym_env(
    env: tf_agents.environments.PyEnvironment | tf_agents.environments.TFPyEnvironment,
) -> gymnasium.Env[Any, Any] | VectorEnv[Any, Any, Any]:
    """Adapts a TF-Agents environment for Gymnasium.

    Args:
        env: a `PyEnvironment`, or a `TFPyEnvironment` over one.

    Returns:
        An `Env`, or a `VectorEnv` where `env` is batched. LAST with discount 0 is `terminated`,
        and any other LAST is `truncated`. A discount that these cannot tell is in
        `info["discount"]`. `reset(seed=...)` calls `env.seed`, where there is one.

    Raises:
        TypeError: `env` is of another kind, or its reward is not one number.

    Example:
        >>> sb.to_gym_env(sb.to_py_env("FrozenLake-v1")).action_space
        Discrete(4)
    """
    if not sources.is_tf_agents_env(env):
        raise TypeError(f"to_gym_env takes a PyEnvironment, not {describe(env)}.")
    link = _Link(to_py_env(env))
    return _VectorEnv(link) if link.env.batched else _Env(link)


class _Link:
    """Steps the environment, with its nests in the containers that the spaces have."""

    def __init__(self, env: Any) -> None:
        if getattr(env.reward_spec(), "shape", None) != ():
            raise TypeError("Gymnasium needs one number as the reward; sum or pick from this one.")
        self.env = env
        self.observation_space = to_gym_space(env.observation_spec())
        self.action_space = to_gym_space(env.action_spec())
        self.render_mode = getattr(env.wrapped_env(), "render_mode", None)
        self.metadata = {"render_modes": [self.render_mode] if self.render_mode else []}
        self._observations = codec(self.observation_space)
        self._observation_layout = Layout(env.observation_spec())
        self._actions = codec(self.action_space).layout
        self._action_layout = Layout(env.action_spec())
        self._has_info = True

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            sources.seed_py_env(self.env, seed)
        return self._observation(self.env.reset()), self._info()

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        with contextlib.suppress(
            SpecMismatchError
        ):  # The adapter will refuse it, with the whole diff.
            action = self._action_layout.pack(self._actions.flatten(action))
        time_step = self.env.step(action)
        is_last = time_step.step_type == LAST
        terminated = is_last & (time_step.discount == 0)
        info = self._info()
        if np.count_nonzero((time_step.discount != 1) & ~terminated):
            info["discount"] = time_step.discount[()]
        return (
            self._observation(time_step),
            time_step.reward,
            terminated,
            is_last & ~terminated,
            info,
        )

    def _observation(self, time_step: Any) -> Any:
        return self._observations.rebuild(self._observation_layout.flatten(time_step.observation))

    def _info(self) -> dict[str, Any]:
        try:
            info = self.env.get_info() if self._has_info else None
        except NotImplementedError:
            self._has_info, info = False, None
        return dict(info) if is_dict(info) else {} if info is None else {"info": info}


class _Env(gymnasium.Env[Any, Any]):
    def __init__(self, link: _Link) -> None:
        self._link = link
        self.observation_space, self.action_space = link.observation_space, link.action_space
        self.render_mode, self.metadata = link.render_mode, link.metadata

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._link.reset(seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._link.step(action)
        return observation, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._link.env.render(self.render_mode or "rgb_array")

    def close(self) -> None:
        self._link.env.close()


class _VectorEnv(VectorEnv[Any, Any, Any]):
    def __init__(self, link: _Link) -> None:
        self._link = link
        self.num_envs = link.env.batch_size
        self.single_observation_space = link.observation_space
        self.single_action_space = link.action_space
        self.observation_space = batch_space(link.observation_space, self.num_envs)
        self.action_space = batch_space(link.action_space, self.num_envs)
        self.render_mode = link.render_mode
        self.metadata = {**link.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options and "reset_mask" in options:
            raise ValueError("A PyEnvironment resets all its rows at once; leave out reset_mask.")
        super().reset(seed=seed)
        return self._link.reset(seed)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self._link.step(actions)

    def render(self) -> Any:
        return tuple(self._link.env.render(self.render_mode or "rgb_array"))

    def close_extras(self, **kwargs: Any) -> None:
        self._link.env.close()
