"""TF-Agents' `ReplayBuffer` interface, from Python and from graphs, over any place for frames."""

import abc
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree

from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array, Shape
from specbridge.convert.misfit import Misfit
from specbridge.mismatch.refusals import Gate, refusal
from specbridge.mismatch.report import SpecMismatchError
from specbridge.replay.arrays import SampleArray
from specbridge.replay.contract import Contract, positive
from specbridge.replay.datasets import BufferDataset
from specbridge.runtime import call_from_graph, give_to_tensor, tf, tf_agents, unconverted

BufferInfo = tf_agents.replay_buffers.tf_uniform_replay_buffer.BufferInfo
Outputs = Sequence[tuple[Any, Any]]

_REFUSED = "add_batch stored nothing."


class Buffer(tf_agents.replay_buffers.replay_buffer.ReplayBuffer):
    """What every buffer does. A subclass says where frames go and where windows come from."""

    # tf.Module would wrap each container in a slower one, and put it into checkpoints.
    __setattr__ = object.__setattr__

    def __init__(self, contract: Contract, capacity: int, default_length: int | None) -> None:
        super().__init__(contract.data_spec, capacity)
        self._contract = contract
        self._default_length = default_length
        self._layout = contract.coder.layout
        self._gate = Gate(contract.coder, (contract.num_envs,), (), _REFUSED)
        self._lock = threading.RLock()
        # The observation of the frame that belongs next, if that frame was refused.
        self._awaited: bytes | None = None

    @abc.abstractmethod
    def _write(self, arrays: Sequence[Array], follows_gap: bool) -> None:
        """Stores one checked frame of each environment, or raises `Misfit` and stores none."""

    @abc.abstractmethod
    def _draw(self, count: int, length: int | None) -> tuple[list[Array], Array, Any]:
        """Random windows, or frames if `length` is None: the arrays, ids and probabilities."""

    @abc.abstractmethod
    def _count(self) -> int:
        """What `num_frames` reports."""

    @abc.abstractmethod
    def _empty(self) -> None:
        """Forgets every frame."""

    def _check_length(self, length: int | None) -> None:
        """Refuses a window length that this buffer can never serve."""

    @unconverted
    def add_batch(self, items: Any) -> None:
        """Stores one `Trajectory` frame of each environment: all of it, or nothing.

        It takes arrays or tensors, from Python or in a graph. With one environment the batch
        axis may be left out.
        """
        if tf.executing_eagerly():
            self._add(items)
        else:
            self._add_in_graph(items)

    @unconverted
    def sample(self, batch_size: int, num_steps: int | None = None) -> Any:
        """A `Trajectory` of random windows, shaped [batch_size, num_steps, ...], for `agent.train`.

        `num_steps` defaults to the agent's `train_sequence_length`. From Python it holds arrays,
        and in a graph tensors.
        """
        length = self._length(num_steps)
        if length is None:
            raise ValueError(
                "This agent has no train_sequence_length. Pass num_steps, or train on "
                "buffer.episodes() or buffer.gather_all()."
            )
        count = positive("batch_size", batch_size)
        if tf.executing_eagerly():
            return self._layout.pack([a.view(SampleArray) for a in self._draw(count, length)[0]])
        outputs = self._frame_outputs((count, length))
        return self._layout.pack(self._call(lambda buffer: buffer._draw(count, length)[0], outputs))

    @unconverted
    def get_next(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        time_stacked: bool = True,
    ) -> Any:
        """One random `(experience, info)` of tensors. Without `num_steps` there is no time axis."""
        length = None if num_steps is None else self._length(num_steps)
        experience, info = self._drawer(sample_batch_size, length)(self)
        if time_stacked or length is None:
            return experience, info
        axis = 0 if sample_batch_size is None else 1
        steps = zip(
            *(tf.unstack(leaf, axis=axis) for leaf in tree.flatten(experience)), strict=True
        )
        return tuple(map(self._layout.pack, steps)), info

    @unconverted
    def gather_all(self) -> Any:
        """Every frame as tensors shaped [environment, time, ...], oldest first."""
        return self._gather_all()

    @unconverted
    def _num_frames(self) -> Any:
        return self._call(lambda buffer: [np.array(buffer._count(), np.int64)], [((), np.int64)])[0]

    @unconverted
    def _clear(self) -> None:
        self._call(lambda buffer: buffer._empty() or [], [])

    @unconverted
    def _as_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: Any,
        num_parallel_calls: Any,
    ) -> Any:
        refuse_preprocessing(sequence_preprocess_fn)
        draw = self._drawer(sample_batch_size, self._length(num_steps))
        # Draws hold the interpreter's lock, so parallel calls would only make their order random.
        pipeline = tf.data.Dataset.from_tensors(0).repeat().map(unconverted(lambda _: draw(self)))
        return BufferDataset(pipeline, self, functools.partial(draw, self))

    def _length(self, num_steps: int | None) -> int | None:
        if num_steps is None:
            return self._default_length
        length = positive("num_steps", num_steps)
        self._check_length(length)
        return length

    def _add(self, items: Any) -> None:
        try:
            arrays = self._gate.admit(items)
            with self._lock:
                self._write(
                    arrays, self._awaited is not None and self._awaited != self._key(arrays)
                )
                self._awaited = None
        except Misfit as misfit:
            self._note_refusal(items)
            raise refusal(misfit, _REFUSED) from None
        except SpecMismatchError:
            self._note_refusal(items)
            raise

    def _add_in_graph(self, items: Any) -> None:
        def add(buffer: Buffer, *arrays: Array) -> list[Array]:
            buffer._add(buffer._layout.pack(arrays))
            return []

        self._call(add, [], self._gate.admit_symbolic(items))

    def _key(self, arrays: Sequence[Array]) -> bytes:
        return b"".join(
            arrays[position].tobytes() for position in self._contract.observation_positions
        )

    def _note_refusal(self, items: Any) -> None:
        """The environment has moved on: unless this frame comes again, no window may span it."""
        if np.size(getattr(items, "next_step_type", ())) != self._contract.num_envs:
            return  # It was no frame of these environments.
        key = b""
        with contextlib.suppress(Misfit):
            encode = Coder(self._contract.coder.parts.observation).encoder(
                (self._contract.num_envs,)
            )
            key = b"".join(array.tobytes() for array in encode(items.observation))
        with self._lock:
            self._awaited = key if self._awaited in (None, key) else b""

    def _frame_outputs(self, outer: Shape) -> list[tuple[Any, Any]]:
        return [((*outer, *leaf.shape), leaf.dtype) for leaf in self._contract.coder.leaves]

    def _drawer(self, batch_size: int | None, length: int | None) -> Callable[["Buffer"], Any]:
        """The function from a buffer to one random `(experience, info)` of tensors."""
        batch = () if batch_size is None else (positive("sample_batch_size", batch_size),)
        outputs = self._frame_outputs(batch if length is None else (*batch, length))
        outputs += [(batch, np.int64), (batch, np.float32)]

        def draw_arrays(buffer: Buffer) -> list[Array]:
            arrays, ids, probabilities = buffer._draw(batch[0] if batch else 1, length)
            arrays += [ids, np.full(len(ids), probabilities, np.float32)]
            return arrays if batch else [array[0, ...] for array in arrays]

        @unconverted
        def draw(buffer: Buffer) -> Any:
            *tensors, ids, probabilities = buffer._call(draw_arrays, outputs)
            return buffer._layout.pack(tensors), BufferInfo(ids, probabilities)

        return draw

    def _call(
        self, function: Callable[..., Sequence[Array]], outputs: Outputs, inputs: Sequence[Any] = ()
    ) -> list[Any]:
        """`function(buffer, *inputs)` as tensors: now if eager, or else whenever the graph runs."""
        if tf.executing_eagerly():
            return [give_to_tensor(array) for array in function(self, *inputs)]
        # A graph's callbacks are kept for ever, and must not keep the frames too.
        buffer = weakref.proxy(self)
        return call_from_graph(lambda *arrays: function(buffer, *arrays), inputs, outputs)


def refuse_preprocessing(sequence_preprocess_fn: Any) -> None:
    if sequence_preprocess_fn is not None:
        raise NotImplementedError(
            "sequence_preprocess_fn is not supported, as in TFUniformReplayBuffer. "
            "Apply it with dataset.map, or to each of buffer.episodes()."
        )


def require_length(length: int | None, only: int, factory: str) -> None:
    """For a buffer whose windows all have one length."""
    if length != only:
        raise ValueError(
            f"This buffer's windows have {only} steps, not {length}. Pass num_steps={length} "
            f"to {factory} for that."
        )
