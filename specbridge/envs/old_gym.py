"""An environment of the old gym package, in Gymnasium's terms."""

import inspect
from typing import Any

import gymnasium

from specbridge._core.nests import is_dict
from specbridge.envs.inspection import layers
from specbridge.envs.results import step_refusal


class OldGymEnv(gymnasium.Env[Any, Any]):
    """An environment with a bare `reset` and a four-value `step`, in Gymnasium's terms."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata = env.metadata
        *wrappers, core = (inspect.signature(layer.reset).parameters for layer in layers(env))
        self._reset_takes_seed = "seed" in core and all(
            "seed" in own or any(p.kind is p.VAR_KEYWORD for p in own.values()) for own in wrappers
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and self._reset_takes_seed:
            return self.env.reset(seed=seed), {}
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset(), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if not isinstance(result, tuple | list) or len(result) != 4:
            raise step_refusal(result, "done")
        observation, reward, done, info = result
        truncated = bool(done and is_dict(info) and info.get("TimeLimit.truncated", False))
        return observation, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        return self.env.render(mode=self.render_mode)

    def close(self) -> None:
        self.env.close()
