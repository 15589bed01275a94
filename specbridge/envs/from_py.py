"""Someone's own `PyEnvironment`, with the checks and copies of an adapter."""

from typing import Any

import numpy as np

from specbridge.convert.coder import Coder
from specbridge.convert.sources import seed_py_env
from specbridge.convert.spaces import spec_leaves
from specbridge.envs.adapter import STEP_REFUSED, Fitting, PyAdapter
from specbridge.mismatch.refusals import Gate
from specbridge.runtime import tf_agents


class WrappingAdapter(PyAdapter):
    """Without `for_agent` or `action_mask` its specs are those of the environment it wraps."""

    def __init__(self, env: Any, fitting: Fitting) -> None:
        coders = Coder(spec_leaves(env.observation_spec())), Coder(spec_leaves(env.action_spec()))
        keeps_specs = fitting.family is None and fitting.mask_key is None
        super().__init__(env, coders, fitting, env.batch_size if env.batched else None, keeps_specs)
        if keeps_specs:
            self._observation_spec, self._action_spec = env.observation_spec(), env.action_spec()
        self._others = Coder(spec_leaves(env.time_step_spec()._replace(observation=())))
        self._whole = Gate(Coder(spec_leaves(env.time_step_spec())), self._outer, (), STEP_REFUSED)
        self._admit_others = Gate(self._others, self._outer, (), STEP_REFUSED).admit

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)

    def reward_spec(self) -> Any:
        return self._env.reward_spec()

    def discount_spec(self) -> Any:
        return self._env.discount_spec()

    def seed(self, seed: int) -> None:
        if not seed_py_env(self._env, seed):
            name = type(self._env).__name__
            raise NotImplementedError(f"{name} cannot be seeded: give it a seed(seed) method.")

    def get_info(self) -> Any:
        return self._env.get_info()

    def get_state(self) -> Any:
        return self._env.get_state()

    def set_state(self, state: Any) -> None:
        self._env.set_state(state)

    def render(self, mode: str = "rgb_array") -> Any:
        return self._env.render(mode)

    def _reset(self) -> Any:
        return self._checked(self._env.reset())

    def _step(self, action: Any) -> Any:
        is_idle = np.asarray(self.current_time_step().is_last())
        return self._checked(self._env.step(self._act(action, is_idle)))

    def _checked(self, time_step: Any) -> Any:
        self._current_time_step = None  # If this step is refused, the next will reset.
        if not isinstance(time_step, tf_agents.trajectories.TimeStep):
            self._whole.admit(time_step)
        others = self._admit_others(time_step._replace(observation=()))
        checked = self._others.layout.pack([array.copy() for array in others])
        info = None if self.observations.info_key is None else self._env.get_info()
        is_last = self.observations.is_masked and checked.is_last()
        return checked._replace(observation=self._observe(time_step.observation, info, is_last))


# Drivers look through wrappers of this class to recognise a bandit, whose every step is LAST.
tf_agents.environments.PyEnvironmentBaseWrapper.register(WrappingAdapter)
