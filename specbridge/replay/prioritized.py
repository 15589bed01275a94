"""The local buffer that samples by priority."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from specbridge.convert.casting import Caster, caster
from specbridge.convert.leaf import Array, Leaf
from specbridge.convert.misfit import Misfit
from specbridge.mismatch.refusals import refusal
from specbridge.replay.buffer import require_length
from specbridge.replay.local import UniformBuffer
from specbridge.replay.store import Store
from specbridge.replay.sum_tree import PrioritizedWindows
from specbridge.replay.windows import Windows
from specbridge.runtime import tf, to_tensor, unconverted


class PrioritizedBuffer(UniformBuffer):
    """The same store, with windows of one length that are sampled in proportion to priority."""

    def __init__(self, store: Store, seed: int | None, length: int, alpha: float) -> None:
        super().__init__(store, seed, length)
        self._window_length, self._alpha = length, alpha
        self._indexes = {length: PrioritizedWindows(store, length, alpha)}

    @unconverted
    def update_priorities(self, ids: Any, priorities: Any) -> None:
        """Sets one priority, from 0 up, for each of `info.ids`. Overwritten windows are skipped."""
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
        cast_ids, cast_priorities = _update_casters(ids.size)
        try:
            ids, priorities = cast_ids(ids), cast_priorities(priorities)
            with self._lock:
                self._windows(self._window_length).update(ids, priorities)
        except Misfit as misfit:
            raise refusal(misfit, "update_priorities takes one per window, and set none.") from None
        return []

    def _windows(self, length: int) -> PrioritizedWindows:
        windows = self._indexes[self._window_length]
        assert isinstance(windows, PrioritizedWindows)
        return windows

    def _check_length(self, length: int | None) -> None:
        require_length(length, self._window_length, "make_prioritized_buffer")

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "sampling": "prioritized",
            "alpha": self._alpha,
            "num_steps": self._window_length,
            "train_sequence_length": self._contract.train_length,
        }

    def _export_sampling(self) -> dict[str, list[Array]]:
        windows = self._windows(self._window_length)
        return {
            "weights": [windows.export()],
            "highest_weight": [np.array([windows.highest_weight])],
        }

    def _load_sampling(self, store: Store, arrays: Mapping[str, Array]) -> dict[int, Windows]:
        windows = PrioritizedWindows(store, self._window_length, self._alpha)
        windows.load(arrays["weights"], arrays["highest_weight"].item())
        return {self._window_length: windows}


@functools.lru_cache(maxsize=16)
def _update_casters(count: int) -> tuple[Caster, Caster]:
    ids, priorities = (Leaf((count,), np.dtype(dtype)) for dtype in (np.int64, np.float64))
    return caster(ids, path=("ids",)), caster(priorities, path=("priorities",))
