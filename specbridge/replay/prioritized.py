"""The local buffer that samples by priority."""

import functools
from typing import Any

import numpy as np

from specbridge._core.codec import Codec
from specbridge._core.leaf import Array, Leaf
from specbridge._tf import tf
from specbridge._tf.graph import unconverted
from specbridge._tf.tensors import to_tensor
from specbridge.replay.buffer import require_length
from specbridge.replay.local import UniformBuffer


class PrioritizedBuffer(UniformBuffer):
    """The same store, with windows of one length that are sampled in proportion to priority."""

    @unconverted
    def update_priorities(self, ids: Any, priorities: Any) -> None:
        """Sets the priority of each window. Those that have been overwritten are skipped.

        Args:
            ids: `info.ids` of a sample.
            priorities: a number from 0 up for each. For a recurrent agent, also a row of them,
                of which the greatest counts.

        Raises:
            SpecMismatchError: one is negative or not finite. Then none is set.
        """
        self._call(lambda buffer, *arrays: buffer._update(*arrays), [], [ids, priorities])

    @unconverted
    def importance_weights(self, info: Any, beta: Any) -> Any:
        """The `weights` for `agent.train`: `probability ** -beta`, scaled to a maximum of 1."""
        if isinstance(beta, int | float) and not 0 <= beta <= 1:
            raise ValueError(f"beta must lie in 0..1, not {beta}.")
        if tf.executing_eagerly():
            probabilities = np.asarray(info.probabilities, np.float32)
            return to_tensor(np.float32((probabilities.min() / probabilities) ** float(beta)))
        return (tf.reduce_min(info.probabilities) / info.probabilities) ** tf.cast(beta, tf.float32)

    def _update(self, ids: Any, priorities: Any) -> list[Array]:
        ids = np.asarray(ids)
        if not ids.size:
            return []
        priorities = np.asarray(priorities)
        if (
            self._schema.rule.train_length is None
            and priorities.shape[:1] == ids.shape
            and priorities.ndim == 2
        ):
            # A recurrent agent has an error for each step. A negative one is kept, to be refused.
            least = priorities.min(axis=1)
            priorities = np.where(least < 0, least, priorities.max(axis=1))
        ids, priorities = _update_codec(ids.size).cast({"ids": ids, "priorities": priorities})
        with self._lock:
            assert self._sampler.priorities is not None
            self._sampler.priorities.update(ids, priorities)
        return []

    def _check_length(self, length: int | None) -> None:
        require_length(length, self._sampler.length, "make_prioritized_buffer")


@functools.lru_cache(maxsize=16)
def _update_codec(count: int) -> Codec:
    ids, priorities = (Leaf((count,), np.dtype(dtype)) for dtype in (np.int64, np.float64))
    context = "update_priorities takes one per window, and set none."
    return Codec({"ids": ids, "priorities": priorities}, (), context)
