"""The one table of stock agents: what their networks take, and what their losses can."""

import dataclasses
import enum
from typing import Any

from specbridge._core.nests import describe

# The most one-hot entries in an observation, and the most actions that a network scores.
MAX_CATEGORIES = 100_000
NOT_ADAPTED = "The environment cannot be adapted."


class Family(enum.Enum):
    """Agents whose stock networks take the same specs. Each value names them, for messages."""

    Q_LEARNING = "DQN, double DQN or C51"
    POLICY_GRADIENT = "PPO or REINFORCE"
    ACTOR_CRITIC = "SAC, TD3 or DDPG"
    CLONING = "behavioural cloning"
    BANDIT = "a bandit agent"


class Idle(enum.Enum):
    """Where in a sequence a loss can take the idle step, which runs from LAST to FIRST."""

    ANYWHERE = "anywhere"  # It masks it.
    AT_END = (
        "at the end"  # It trains on every step but the last, of which it reads the observation.
    )
    NOWHERE = "nowhere"  # It trains on every step.


@dataclasses.dataclass(frozen=True)
class Traits:
    """What an agent's loss does. The defaults are those assumed of an agent that we do not know."""

    family: Family | None = None
    idle: Idle = Idle.ANYWHERE
    # Whether it goes on from a truncation's last observation. A loss that does not learns from
    # whole returns, and so needs sequences.
    bootstraps: bool = True
    takes_weights: bool = True

    @property
    def takes_single_steps(self) -> bool:
        return self.idle is Idle.NOWHERE


_ACTOR_CRITIC = Traits(Family.ACTOR_CRITIC, Idle.AT_END)
_POLICY_GRADIENT = Traits(Family.POLICY_GRADIENT, bootstraps=False)
_BANDIT = Traits(Family.BANDIT, Idle.NOWHERE, bootstraps=False)
_UNWEIGHTED_BANDIT = dataclasses.replace(_BANDIT, takes_weights=False)
_TRAITS = {
    "DqnAgent": Traits(Family.Q_LEARNING),
    "CategoricalDqnAgent": Traits(Family.Q_LEARNING, Idle.AT_END, takes_weights=False),
    "PPOAgent": _POLICY_GRADIENT,
    "ReinforceAgent": _POLICY_GRADIENT,
    "SacAgent": _ACTOR_CRITIC,
    "CqlSacAgent": _ACTOR_CRITIC,
    "Td3Agent": _ACTOR_CRITIC,
    "DdpgAgent": _ACTOR_CRITIC,
    "BehavioralCloningAgent": Traits(Family.CLONING, Idle.NOWHERE, bootstraps=False),
    "BernoulliThompsonSamplingAgent": _UNWEIGHTED_BANDIT,
    "Exp3Agent": _UNWEIGHTED_BANDIT,
    "MixtureAgent": _UNWEIGHTED_BANDIT,
    "NeuralLinUCBAgent": _UNWEIGHTED_BANDIT,
}


def traits_of(agent_class: Any) -> Traits:
    """The traits of the nearest stock class."""
    stock = [
        c for c in getattr(agent_class, "__mro__", ()) if c.__module__.startswith("tf_agents.")
    ]
    is_bandit = any(c.__module__.startswith("tf_agents.bandits.agents.") for c in stock)
    known = (_TRAITS[c.__name__] for c in stock if c.__name__ in _TRAITS)
    return next(known, _BANDIT if is_bandit else Traits())


def family_of(agent_class: Any) -> Family:
    """The family of a stock agent class, or of a subclass of one."""
    if family := agent_class if isinstance(agent_class, Family) else traits_of(agent_class).family:
        return family
    found = agent_class.__name__ if isinstance(agent_class, type) else describe(agent_class)
    raise TypeError(
        f"for_agent takes an agent class, not {found}. Pass that of "
        f"{'; '.join(family.value for family in Family)}; or a subclass."
    )
