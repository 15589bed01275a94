"""What every adapter shares: its specs, and the views between the agent and the environment."""

import dataclasses
from typing import Any

import numpy as np

from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array
from specbridge.convert.misfit import Misfit
from specbridge.convert.paths import ACTION
from specbridge.convert.spaces import MaxItems
from specbridge.convert.specs import array_specs
from specbridge.envs.actions import ACTION_REFUSED, ActionView
from specbridge.envs.families import Family
from specbridge.envs.observations import ObservationView, split_mask
from specbridge.mismatch.refusals import Gate, refusal
from specbridge.mismatch.report import SpecMismatchError
from specbridge.runtime import tf_agents

NOT_ADAPTED = "The environment cannot be adapted."
STEP_REFUSED = "What the environment returned was refused."


@dataclasses.dataclass(frozen=True)
class Fitting:
    """The user's choices of how an environment is shown."""

    family: Family | None = None
    mask_key: str | None = None
    max_items: MaxItems = None


class PyAdapter(tf_agents.environments.PyEnvironment):
    """A `PyEnvironment` whose every observation is checked, cast and copied."""

    _current_time_step: Any

    def __init__(
        self,
        env: Any,
        coders: tuple[Coder, Coder],
        fitting: Fitting,
        batch_size: int | None,
        keeps_specs: bool = False,
    ) -> None:
        super().__init__()
        self._env = env
        self._batch_size = batch_size
        self._outer = () if batch_size is None else (batch_size,)
        observation_coder, action_coder = coders
        family, key = fitting.family, fitting.mask_key
        if key is not None and family not in (None, Family.Q_LEARNING):
            raise ValueError(f"action_mask needs {Family.Q_LEARNING.value}: no other takes a mask.")
        try:
            self.actions = ActionView(action_coder, family, keeps_specs)
            mask = None if key is None else (key, self.actions.count_for_mask())
            self.observations = view = ObservationView(observation_coder, family, mask, keeps_specs)
        except Misfit as misfit:
            raise refusal(misfit, NOT_ADAPTED) from None
        self._observation_spec = array_specs(view.shown, "observation")
        self._action_spec = array_specs(self.actions.shown, "action")
        self._restore = self.actions.restorer(self._outer)
        self._admit = Gate(view.source, self._outer, view.root, STEP_REFUSED).admit
        self._present = view.presenter(self._outer)

    @property
    def batched(self) -> bool:
        return self._batch_size is not None

    @property
    def batch_size(self) -> int | None:
        return self._batch_size

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    @property
    def mask_splitter(self) -> Any:
        """DQN's `observation_and_action_constraint_splitter`; None without `action_mask`."""
        return split_mask if self.observations.is_masked else None

    def network_observation_spec(self) -> Any:
        """The spec to build a network from: the observation's, less any action mask."""
        spec = self._observation_spec
        return split_mask(spec)[0] if self.observations.is_masked else spec

    def wrapped_env(self) -> Any:
        """The environment that is being adapted."""
        return self._env

    def close(self) -> None:
        self._env.close()

    def _observe(self, observation: Any, info: Any, is_last: Any) -> Any:
        view = self.observations
        try:
            if view.info_key is not None:
                mask = self._mask_in(info, view.info_key)
                observation = {"observation": observation, view.info_key: mask}
            shown = self._present(self._admit(observation))
            if view.is_masked:
                view.require_legal_action(shown, is_last)
        except Misfit as misfit:
            raise refusal(misfit, STEP_REFUSED) from None
        return shown

    def _mask_in(self, info: Any, key: str) -> Any:
        # A vector environment says under "_key" which of its rows gave the key.
        if key in info and (not self.batched or np.all(info.get(f"_{key}", ()))):
            return info[key]
        expected = "a key of the Dict observation, or of every info"
        found = f"info with keys {sorted(map(str, info))[:8]}"
        raise Misfit("missing key", expected, found, "pass the mask's key as action_mask", (key,))

    def _act(self, action: Any, is_idle: Array) -> Any:
        """The environment's own action. That of an idle row may be anything."""
        try:
            try:
                return self._restore(action)
            except SpecMismatchError:
                if not is_idle.any():
                    raise
            return self._restore(self.actions.without_idle_rows(action, is_idle))
        except Misfit as misfit:
            raise refusal(misfit.under(ACTION), ACTION_REFUSED) from None
