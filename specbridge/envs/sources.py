"""Tells the kinds of environment apart without importing them."""

import pickle
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium
from gymnasium.vector import VectorEnv

from specbridge._core.arguments import derives_from
from specbridge._core.nests import describe
from specbridge.envs.old_gym import OldGymEnv

if TYPE_CHECKING:
    from tf_agents.environments import PyEnvironment, TFEnvironment

# An id, or an environment of Gymnasium, of old gym or of TF-Agents.
AnyEnv: TypeAlias = (
    "str | gymnasium.Env[Any, Any] | VectorEnv[Any, Any, Any] | PyEnvironment | TFEnvironment"
)


_ONE_AGENT = " specbridge serves one agent: write a gymnasium.Env that plays the others itself."
_ROUTES = {
    "dm_env": " Wrap it first: shimmy.DmControlCompatibilityV0(env), from the Shimmy package.",
    "pettingzoo": _ONE_AGENT,
    "supersuit": " SuperSuit's rows are agents, and restart within a step." + _ONE_AGENT,
    "stable_baselines3": " Its VecEnv restarts within a step; use gymnasium.make_vec.",
}


def is_py_env(env: Any) -> bool:
    return derives_from(env, "tf_agents", "PyEnvironment")


def is_tf_env(env: Any) -> bool:
    return derives_from(env, "tf_agents", "TFEnvironment")


def is_tf_agents_env(env: Any) -> bool:
    return is_py_env(env) or is_tf_env(env)


def only_calls_pyenv(env: Any) -> bool:
    """Whether `env` is a `TFPyEnvironment` that adds nothing. Wrappers forward `.pyenv` too."""
    methods = getattr(type(env), "_step", None), getattr(type(env), "_reset", None)
    return derives_from(env, "tf_agents", "TFPyEnvironment") and all(
        method.__module__.startswith(("tf_agents.", "specbridge.")) for method in methods
    )


def as_gymnasium(env: Any) -> Any:
    """An id, or an environment of Gymnasium or old gym, as an `Env` or a `VectorEnv`."""
    if isinstance(env, str):
        # Our own checks cover more than Gymnasium's passive one, and on every step.
        return gymnasium.make(env, disable_env_checker=True)
    if isinstance(env, gymnasium.Env | VectorEnv) and not type(env).__module__.startswith(
        "supersuit."
    ):
        return env
    if derives_from(env, "gym", "VectorEnv"):
        raise TypeError(
            "Old gym's vector environments restart within the step that ends an episode. "
            "Use BatchedPyEnvironment([specbridge.to_py_env(make_env()) for _ in range(n)])."
        )
    if derives_from(env, "gym", "Env"):
        return OldGymEnv(env)
    packages = {base.__module__.partition(".")[0] for base in type(env).__mro__}
    hint = next((route for package, route in _ROUTES.items() if package in packages), "")
    hint = hint or " Call it, and pass what it returns." * callable(env)
    raise TypeError(
        "Expected an environment id, a Gymnasium Env or VectorEnv, or a PyEnvironment; "
        f"found {describe(env)}.{hint}"
    )


def seed_py_env(env: Any, seed: int) -> bool:
    """Seeds a TF-Agents environment, each row of a batch differently. False if it has no `seed`."""
    try:
        if derives_from(env, "tf_agents", "BatchedPyEnvironment"):
            for index, row in enumerate(env.envs):
                row.seed(seed + index)
        elif derives_from(env, "tf_agents", "ParallelPyEnvironment"):
            _require_seed_method(env._envs[0])
            env.seed([seed + index for index in range(env.batch_size)])
        else:
            env.seed(seed)
    except NotImplementedError:
        return False
    return True


def _require_seed_method(worker: Any) -> None:
    """Raises NotImplementedError here, since raising it in a worker would end that."""
    owner = worker.access("__class__").seed.__qualname__
    if owner == "PyEnvironment.seed":
        raise NotImplementedError
    if owner == "PyEnvironmentBaseWrapper.seed":
        # Only an instance knows what it wraps. These bytes were made by this process.
        with pickle.loads(worker._pickled_env_constructor)() as probe:
            probe.seed(0)


def single_spaces(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of an environment, or of one row of a vector of them."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space
