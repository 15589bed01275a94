"""TF-Agents' `ReplayBuffer` interface, from Python and from graphs, over any place for steps."""

import abc
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree

from specbridge._core.arguments import FIRST, derives_from, whole_number
from specbridge._core.codec import Codec
from specbridge._core.errors import SpecMismatchError, refusal
from specbridge._core.leaf import Array, Shape
from specbridge._core.nests import Layout
from specbridge._core.paths import ACTION
from specbridge._tf import tf, tf_agents
from specbridge._tf.datasets import READERS, BufferDataset
from specbridge._tf.graph import Outputs, call_python, unconverted
from specbridge.encoding.agents import Idle
from specbridge.envs.adapter import with_idle_rows_filled
from specbridge.replay.arrays import SampleArray
from specbridge.replay.fitting import NEEDS_NUM_STEPS
from specbridge.replay.neighbours import Neighbours
from specbridge.replay.schema import Schema

BufferInfo = tf_agents.replay_buffers.tf_uniform_replay_buffer.BufferInfo


class Buffer(tf_agents.replay_buffers.replay_buffer.ReplayBuffer):
    """What every buffer does. A subclass says where steps go and where windows come from."""

    # tf.Module would wrap each container in a slower one, and put it into checkpoints.
    __setattr__ = object.__setattr__

    def __init__(self, schema: Schema, env: Any, capacity: int, default_length: int | None) -> None:
        super().__init__(schema.data_spec, capacity)
        self._schema: Schema = schema
        self._default_length = default_length
        self._layout: Layout = schema.codec.layout
        self._outer = (schema.num_envs,)
        self._neighbours = Neighbours(schema, env)
        self._lock = threading.RLock()

    @abc.abstractmethod
    def _write(self, arrays: Sequence[Array]) -> None:
        """Stores one checked step of each environment, or refuses and stores none."""

    @abc.abstractmethod
    def _draw(self, count: int, length: int | None) -> tuple[list[Array], Array, Any]:
        """Random windows, or steps if `length` is None: the arrays, ids and probabilities."""

    @abc.abstractmethod
    def _count(self) -> int:
        """What `num_frames` reports."""

    @abc.abstractmethod
    def _empty(self) -> None:
        """Forgets every step."""

    def _check_length(self, length: int | None) -> None:
        """Refuses a window length that this buffer can never serve."""

    @unconverted
    def add_batch(self, items: tf_agents.trajectories.Trajectory) -> tuple[()]:
        """Stores one `Trajectory` step of each environment: all of it, or nothing.

        It takes arrays or tensors, from Python or in a graph. With one environment the batch
        axis may be left out.

        Raises:
            SpecMismatchError: with every mismatch. Nothing is stored.
        """
        if tf.executing_eagerly():
            self._add(items)
        else:
            self._add_in_graph(items)
        return ()  # In a graph, DynamicEpisodeDriver fails on an observer that returns None.

    vars(add_batch)["shares_step"] = True  # `make_driver` then calls `_add` in its place.

    @unconverted
    def sample(self, batch_size: int, num_steps: int | None = None) -> Any:
        """A `Trajectory` of random windows, shaped [batch_size, num_steps, ...], for `agent.train`.

        `num_steps` defaults to the agent's `train_sequence_length`. From Python it holds arrays,
        and in a graph tensors.
        """
        length = self._length(num_steps)
        if length is None and self._schema.rule.idle is not Idle.NOWHERE:
            raise ValueError(NEEDS_NUM_STEPS)
        if num_steps is None and length in (None, 1):
            length = 1 if self._schema.takes_time_axis else None
        count = whole_number("batch_size", batch_size)
        if tf.executing_eagerly():
            return self._layout.pack([a.view(SampleArray) for a in self._draw(count, length)[0]])
        outputs = self._step_outputs((count,) if length is None else (count, length))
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
        """Every step as tensors shaped [environment, time, ...], oldest first."""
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
        length = whole_number("num_steps", num_steps)
        self._check_length(length)
        return length

    def _add(self, items: Any) -> None:
        try:
            arrays = self._cast(items)
            with self._lock:
                self._write(arrays)
        except (SpecMismatchError, OSError):
            self._note_refusal(items)
            raise

    def _cast(self, items: Any) -> Sequence[Array]:
        codec = self._schema.codec
        try:
            return codec.cast(items, self._outer)
        except SpecMismatchError as error:
            self._refuse_transition(items)
            if any(mismatch.path[:1] != ACTION for mismatch in error.diff):
                raise
        # An idle step's action is never taken. With an all-zero mask it may be out of range.
        is_idle = np.reshape(items.next_step_type, self._outer) == FIRST
        action = with_idle_rows_filled(Codec(codec.parts.action, ACTION), items.action, is_idle)
        return codec.cast(items._replace(action=action), self._outer)

    def _add_in_graph(self, items: Any) -> None:
        def add(buffer: Buffer, *arrays: Array) -> list[Array]:
            buffer._add(buffer._layout.pack(arrays))
            return []

        self._call(add, [], self._check_symbolic(items))

    def _check_symbolic(self, items: Any) -> Sequence[Any]:
        self._refuse_transition(items)
        return self._schema.codec.check_symbolic(items, self._outer)

    def _note_refusal(self, items: Any) -> None:
        """The environment has moved on: unless this step comes again, no window may span it."""
        if np.size(getattr(items, "next_step_type", ())) != self._schema.num_envs:
            return  # It was no step of these environments.
        observation = None
        with contextlib.suppress(SpecMismatchError):
            observation = Codec(self._schema.codec.parts.observation).cast(
                items.observation, self._outer
            )
        with self._lock:
            self._neighbours.expect(observation)

    def _refuse_transition(self, items: Any) -> None:
        if derives_from(items, "tf_agents", "Transition"):
            fix = (
                "pass rows of (s, a, r, s') to buffer.add_transitions, which keeps each s'; "
                "from a driver, use observers=, not transition_observers="
            )
            raise refusal(
                "wrong record", "a Trajectory", "a Transition", fix, (), self._schema.codec.context
            )

    def _step_outputs(self, outer: Shape) -> list[tuple[Any, Any]]:
        return [((*outer, *leaf.shape), leaf.dtype) for leaf in self._schema.codec.leaves]

    def _drawer(self, batch_size: int | None, length: int | None) -> Callable[["Buffer"], Any]:
        """The function from a buffer to one random `(experience, info)` of tensors."""
        batch = () if batch_size is None else (whole_number("sample_batch_size", batch_size),)
        outputs = self._step_outputs(batch if length is None else (*batch, length))
        outputs += [(batch, np.int64), (batch, np.float32)]

        def draw_arrays(buffer: Buffer) -> list[Array]:
            arrays: list[Array]
            arrays, ids, probabilities = READERS.read(
                lambda: buffer._draw(batch[0] if batch else 1, length)
            )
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
        # A graph's callbacks are kept for ever, and must not keep the steps too.
        buffer = weakref.proxy(self)
        return call_python(lambda *arrays: function(buffer, *arrays), inputs, outputs)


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
