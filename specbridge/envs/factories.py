"""`to_py_env` and `to_tf_env`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from specbridge._tf import tf_agents
from specbridge.convert.spaces import MaxItems
from specbridge.encoding.agents import Family, family_of
from specbridge.encoding.encoding import MaskSource
from specbridge.encoding.making import fit_encoding, read_spaces
from specbridge.envs import sources
from specbridge.envs.adapter import PyAdapter
from specbridge.envs.bandits import SingleRounds, VectorRounds, WrappingRounds
from specbridge.envs.from_gym import SingleAdapter, VectorAdapter
from specbridge.envs.from_py import WrappingAdapter
from specbridge.envs.inspection import is_bandit, stack_size
from specbridge.envs.tf_adapter import TFAdapter
from specbridge.envs.wrappers import reward_layout


def to_py_env(
    env: sources.AnyEnv,
    *,
    for_agent: type[tf_agents.agents.TFAgent] | None = None,
    action_mask: MaskSource = None,
    keep_images: bool = False,
    max_items: MaxItems = None,
    seed: int | Sequence[int] | None = None,
) -> PyAdapter:
    """Adapts an environment as a `PyEnvironment` that checks, casts and copies every value.

    Args:
        env: an id, an `Env` (of old gym too), a `VectorEnv` or a `PyEnvironment`.
        for_agent: an agent class. The specs are then ones that its stock networks take.
        action_mask: where the legal actions are: a key of a Dict observation or of `info`, the
            name of a method of the environment, or a function of the environment.
        keep_images: with `for_agent`, images stay leaves of their own, beside one vector.
        max_items: the limit of each Sequence and Graph, or a mapping from observation path to it.
        seed: for the first reset. A vector environment also takes one for each row.

    Returns:
        The adapter. It is batched if `env` is.

    Raises:
        SpecMismatchError: the agent cannot act in this environment, or it is too large.
        UnsupportedSpaceError: a part of a space has no spec, or no limit.
        TypeError: `env` is none of these kinds, or runs in TensorFlow.

    Example:
        >>> sb.to_py_env("Blackjack-v1", for_agent=DqnAgent).reset().observation.shape
        (45,)
    """
    source: Any = env
    if sources.only_calls_pyenv(source):
        source = source.pyenv
    elif sources.is_tf_env(source):
        raise TypeError(
            f"{type(source).__name__} runs in TensorFlow, and an adapter would leave out what it "
            "does. Use it as it is, or adapt the environment first and put this wrapper on last."
        )
    adapter: PyAdapter
    plays_rounds = for_agent is not None and family_of(for_agent) is Family.BANDIT
    if isinstance(source, PyAdapter) and for_agent is None and action_mask is None:
        adapter = source
    elif sources.is_py_env(source):
        wrapping = WrappingRounds if plays_rounds or is_bandit(source) else WrappingAdapter
        adapter = wrapping(source, for_agent, action_mask, keep_images)
    else:
        source = sources.as_gymnasium(source)
        parts = read_spaces(*sources.single_spaces(source), max_items)
        encoding = fit_encoding(*parts, for_agent, action_mask, keep_images, stack_size(source))
        encoding = dataclasses.replace(encoding, reward=reward_layout(source))
        single, vector = (
            (SingleRounds, VectorRounds) if plays_rounds else (SingleAdapter, VectorAdapter)
        )
        adapter = (vector if isinstance(source, VectorEnv) else single)(
            source, encoding, action_mask
        )
    if seed is not None:
        adapter.seed(seed)
    return adapter


def to_tf_env(
    env: sources.AnyEnv,
    *,
    for_agent: type[tf_agents.agents.TFAgent] | None = None,
    action_mask: MaskSource = None,
    keep_images: bool = False,
    max_items: MaxItems = None,
    seed: int | Sequence[int] | None = None,
) -> TFAdapter:
    """Adapts an environment as a `TFEnvironment`, for eager use and for `tf.function`.

    The arguments and errors are those of `to_py_env`.

    Returns:
        The adapter. One environment is a batch of 1.

    Example:
        >>> sb.to_tf_env(gym.make_vec("CartPole-v1", 8)).reset().observation.shape
        TensorShape([8, 4])
    """
    options: dict[str, Any] = {
        "action_mask": action_mask,
        "keep_images": keep_images,
        "max_items": max_items,
    }
    return TFAdapter(to_py_env(env, for_agent=for_agent, seed=seed, **options))
