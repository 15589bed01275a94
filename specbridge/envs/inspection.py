"""What an environment's wrappers and rows show of it, without running it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorRewardWrapper,
)

from specbridge._core.arguments import derives_from
from specbridge._core.errors import Mismatch
from specbridge._core.leaf import Shape
from specbridge._core.nests import MAX_DEPTH
from specbridge._core.paths import Field


def layers(env: Any) -> Iterator[Any]:
    """An environment and then each that it wraps, of Gymnasium, of old gym or of TF-Agents."""
    for _ in range(MAX_DEPTH):
        yield env
        own = getattr(env, "__dict__", {})
        env = next(
            (own[name] for name in ("env", "_env", "_gym_env") if _is_env(own.get(name))), None
        )
        if env is None:
            return


def _is_env(thing: Any) -> bool:
    return hasattr(thing, "step") and hasattr(thing, "reset")


def innermost(env: Any) -> Any:
    return list(layers(env))[-1]


def rows_of(env: Any) -> Sequence[Any]:
    """The environments of a batch that keeps them in this process, or else none."""
    core = innermost(env)
    is_local = isinstance(core, SyncVectorEnv) or derives_from(
        core, "tf_agents", "BatchedPyEnvironment"
    )
    return list(core.envs) if is_local else []


class StepClock:
    """Tells that an environment was stepped or reset directly, where Gymnasium keeps a trace."""

    def __init__(self, env: Any) -> None:
        every = itertools.chain.from_iterable(map(layers, [env, *rows_of(env)]))
        own = [layer for layer in every if type(layer).__module__.startswith("gym")]
        self._time_limits = [layer for layer in own if "_elapsed_steps" in vars(layer)]
        # `SyncVectorEnv` and the native CartPole make this array anew on each step and reset.
        names = "_autoreset_envs", "prev_done"
        found = ((layer, name) for layer in own for name in names if name in vars(layer))
        self._renewed: tuple[Any, str] = next(found, (None, ""))
        self.note()

    def note(self) -> None:
        self._counts = [limit._elapsed_steps for limit in self._time_limits]
        self._array = getattr(*self._renewed, None)

    def has_moved(self) -> bool:
        counts = [limit._elapsed_steps for limit in self._time_limits]
        return counts != self._counts or getattr(*self._renewed, None) is not self._array


def is_bandit(env: Any) -> bool:
    """Whether every step is LAST, with no restart."""
    return any(
        derives_from(layer, "tf_agents", "BanditPyEnvironment")
        or getattr(type(layer), "plays_rounds", False)
        for layer in layers(env)
    )


def batch_mismatches(env: Any) -> Iterator[Mismatch]:
    """What would make the rows of a batch go wrong in silence."""
    if isinstance(env, VectorEnv):
        yield from _wrong_autoreset_mode(env)
    cores = [id(innermost(row)) for row in rows_of(env)]
    if len(set(cores)) < len(cores):
        fix = "make a new environment for each row, as with [lambda: gymnasium.make(...)] * n"
        found = f"{len(cores)} rows that share {len(set(cores))}"
        yield Mismatch((Field("envs"),), "shared environment", "an environment each", found, fix)


def _wrong_autoreset_mode(env: VectorEnv[Any, Any, Any]) -> Iterator[Mismatch]:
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


def _attribute(env: Any, name: str) -> Any:
    """An attribute of any wrapper of a Gymnasium environment, or of its first row; or None."""
    found = next((vars(layer)[name] for layer in layers(env) if name in vars(layer)), None)
    if found is None and (rows := rows_of(env)):
        return _attribute(rows[0], name)
    core = innermost(env)
    # Asking a worker for an attribute that it lacks would end it.
    if (
        found is None
        and isinstance(core, AsyncVectorEnv)
        and core.call("has_wrapper_attr", name)[0]
    ):
        return core.get_attr(name)[0]
    return found


def stack_size(env: Any) -> int | None:
    """How many frames a `FrameStackObservation` stacks, if there is one."""
    size = _attribute(env, "stack_size")
    return int(size) if isinstance(size, int | np.integer) else None


def reward_shape(env: Any) -> Shape:
    """The shape of a `reward_space`, unless a wrapper over it may have made one number of it."""
    for layer in layers(env):
        if (
            space := vars(layer).get("reward_space", getattr(type(layer), "reward_space", None))
        ) is not None:
            return tuple(layer.reward_space.shape if isinstance(space, property) else space.shape)
        if layer is not innermost(env) and _may_scalarize(layer):
            return ()
    return reward_shape(rows[0]) if (rows := rows_of(env)) else ()


def _may_scalarize(wrapper: Any) -> bool:
    package = type(wrapper).step.__module__.partition(".")[0]
    if type(wrapper).__module__.startswith("mo_gymnasium."):
        return bool(type(wrapper).__name__ == "LinearReward")
    is_for_rewards = isinstance(wrapper, gymnasium.RewardWrapper | VectorRewardWrapper)
    return is_for_rewards or package != "gymnasium"


def has_method(env: Any, name: str) -> bool:
    """Whether an environment, or each of its rows, has a method `name`."""
    if any(callable(getattr(layer, name, None)) for layer in layers(env)):
        return True
    core = innermost(env)
    if isinstance(core, AsyncVectorEnv):
        return all(core.call("has_wrapper_attr", name))
    return any(has_method(row, name) for row in rows_of(env)[:1])


def call_method(env: Any, name: str, *arguments: Any) -> Any:
    """The result of the outermost method `name`, or else a tuple of those of the rows."""
    for layer in layers(env):
        if callable(method := getattr(layer, name, None)):
            return method(*arguments)
    core = innermost(env)
    if isinstance(core, AsyncVectorEnv):
        return core.call(name, *arguments)
    return tuple(call_method(row, name, *arguments) for row in rows_of(env))


def first_row_method(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost method `name` of an environment, or of the first row of a batch."""
    if not has_method(env, name):
        return None
    if any(callable(getattr(layer, name, None)) for layer in layers(env)):
        return functools.partial(call_method, env, name)
    if rows := rows_of(env):
        return first_row_method(rows[0], name)
    # A worker is busy stepping, and an error in it would end it; so this is a copy of its own.
    return first_row_method(innermost(env).env_fns[0](), name)
