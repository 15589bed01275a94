"""What a buffer stores: a plain description, with no agent and no environment in it."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from specbridge._core.codec import Codec
from specbridge._core.leaf import Array
from specbridge.encoding.encoding import Encoding
from specbridge.replay.links import step_codes
from specbridge.replay.window_rule import WindowRule


@dataclasses.dataclass(frozen=True)
class Schema:
    """The steps of `num_envs` environments, and the rule for serving them.

    `encoding` leads to these steps' values from those of a log.
    """

    data_spec: Any
    codec: Codec
    num_envs: int
    rule: WindowRule
    encoding: Encoding
    takes_time_axis: bool  # Behavioural cloning by default takes [batch, ...].

    @property
    def step_bytes(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in self.codec.leaves)

    def positions(self, field: str) -> list[int]:
        """The positions, among a step's leaves, of those of one field of the `Trajectory`."""
        return self._positions.get(field, [])

    @functools.cached_property
    def _positions(self) -> dict[Hashable, list[int]]:
        fields = itertools.groupby(enumerate(self.codec.layout.paths), lambda pair: pair[1][0])
        return {field: [position for position, _ in pairs] for field, pairs in fields}

    @functools.cached_property
    def markers(self) -> Callable[[Sequence[Array]], tuple[Array, ...]]:
        """Picks the step type, the next step type and the discount from a step's leaves."""
        fields = "step_type", "next_step_type", "discount"
        return operator.itemgetter(*(self.positions(field)[0] for field in fields))

    def codes(self, arrays: Sequence[Array], flags: Any) -> Any:
        """The steps' codes, as `Links` has them: a number for one step, or else an array."""
        step_type, next_step_type, discount = self.markers(arrays)
        if discount.ndim > 1:  # One for each entry of a vector reward.
            discount = discount.reshape(len(discount), -1).any(axis=1)
        if type(flags) is int and len(discount) == 1:
            return step_codes(step_type.item(), next_step_type.item(), discount.item(), flags)
        return step_codes(step_type, next_step_type, discount, flags)
