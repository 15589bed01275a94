"""Someone's own `PyEnvironment`, with the checks and copies of an adapter."""

import dataclasses
import functools
import types
from typing import Any

from gymnasium.vector import VectorEnv

from specbridge._core.arguments import derives_from
from specbridge._core.codec import Codec
from specbridge._core.leaf import bounded, leaf_of_spec
from specbridge._core.nests import Layout, is_dict, map_leaves
from specbridge.convert.spaces import spec_leaves
from specbridge.convert.specs import array_spec
from specbridge.encoding.encoding import MaskSource
from specbridge.encoding.making import fit_encoding, identity_encoding
from specbridge.envs.adapter import Outcome, PyAdapter, TimeStep
from specbridge.envs.inspection import stack_size
from specbridge.envs.results import STEP_REFUSED
from specbridge.envs.sources import seed_py_env
from specbridge.envs.wrappers import (
    find_adapters,
    find_encoding,
    hiding_wrapper,
    observation_leaves,
)


def _samplable(spec: Any) -> Any:
    leaf = leaf_of_spec(spec)
    if not leaf.overflows_when_sampled:
        return spec
    return array_spec(bounded(leaf.shape, leaf.dtype, *leaf.bounds()), spec.name)


class WrappingAdapter(PyAdapter):
    """Without `for_agent` or `action_mask` its specs are those of the environment it wraps."""

    def __init__(self, env: Any, for_agent: Any, mask: MaskSource, keep_images: bool) -> None:
        parts = observation_leaves(env), spec_leaves(env.action_spec())
        keeps_specs = for_agent is None and mask is None
        own = (
            identity_encoding(*parts)
            if keeps_specs
            else fit_encoding(*parts, for_agent, mask, keep_images, stack_size(env))
        )
        # A batch knows its rows' reward spec only as part of its time step's.
        self._spec = env.time_step_spec()
        own = dataclasses.replace(own, reward=Layout(spec_leaves(self._spec.reward)))
        super().__init__(env, own, env.batch_size if env.batched else None, mask)
        if inner := find_encoding(env):
            self.encoding = inner if keeps_specs else inner.then(own)
        else:
            self.encoding = dataclasses.replace(own, hidden_by=hiding_wrapper(env))
        if keeps_specs:
            self._action_spec = env.action_spec()
            self._observation_spec = map_leaves(_samplable, env.observation_spec())
        else:
            self._action_spec = self.encoding.action_spec()
            self._observation_spec = self.encoding.observation_spec()
        self._others = Codec(spec_leaves(self._spec._replace(observation=())), (), STEP_REFUSED)
        self._inner_journals = [found.adapter.journal for found in find_adapters(env)]
        self._inner_counts: list[int] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)

    def reward_spec(self) -> Any:
        return self._spec.reward

    def discount_spec(self) -> Any:
        return self._spec.discount

    def seed(self, seed: int) -> None:
        if not seed_py_env(self._env, seed):
            name = type(self._env).__name__
            raise NotImplementedError(f"{name} cannot be seeded: give it a seed(seed) method.")

    def get_info(self) -> Any:
        """The environment's info. Those of a batch's rows are merged, as Gymnasium does."""
        if not derives_from(self._env, "tf_agents", "BatchedPyEnvironment"):
            return self._env.get_info()
        merger: Any = types.SimpleNamespace(num_envs=self.batch_size)
        merger._add_info = functools.partial(VectorEnv._add_info, merger)
        merged: dict[str, Any] = {}
        for index, row in enumerate(self._env.envs):
            info = row.get_info()
            merger._add_info(
                merged, info if is_dict(info) else {} if info is None else {"info": info}, index
            )
        return merged

    def get_state(self) -> Any:
        return self._env.get_state()

    def set_state(self, state: Any) -> None:
        self._was_moved = True
        self._env.set_state(state)

    def render(self, mode: str = "rgb_array") -> Any:
        return self._env.render(mode)

    def _is_undisturbed(self) -> bool:
        counts = [journal.count for journal in self._inner_journals]
        return super()._is_undisturbed() and counts == self._inner_counts

    def _restart(self) -> Outcome:
        return self._checked(self._env.reset())

    def _advance(self, action: Any) -> Outcome:
        if self.batched:  # If one row raises, the others have moved: the next step will reset.
            self._current_time_step = None
        return self._checked(self._env.step(action))

    def _checked(self, time_step: Any) -> Outcome:
        self._current_time_step = None  # If this step is refused, the next will reset.
        self._inner_counts = [journal.count for journal in self._inner_journals]
        if not isinstance(time_step, TimeStep):
            self._others.cast(time_step)  # It refuses, and names what this is.
        others = self._others.cast(time_step._replace(observation=()), self._outer)
        step_type, reward, discount, _ = self._others.layout.pack([a.copy() for a in others])
        needs_info = (
            self._own.separate_mask
            and isinstance(self._mask_source, str)
            and not self._mask_is_method
        )
        return (
            step_type,
            reward,
            discount,
            time_step.observation,
            self.get_info() if needs_info else None,
        )
