"""What every adapter shares: an encoding, applied on each step."""

import abc
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from specbridge._core.arguments import LAST
from specbridge._core.codec import Codec
from specbridge._core.errors import SpecMismatchError, refusal, refuse_any
from specbridge._core.leaf import Array
from specbridge._core.nests import Nest, describe
from specbridge._tf import tf_agents
from specbridge.convert.specs import array_specs
from specbridge.encoding.agents import NOT_ADAPTED
from specbridge.encoding.encoding import Encoding, MaskSource
from specbridge.encoding.masks import mask_in_info, split_mask
from specbridge.encoding.operations import ArrayOperations
from specbridge.envs.inspection import batch_mismatches, call_method, has_method, rows_of
from specbridge.envs.journal import Journal, digest
from specbridge.envs.results import STEP_REFUSED

TimeStep = tf_agents.trajectories.TimeStep
# The step type, the reward, the discount, the environment's own observation, and its info.
Outcome = tuple[Any, Any, Any, Any, Any]


class PyAdapter(tf_agents.environments.PyEnvironment):
    """A `PyEnvironment` whose every observation is checked, cast and copied.

    `to_py_env` makes one. It can be copied and pickled if its environment can.

    Attributes:
        encoding: the `Encoding` from the environment's own values to the agent's.
    """

    _current_time_step: Any
    plays_rounds = False  # As a bandit environment does: every step is LAST, and none is idle.

    def __init__(
        self, env: Any, encoding: Encoding, batch_size: int | None, mask: MaskSource
    ) -> None:
        super().__init__()
        refuse_any(batch_mismatches(env), NOT_ADAPTED)
        self._env, self._batch_size = env, batch_size
        self._outer = () if batch_size is None else (batch_size,)
        self._mask_source = mask
        self._mask_is_method = (
            isinstance(mask, str) and bool(encoding.separate_mask) and has_method(env, mask)
        )
        self._mask_takes_nothing = (
            isinstance(mask, MethodType | FunctionType) and not inspect.signature(mask).parameters
        )
        self.journal = Journal()
        self._was_moved = False  # By `set_state`, away from the current time step.
        # They differ where adapters are stacked: each applies only its own part.
        self.encoding = self._own = encoding
        self._observation_spec = encoding.observation_spec()
        self._action_spec = encoding.action_spec()
        self._compile()

    def _compile(self) -> None:
        operations = ArrayOperations(self._outer)
        self._encode, self._decode = self._own.encoder(operations), self._own.decoder(operations)
        self._agent_actions = self._own.shown_actions

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_encode": None, "_decode": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._compile()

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

    def reward_spec(self) -> Any:
        return array_specs(self._own.reward.nest, "reward")

    @property
    def mask_splitter(self) -> Callable[[Nest], tuple[Nest, Nest]] | None:
        """The function from an observation to `(network's input, mask)`; None without a mask."""
        return None if self.encoding.mask_position is None else split_mask

    def network_observation_spec(self) -> Nest:
        """The spec to build a network from: the observation's, less any action mask."""
        spec = self._observation_spec
        return split_mask(spec)[0] if self.mask_splitter else spec

    def wrapped_env(self) -> Any:
        """The environment that is being adapted."""
        return self._env

    def close(self) -> None:
        self._env.close()

    @abc.abstractmethod
    def _restart(self) -> Outcome:
        """Resets the environment."""

    @abc.abstractmethod
    def _advance(self, action: Any) -> Outcome:
        """Steps the environment with its own action."""

    def _idle_rows(self) -> Any:
        """Where the coming step only restarts an episode."""
        return (self._current_time_step.step_type == LAST) & (not self.plays_rounds)

    def _is_undisturbed(self) -> bool:
        """Whether nothing has touched the environment since it gave the current time step."""
        return self.journal.time_step is self._current_time_step

    def _has_left_time_step(self) -> bool:
        """Whether the environment was moved, though by no adapter's step or reset."""
        return self._was_moved

    def _reset(self) -> Any:
        self._current_time_step = self.journal.time_step = None
        return self._finish(self._restart(), None, True)

    def _step(self, action: Any) -> Any:
        codec = self._agent_actions
        try:
            arrays = codec.cast(action, self._outer)
        except SpecMismatchError:
            is_idle = np.asarray(self._idle_rows())
            if not is_idle.any():
                raise
            arrays = codec.cast(with_idle_rows_filled(codec, action, is_idle), self._outer)
        own_action = self._own.actions.rebuild(self._decode(arrays), self._batch_size is not None)
        is_sound = self._is_undisturbed() and not self._has_left_time_step()
        self.journal.time_step = None
        return self._finish(self._advance(own_action), digest(arrays), is_sound)

    def _finish(self, outcome: Outcome, action: int | None, is_sound: bool) -> Any:
        """Encodes the observation, and records the move."""
        step_type, reward, discount, observation, info = outcome
        own = self._own
        if own.separate_mask is not None:
            observation = {"observation": observation, own.mask_key: self._read_mask(info)}
        shown = self._encode(own.source.cast(observation, self._outer))
        if own.mask_position is not None:
            own.require_legal_action(shown, (step_type == LAST) & (not self.plays_rounds))
        time_step = tuple.__new__(TimeStep, (step_type, reward, discount, own.shown.pack(shown)))
        rewards = (reward,) if type(reward) is np.ndarray else own.reward.flatten(reward)
        earned = None if action is None else digest((*rewards, discount))
        self.journal.record(digest(shown), action, earned, is_sound)
        self.journal.time_step, self._was_moved = time_step, False
        return time_step

    def _read_mask(self, info: Any) -> Any:
        source: Any = self._mask_source
        if self._mask_takes_nothing:  # Such as `env.action_masks` itself.
            return source()
        if callable(source):
            rows = rows_of(self._env)
            return tuple(map(source, rows)) if rows else source(self._env)
        if (mask := mask_in_info(info, source)) is not None:
            return mask
        if self._mask_is_method:
            return call_method(self._env, source)
        expected = "a key of the Dict observation or of every info, or a method"
        fix = "pass the mask's key, the name of its method, or a function as action_mask"
        raise refusal(
            "missing key", expected, f"info as {describe(info)}", fix, (source,), STEP_REFUSED
        )


def with_idle_rows_filled(codec: Codec, action: Any, is_idle: Array) -> Any:
    """The action, with a valid one in the rows that are only restarting."""
    arrays = []
    for leaf, value in zip(codec.leaves, codec.layout.flatten(action), strict=True):
        rows = np.array(value, object)
        if rows.size == is_idle.size * leaf.size:  # Or the cast will name the shape.
            rows = rows.reshape(is_idle.shape + leaf.shape)
            rows[is_idle] = leaf.filler()
        arrays.append(rows)
    return codec.layout.pack(arrays)
