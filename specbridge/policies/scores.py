"""The Q-value or the probability that a policy gives each action."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from specbridge._core.leaf import Array
from specbridge._tf import tf, tf_agents

_policies = tf_agents.policies
_WITH_VALUES = _policies.q_policy.QPolicy, _policies.categorical_q_policy.CategoricalQPolicy
NO_SCORES = (
    "This policy has no score for each action. Only a Q-network or a categorical actor has, when "
    "it is live or was exported with save_policy. Leave out with_scores."
)


class Scorer(NamedTuple):
    """`compute` takes what a step of the policy takes, and gives a tensor for each action leaf."""

    compute: Callable[..., Sequence[Any]]
    are_values: bool  # Or else they are probabilities.


def scoring_policy(policy: Any) -> tuple[Any, bool] | None:
    """The policy within greedy and exploring ones that scores actions, and whether by Q-value."""
    if not all(spec.dtype.is_integer for spec in tf.nest.flatten(policy.action_spec)):
        return None
    while not isinstance(policy, (*_WITH_VALUES, _policies.actor_policy.ActorPolicy)):
        is_boltzmann = isinstance(policy, _policies.boltzmann_policy.BoltzmannPolicy)
        policy = getattr(policy, "_wrapped_policy" if is_boltzmann else "wrapped_policy", None)
        if policy is None:
            return None
    return policy, isinstance(policy, _WITH_VALUES)


def scores_of(distributions: Any, are_values: bool) -> list[Any]:
    """TF-Agents' Q policies give their values as the logits of a distribution."""
    members = tf.nest.flatten(distributions)
    if not all(hasattr(member, "logits_parameter") for member in members):
        return []
    return [
        member.logits_parameter() if are_values else member.probs_parameter() for member in members
    ]


def with_illegal_marked(scores: Array, are_values: bool) -> Array:
    """A mask gives the least float as a Q-value, and 0 as a probability."""
    return np.where(scores <= np.finfo(scores.dtype).min, -np.inf, scores) if are_values else scores
