"""Adapters for bandit agents, whose environments have rounds and no episodes."""

import functools
from typing import Any

import numpy as np

from specbridge._core.arguments import LAST
from specbridge._core.errors import refusal
from specbridge._core.paths import Field
from specbridge._tf import tf_agents
from specbridge.envs.adapter import Outcome, PyAdapter
from specbridge.envs.from_gym import SingleAdapter, VectorAdapter
from specbridge.envs.from_py import WrappingAdapter
from specbridge.envs.inspection import is_bandit
from specbridge.envs.results import STEP_REFUSED


# Drivers and metrics recognise a bandit environment by its class.
@tf_agents.bandits.environments.bandit_py_environment.BanditPyEnvironment.register
class _Rounds(PyAdapter):
    """Makes a round of each one-step episode: it ends with the next one's first observation."""

    plays_rounds = True

    @functools.cached_property
    def _wraps_bandit(self) -> bool:
        return is_bandit(self._env)

    def _advance(self, action: Any) -> Outcome:
        outcome: Outcome = super()._advance(action)  # type: ignore[safe-super]
        if self._wraps_bandit:
            return outcome
        step_type, reward, discount, _, _ = outcome
        if np.any(step_type != LAST):
            fix = (
                "return terminated=True from every step, or use an agent for sequences, such as DQN"
            )
            path = (Field("terminated"),)
            raise refusal(
                "wrong agent",
                "episodes of one step, for a bandit",
                "a longer one",
                fix,
                path,
                STEP_REFUSED,
            )
        return step_type, reward, np.zeros_like(discount), *self._restart()[3:]


class SingleRounds(_Rounds, SingleAdapter):
    pass


class VectorRounds(_Rounds, VectorAdapter):
    pass


class WrappingRounds(_Rounds, WrappingAdapter):
    pass
