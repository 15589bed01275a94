"""The families of stock agents, by what their stock networks take."""

import enum
from typing import Any

from specbridge.convert.nests import describe

# The most one-hot entries in an observation, and the most actions that a network scores.
MAX_CATEGORIES = 100_000


class Family(enum.Enum):
    """Each value names the members, for messages."""

    Q_LEARNING = "DQN, double DQN or C51"
    POLICY_GRADIENT = "PPO or REINFORCE"
    ACTOR_CRITIC = "SAC, TD3 or DDPG"


_FAMILY_OF = {
    "DqnAgent": Family.Q_LEARNING,
    "PPOAgent": Family.POLICY_GRADIENT,
    "ReinforceAgent": Family.POLICY_GRADIENT,
    "SacAgent": Family.ACTOR_CRITIC,
    "Td3Agent": Family.ACTOR_CRITIC,
    "DdpgAgent": Family.ACTOR_CRITIC,
}


def family_of(agent_class: Any) -> Family:
    """The family of a stock agent class, or of a subclass of one."""
    for base in getattr(agent_class, "__mro__", ()):
        if base.__module__.startswith("tf_agents.") and base.__name__ in _FAMILY_OF:
            return _FAMILY_OF[base.__name__]
    found = agent_class.__name__ if isinstance(agent_class, type) else describe(agent_class)
    raise TypeError(
        f"for_agent takes an agent class ({', '.join(_FAMILY_OF)}, or a subclass), not {found}."
    )
