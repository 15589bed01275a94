"""Looks under TF-Agents' wrappers for our adapters."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tree

from specbridge._core.arguments import derives_from
from specbridge._core.leaf import Kind, Leaf
from specbridge._core.nests import Layout, Nest
from specbridge._tf import tf_agents
from specbridge.convert.spaces import spec_leaves
from specbridge.encoding.encoding import Encoding, is_marked
from specbridge.encoding.making import identity_encoding, make_encoding
from specbridge.envs import sources
from specbridge.envs.adapter import PyAdapter
from specbridge.envs.inspection import reward_shape

_stock = tf_agents.environments
# Wrappers whose observations and actions are those of what they wrap.
_KEEP_VALUES = {
    "ActionClipWrapper",
    "ActionRepeat",
    "FixedLength",
    "PerformanceProfiler",
    "RunStats",
    "TimeLimit",
}
_BASES = {"PyEnvironmentBaseWrapper", "TFEnvironmentBaseWrapper", "BatchedPyEnvironment"}


class Found(NamedTuple):
    """An outermost adapter, and the wrappers over it that do something, from the outside in."""

    adapter: PyAdapter
    wrappers: tuple[Any, ...]

    @property
    def unknown_wrapper(self) -> str | None:
        """The name of a wrapper that may change observations or actions."""
        unknown = (w for w in self.wrappers if _stock_name(type(w)._step) not in _KEEP_VALUES)
        return next((type(wrapper).__name__ for wrapper in unknown), None)


def _stock_name(method: Any) -> str:
    """The name of TF-Agents' class that defines a method, or else nothing."""
    is_stock = method.__module__.startswith("tf_agents.")
    return str(method.__qualname__).partition(".")[0] if is_stock else ""


def find_adapters(env: Any, wrappers: tuple[Any, ...] = ()) -> list[Found]:
    """The one adapter under `env`, or one for each row of a batch, or none."""
    if isinstance(env, PyAdapter):
        return [Found(env, wrappers)]
    if isinstance(env, _stock.BatchedPyEnvironment):
        inner = env.envs
    elif isinstance(env, _stock.TFPyEnvironment | _stock.PyEnvironmentBaseWrapper) or derives_from(
        env, "tf_agents", "TFEnvironmentBaseWrapper"
    ):
        inner = [env._env]
    else:
        return []
    if not sources.only_calls_pyenv(env) and _stock_name(type(env)._step) not in _BASES:
        wrappers = (*wrappers, env)
    rows = [find_adapters(row, wrappers) for row in inner]
    return [found for row in rows for found in row] if all(rows) else []


def find_encoding(env: Any) -> Encoding | None:
    """The encoding of the adapters under `env`, if its values are theirs."""
    if isinstance(env, Encoding):
        return env
    found = find_adapters(env)
    if not found or any(row.unknown_wrapper for row in found):
        return None
    encoding = found[0].adapter.encoding
    return encoding if all(row.adapter.encoding == encoding for row in found) else None


def observation_leaves(env: Any) -> Nest:
    """The leaves that `env` observes.

    A spec cannot tell an integer Box, whose bounds are not enforced, from a discrete space. An
    adapter below can, and wrappers keep the names of its specs.
    """
    if encoding := find_encoding(env):
        return encoding.shown.nest
    boxes = {
        spec.name
        for adapter, _ in find_adapters(env)[:1]
        for spec, leaf in zip(
            tree.flatten(adapter.observation_spec()), adapter.encoding.shown.leaves, strict=True
        )
        if not leaf.is_discrete
    }
    specs = tree.flatten(env.observation_spec())
    leaves = Layout(spec_leaves(env.observation_spec()))
    return leaves.pack(
        [
            dataclasses.replace(leaf, kind=Kind.QUANTITY) if spec.name in boxes else leaf
            for spec, leaf in zip(specs, leaves.leaves, strict=True)
        ]
    )


def hiding_wrapper(env: Any) -> str | None:
    """The wrapper that keeps us from the encoding below it, if that encoding changes values."""
    for found in find_adapters(env):
        encoding = found.adapter.encoding
        if encoding.hidden_by or encoding.changes_observations or encoding.changes_actions:
            return found.unknown_wrapper or type(env).__name__
    return type(env).__name__ if is_marked((env.observation_spec(), env.action_spec())) else None


def seen_encoding(env: Any) -> Encoding:
    """The encoding of a TF-Agents environment: its adapters', or else one that keeps its specs."""
    if encoding := find_encoding(env):
        return encoding
    wrapper = next((found.unknown_wrapper for found in find_adapters(env)), None) or hiding_wrapper(
        env
    )
    encoding = identity_encoding(observation_leaves(env), spec_leaves(env.action_spec()))
    return dataclasses.replace(encoding, hidden_by=wrapper)


def require_encoding(env: Any) -> Encoding:
    """The encoding from an environment's own values to an agent's. Refuses to guess one."""
    if not isinstance(env, Encoding) and not sources.is_tf_agents_env(env):
        return _default_encoding(env)
    encoding = seen_encoding(env)
    if encoding.hidden_by:
        raise TypeError(
            f"{encoding.hidden_by} may change observations or actions, so the way from the "
            "environment's own values to the agent's is not known. Pass as env the adapter that "
            "the agent was built for, or its .encoding; put wrappers on the Gymnasium environment, "
            "before it is adapted."
        )
    return encoding


def _default_encoding(env: Any) -> Encoding:
    made = sources.as_gymnasium(env)
    encoding = make_encoding(*sources.single_spaces(made))
    encoding = dataclasses.replace(encoding, reward=reward_layout(made))
    if isinstance(env, str):
        made.close()
    return encoding


def reward_layout(env: Any) -> Layout:
    return Layout(Leaf(reward_shape(env), np.dtype(np.float32)))
