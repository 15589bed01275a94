"""`to_py_env` and `to_tf_env`."""

from typing import Any

from gymnasium.vector import VectorEnv

from specbridge.convert import sources
from specbridge.convert.spaces import MaxItems
from specbridge.envs.adapter import Fitting, PyAdapter
from specbridge.envs.families import family_of
from specbridge.envs.from_gym import SingleAdapter, VectorAdapter
from specbridge.envs.from_py import WrappingAdapter
from specbridge.envs.tf_adapter import TFAdapter


def to_py_env(
    env: Any,
    *,
    for_agent: type | None = None,
    action_mask: str | None = None,
    max_items: MaxItems = None,
    seed: int | None = None,
) -> PyAdapter:
    """An id, an `Env` (of old gym too), a `VectorEnv` or a `PyEnvironment` as a `PyEnvironment`.

    Args:
        for_agent: an agent class. The specs are then ones that its stock networks take.
        action_mask: the key, in a Dict observation or else in `info`, of the legal actions.
        max_items: the limit of each Sequence and Graph, or a mapping from observation path to it.
        seed: for the first reset.
    """
    fitting = Fitting(None if for_agent is None else family_of(for_agent), action_mask, max_items)
    if sources.is_tf_env(env):
        env = getattr(env, "pyenv", env)
    adapter: PyAdapter
    if isinstance(env, PyAdapter) and for_agent is None and action_mask is None:
        adapter = env
    elif sources.is_py_env(env):
        adapter = WrappingAdapter(env, fitting)
    else:
        env = sources.as_gymnasium(env)
        adapter = (VectorAdapter if isinstance(env, VectorEnv) else SingleAdapter)(env, fitting)
    if seed is not None:
        adapter.seed(seed)
    return adapter


def to_tf_env(
    env: Any,
    *,
    for_agent: type | None = None,
    action_mask: str | None = None,
    max_items: MaxItems = None,
    seed: int | None = None,
) -> TFAdapter:
    """As `to_py_env`, but a `TFEnvironment`, for eager use and for `tf.function`."""
    return TFAdapter(
        to_py_env(env, for_agent=for_agent, action_mask=action_mask, max_items=max_items, seed=seed)
    )
