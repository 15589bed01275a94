"""Tells the kinds of environment apart without importing them, and reads what they return."""

import inspect
from typing import Any

import gymnasium

from specbridge.convert.misfit import Misfit
from specbridge.convert.nests import describe, is_dict
from specbridge.convert.paths import Field

# TF-Agents' step types, for code that must not import it.
FIRST, MID, LAST = 0, 1, 2


def derives_from(thing: Any, package: str, name: str) -> bool:
    """Whether `thing` is an instance of the class `name` of `package`."""
    return any(
        base.__name__ == name and base.__module__.partition(".")[0] == package
        for base in type(thing).__mro__
    )


def is_py_env(env: Any) -> bool:
    return derives_from(env, "tf_agents", "PyEnvironment")


def is_tf_env(env: Any) -> bool:
    return derives_from(env, "tf_agents", "TFEnvironment")


def as_gymnasium(env: Any) -> Any:
    """An id, or an environment of Gymnasium or old gym, as an `Env` or a `VectorEnv`."""
    if isinstance(env, str):
        # Our own checks cover more than Gymnasium's passive one, and on every step.
        return gymnasium.make(env, disable_env_checker=True)
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return env
    if derives_from(env, "gym", "VectorEnv"):
        raise TypeError(
            "Old gym's vector environments restart within the step that ends an episode. "
            "Use BatchedPyEnvironment([specbridge.to_py_env(make_env()) for _ in range(n)])."
        )
    if derives_from(env, "gym", "Env"):
        return _OldGymEnv(env)
    hint = " Call it, and pass what it returns." if callable(env) else ""
    raise TypeError(
        "Expected an environment id, a Gymnasium Env or VectorEnv, or a PyEnvironment; "
        f"found {describe(env)}.{hint}"
    )


def reset_misfit(result: Any) -> Misfit | None:
    """What is wrong with the form of what `reset` returned, if anything."""
    if isinstance(result, tuple) and len(result) == 2 and is_dict(result[1]):
        return None
    fix = "return (observation, info) from reset(), with {} if there is no info"
    return Misfit("return value", "(observation, info)", describe(result), fix, (Field("reset()"),))


def step_misfit(result: Any, form: str = "terminated, truncated") -> Misfit:
    """The misfit for a `step` that returned too few or too many values."""
    expected = f"(observation, reward, {form}, info)"
    fix = f"return {expected} from step()"
    return Misfit("return value", expected, describe(result), fix, (Field("step()"),))


class _OldGymEnv(gymnasium.Env[Any, Any]):
    """An environment with a bare `reset` and a four-value `step`, in Gymnasium's terms."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata = env.metadata
        self._reset_takes_seed = "seed" in inspect.signature(env.unwrapped.reset).parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and self._reset_takes_seed:
            return self.env.reset(seed=seed), {}
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset(), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if not isinstance(result, tuple | list) or len(result) != 4:
            raise step_misfit(result, "done")
        observation, reward, done, info = result
        truncated = bool(done and is_dict(info) and info.get("TimeLimit.truncated", False))
        return observation, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        return self.env.render(mode=self.render_mode)

    def close(self) -> None:
        self.env.close()


def seed_py_env(env: Any, seed: int) -> bool:
    """Seeds a TF-Agents environment, each row of a batch differently. False if it has no `seed`."""
    try:
        if derives_from(env, "tf_agents", "BatchedPyEnvironment"):
            for index, row in enumerate(env.envs):
                row.seed(seed + index)
        elif derives_from(env, "tf_agents", "ParallelPyEnvironment"):
            env.seed([seed + index for index in range(env.batch_size)])
        else:
            env.seed(seed)
    except NotImplementedError:
        return False
    return True


def single_spaces(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of an environment, or of one row of a vector of them."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space
