"""`to_gym_policy`: a policy as a function, for a plain Gymnasium loop."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from specbridge._core.errors import SpecMismatchError, refusal
from specbridge._core.leaf import Shape
from specbridge._core.nests import describe
from specbridge._core.parts import Compound, is_sequence, nested_shape, resembles
from specbridge._core.paths import quote
from specbridge.encoding.encoding import OBSERVATION_REFUSED, Encoding
from specbridge.encoding.making import identity_encoding
from specbridge.encoding.masks import mask_in_info
from specbridge.encoding.operations import ArrayOperations, Transform
from specbridge.envs import sources
from specbridge.policies.loading import AnyPolicy, encoding_for, runner_for
from specbridge.policies.runners import Runner


def to_gym_policy(
    policy: AnyPolicy, *, env: "sources.AnyEnv | Encoding | None" = None
) -> "GymPolicy":
    """Turns a policy into `act(observation, info=None)`, on the environment's own values.

    Args:
        policy: as for `predict`. A live one acts with its current weights.
        env: as for `predict`. A policy from `save_policy` needs none.

    Returns:
        A `GymPolicy`. It takes one observation, or a vector environment's batch.

    Raises:
        SpecMismatchError: `env` does not fit the policy.
        ValueError: the policy needs `env`.

    Example:
        >>> act, plain = sb.to_gym_policy(agent, env=env), gym.make("CartPole-v1")
        >>> observation, info = plain.reset(seed=0)
        >>> act(observation) in plain.action_space
        True
    """
    runner, owner = runner_for(policy)
    encoding = encoding_for(runner, env)
    if encoding is None:
        encoding = identity_encoding(runner.observations.parts, runner.actions.nest)
    return GymPolicy(runner, encoding, owner)


class GymPolicy:
    """A policy that a Gymnasium loop calls. `to_gym_policy` makes one."""

    def __init__(self, runner: Runner, encoding: Encoding, owner: Any) -> None:
        self._runner, self._encoding, self._owner = runner, encoding, owner
        self._transforms: dict[Shape, tuple[Transform, Transform]] = {}
        self._agent_actions = encoding.shown_actions
        self._state: Any = None
        self._is_first = np.ones(0, bool)

    def reset(self, rows: ArrayLike | None = None) -> None:
        """Starts a new episode with the next call, which matters to a recurrent policy.

        Args:
            rows: for a vector environment, a bool for each row, or the indices of the rows, whose
                next observation is an episode's first. By default, all.
        """
        if rows is None:
            self._state = None
        elif self._state and (chosen := np.asarray(rows)).size:
            self._is_first[chosen] = True

    def __call__(self, observation: object, info: Mapping[str, Any] | None = None) -> Any:
        """The environment's own action, or batch of actions.

        Args:
            observation: as `reset` or `step` gave it.
            info: needed where the action mask is no part of the observation.

        Raises:
            SpecMismatchError: the observation is not of the space, or the mask is missing.
        """
        encoding, outer = self._encoding, self._outer_shape(observation)
        if encoding.separate_mask is not None:
            observation = {"observation": observation, encoding.mask_key: self._mask_in(info)}
        if outer not in self._transforms:
            operations = ArrayOperations(outer)
            self._transforms[outer] = encoding.encoder(operations), encoding.decoder(operations)
        encode, decode = self._transforms[outer]
        shown = encode(encoding.source.cast(observation, outer))
        if encoding.mask_position is not None and outer:
            # A row with no legal action has just ended, and its action will be ignored.
            mask = shown[encoding.mask_position]
            mask[~mask.any(axis=-1)] = 1
        encoding.require_legal_action(shown, False)
        rows = outer[0] if outer else 1
        if self._state and rows != len(self._is_first):
            raise ValueError(
                f"The policy holds the state of {len(self._is_first)} rows, not {rows}; call "
                "reset()."
            )
        choice = self._runner.act(
            shown if outer else [a[None] for a in shown], self._state, self._is_first
        )
        if choice.state:
            self._state, self._is_first = choice.state, np.zeros(rows, bool)
        actions = self._agent_actions.cast(self._runner.actions.pack(choice.actions), outer)
        return encoding.actions.rebuild(decode(actions), bool(outer))

    def _outer_shape(self, observation: Any) -> Shape:
        """() for one observation, and (rows,) for a batch, which has one more axis."""
        layout = self._encoding.observations.part_layout
        if type(observation) is np.ndarray and observation.shape == getattr(
            layout.nest, "shape", None
        ):
            return ()
        try:
            part, member = layout.leaves[0], layout.flatten(observation)[0]
        except SpecMismatchError:
            return ()  # The cast will name every mismatch.
        if isinstance(part, Compound):
            is_batch = is_sequence(member) and not all(
                map(resembles, layout.leaves, layout.flatten(observation))
            )
            return (len(member),) if is_batch else ()
        shape = nested_shape(member)
        is_batch = len(shape) > len(part.shape) or (
            bool(shape) and math.prod(shape) != part.size == math.prod(shape[1:])
        )
        return shape[:1] if is_batch else ()

    def _mask_in(self, info: Any) -> Any:
        key = self._encoding.mask_key
        if (mask := mask_in_info(info, key)) is None:
            fix = f"call act(observation, info), or act(observation, {{{quote(key)}: mask}})"
            raise refusal(
                "missing key",
                "an action mask in info",
                describe(info),
                fix,
                (key,),
                OBSERVATION_REFUSED,
            )
        return mask
