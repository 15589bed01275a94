"""`Encoding`: the way from an environment's values to an agent's, and back."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from specbridge._core.codec import Codec
from specbridge._core.leaf import Array, Kind, Leaf
from specbridge._core.nests import Layout, Nest, map_leaves
from specbridge._core.parts import Compound
from specbridge._core.paths import OBSERVATION
from specbridge.batch.batching import Rows
from specbridge.convert.specs import array_specs
from specbridge.encoding.actions import ActionMap
from specbridge.encoding.describing import describe_stage
from specbridge.encoding.masks import (
    SEPARATE_MASK,
    SeparateMasks,
    mask_leaf,
    require_legal_action,
)
from specbridge.encoding.observations import Form
from specbridge.encoding.operations import ArrayOperations, Transform

if TYPE_CHECKING:
    from tf_agents.trajectories import TimeStep

OBSERVATION_REFUSED = "The observation was refused."
SCALAR_REWARD = Layout(Leaf((), np.dtype(np.float32)))
# Specs are named so when the agent's values are not the environment's. The name is all that a
# policy keeps, in a SavedModel too.
ENCODED_MARK = "encoded_"
# A key of the observation or of `info`, the name of a method, or a function of the environment.
MaskSource: TypeAlias = str | Callable[[Any], Any] | None


@dataclasses.dataclass(frozen=True)
class Stage:
    """What one adapter does. `routes` is the nest that the agent sees, made from `inputs`."""

    inputs: Layout
    routes: Layout
    actions: ActionMap

    @property
    def shown(self) -> Nest:
        return map_leaves(lambda route: route.leaf, self.routes.nest)


@dataclasses.dataclass(frozen=True, repr=False)
class Encoding:
    """What stands between an environment's own values and an agent's, as one immutable value.

    Get one from `make_encoding`, or as the `.encoding` of an adapter. It compares equal, pickles,
    and prints where each of the agent's values comes from.
    """

    observations: Codec
    actions: Codec
    stages: tuple[Stage, ...]  # One for each stacked adapter, innermost first.
    mask_key: str | None = None
    reward: Layout = SCALAR_REWARD
    # A wrapper between two stacked adapters, under which the inner one's encoding is not known.
    hidden_by: str | None = None

    def observation_spec(self) -> Nest:
        """The `ArraySpec` of what the agent observes."""
        return array_specs(
            self.shown.nest, ENCODED_MARK * self.changes_observations + "observation"
        )

    def action_spec(self) -> Nest:
        """The `ArraySpec` of the agent's actions."""
        return array_specs(self.shown_actions.parts, ENCODED_MARK * self.changes_actions + "action")

    def time_step_spec(self) -> TimeStep:
        """The `TimeStep` of specs to build an agent from."""
        from specbridge._tf import tf_agents

        reward = array_specs(self.reward.nest, "reward")
        return tf_agents.trajectories.time_step_spec(self.observation_spec(), reward)

    def encode(self, observations: object) -> Nest:
        """The environment's observations, in any form that `to_batch` takes, as the agent's.

        A mask that is no part of the observation goes beside it: `{"observation": ..., key: ...}`.

        Raises:
            SpecMismatchError: they are not members of the space, or cannot be read.
        """
        rows = Rows(observations, self.source)
        return self.shown.pack(self.encode_arrays(rows.arrays()))

    def encode_actions(self, actions: object) -> Nest:
        """The environment's actions, in any form that `to_batch` takes, as the agent's.

        Raises:
            SpecMismatchError: they are not members of the space, or cannot be read.
        """
        arrays = self.encode_action_arrays(Rows(actions, self.actions, "actions").arrays())
        return self.shown_actions.layout.pack([array.copy() for array in arrays])

    def decode(self, actions: Nest) -> Any:
        """A batch of the agent's actions as the environment's, batched as a `VectorEnv` has them.

        Raises:
            SpecMismatchError: they do not fit `action_spec()`.
        """
        return self.decode_arrays(Rows(actions, self.shown_actions, "actions").arrays())

    def __repr__(self) -> str:
        lines = [
            line
            for stage in self.stages
            for line in describe_stage(stage.inputs, stage.routes, stage.actions, self.mask_key)
        ]
        return "\n  ".join(["Encoding", *lines])

    @property
    def changes_observations(self) -> bool:
        """Whether the agent sees values reordered or one-hot, and not only cast."""
        return any(
            route.form in (Form.STACK, Form.PART_MASKS)
            or (
                route.form is Form.VECTOR
                and (
                    len(route.sources) > 1
                    or stage.inputs.leaves[route.sources[0]].kind is Kind.CATEGORY
                )
            )
            for stage in self.stages
            for route in stage.routes.leaves
        )

    @property
    def changes_actions(self) -> bool:
        """Whether the agent's actions are shifted or regrouped, and not only cast and clipped."""
        return any(stage.actions.changes_values for stage in self.stages)

    @functools.cached_property
    def shown(self) -> Layout:
        """The leaves that the agent observes."""
        return Layout(self.stages[-1].shown)

    @property
    def shown_actions(self) -> Codec:
        return self.stages[-1].actions.codec

    @functools.cached_property
    def mask_position(self) -> int | None:
        """Where the mask is among the leaves of `shown`."""
        forms = [route.form for route in self.stages[-1].routes.leaves]
        return forms.index(Form.MASK) if Form.MASK in forms else None

    @functools.cached_property
    def separate_mask(self) -> Leaf | Compound | None:
        """The mask that comes beside the observation, if there is one."""
        for stage in self.stages:
            if any(SEPARATE_MASK in route.sources for route in stage.routes.leaves):
                counts = stage.actions.counts
                return SeparateMasks(counts) if len(counts) > 1 else mask_leaf(counts[0])
        return None

    @functools.cached_property
    def source(self) -> Codec:
        """The codec of all that goes in: the observation, and any separate mask beside it."""
        if self.separate_mask is None:
            return self.observations
        parts = {OBSERVATION[0]: self.observations.parts, self.mask_key: self.separate_mask}
        return Codec(parts, (), OBSERVATION_REFUSED)

    def encoder(self, operations: ArrayOperations) -> Transform:
        """The function from the arrays of `source` to new arrays of `shown`."""
        stages = [
            [route.transform(stage.inputs, operations) for route in stage.routes.leaves]
            for stage in self.stages
        ]
        if len(stages) == 1 and self.separate_mask is None:
            (transforms,) = stages
            return lambda arrays: [transform(arrays) for transform in transforms]
        # The keys of `source` are sorted, so a separate mask is its first array or its last.
        mask_is_first = self.separate_mask is not None and str(self.mask_key) < "observation"

        def encode(arrays: Sequence[Any]) -> Sequence[Any]:
            arrays = [*arrays[1:], arrays[0]] if mask_is_first else arrays
            mask = arrays[SEPARATE_MASK]
            for transforms in stages:
                arrays = [transform(arrays) for transform in transforms] + [mask]
            return arrays[:-1]

        return encode

    def decoder(self, operations: ArrayOperations) -> Transform:
        """The function from the arrays of the agent's action to those of the environment's."""
        steps = [stage.actions.decoder(operations) for stage in reversed(self.stages)]
        return functools.reduce(lambda first, then: lambda arrays: then(first(arrays)), steps)

    def encode_arrays(self, arrays: Sequence[Array], is_last: Any = True) -> Sequence[Array]:
        """`encoder`, for one batch. Rows that are not `is_last` must have a legal action."""
        shown: Sequence[Array] = self.encoder(ArrayOperations((len(arrays[0]),)))(arrays)
        self.require_legal_action(shown, is_last)
        return shown

    def decode_arrays(self, arrays: Sequence[Array]) -> Any:
        decode = self.decoder(ArrayOperations((len(arrays[0]),)))
        return self.actions.rebuild(decode(arrays), batched=True)

    def encode_action_arrays(self, arrays: Sequence[Array]) -> Sequence[Array]:
        return functools.reduce(lambda own, stage: stage.actions.encode(own), self.stages, arrays)

    def require_legal_action(self, shown: Sequence[Array], is_last: Any) -> None:
        if self.mask_position is not None:
            path = (*(() if self.separate_mask else OBSERVATION), self.mask_key)
            require_legal_action(shown[self.mask_position], is_last, path, OBSERVATION_REFUSED)

    def then(self, outer: Encoding) -> Encoding:
        """The encoding of an adapter that is stacked on this one's."""
        if self.separate_mask and outer.separate_mask:
            raise ValueError(
                "Both stacked adapters take a mask; pass action_mask to the outer alone."
            )
        key = self.mask_key if self.separate_mask else outer.mask_key or self.mask_key
        return dataclasses.replace(self, stages=self.stages + outer.stages, mask_key=key)


def is_marked(spec: Nest) -> bool:
    """Whether specs came from an encoding that changes values."""
    marks = (f"{ENCODED_MARK}observation", f"{ENCODED_MARK}action")
    return any((leaf.name or "").startswith(marks) for leaf in Layout(spec).leaves)
