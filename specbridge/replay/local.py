"""The buffer that keeps its steps in this process."""

import functools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from specbridge._core.arguments import LAST, whole_number
from specbridge._core.leaf import Array
from specbridge._tf import tf
from specbridge._tf.datasets import READERS, BufferDataset
from specbridge._tf.graph import unconverted
from specbridge._tf.saving import Saved
from specbridge._tf.tensors import to_tensor
from specbridge.encoding.agents import Idle
from specbridge.replay import checkpoints, loading, logs
from specbridge.replay.buffer import Buffer, BufferInfo, refuse_preprocessing
from specbridge.replay.episodes import Episode, Episodes, with_idle_step
from specbridge.replay.links import LOGGED
from specbridge.replay.passes import in_order, servable_steps
from specbridge.replay.samplers import Sampler
from specbridge.replay.store import Store


class UniformBuffer(Saved, Buffer):
    """Steps in a ring, sampled uniformly. `tf.train.Checkpoint` saves and restores it.

    `make_replay_buffer` makes one.
    """

    def __init__(self, sampler: Sampler, env: Any, default_length: int | None) -> None:
        super().__init__(sampler.store.schema, env, sampler.store.capacity, default_length)
        self._sampler, self._episodes = sampler, Episodes()
        self._last_logged: int | None = None

    @property
    def _store(self) -> Store:
        return self._sampler.store

    def add_episodes(self, episodes: Iterable[object]) -> None:
        """Stores logged episodes, whose values are the environment's own: all of them, or none.

        Args:
            episodes: a Minari dataset, or objects or mappings with `observations`, `actions`,
                `rewards`, `terminations` and `truncations`, in any form that `to_batch` takes.
                There is one more observation than there are actions. An episode that just
                stops counts as truncated.

        Raises:
            SpecMismatchError: with the episode, the row and the path, where the log is bad.
            ValueError: the log is larger than the buffer, or the agent cannot learn from one.
        """
        self._add_log(logs.read_episodes(self._schema, episodes))

    def add_transitions(
        self,
        observations: object,
        actions: object,
        rewards: object,
        next_observations: object,
        terminations: object,
        truncations: object = None,
    ) -> None:
        """Stores logged rows in any order, each with its next observation: all of them, or none.

        Each argument has an entry for every row, of the environment's own values, in any form
        that `to_batch` takes. A row that follows the one before costs one step, and any other two.

        Raises:
            SpecMismatchError: with the row and the path, where the log is bad.
            ValueError: the log is larger than the buffer, or the agent cannot learn from it.
        """
        fields = observations, actions, rewards, next_observations, terminations, truncations
        self._add_log(logs.read_transitions(self._schema, fields, self._default_length))

    def _add_log(self, log: loading.Log) -> None:
        stretches = loading.checked(log, self._store)
        with self._lock:
            self._neighbours.settle(self._store.links)
            for arrays in stretches:
                links, back = self._store.links, np.ones(len(arrays[0]), np.int64)
                # As in live collection, an episode's idle step leads on to the next episode.
                back[0] = 0 if self._last_logged is None else links.written - self._last_logged
                self._last_logged = None
                self._store.append(arrays, back, LOGGED)
                self._last_logged = links.written - 1

    def episodes(self, *, new_only: bool = False) -> Iterator[Any]:
        """Each whole episode once, in the order they ended, as tensors shaped [1, time, ...].

        Args:
            new_only: leave out those that an earlier `new_only` call gave. Unlike `clear`, that
                keeps the episodes of other environments that are still under way.

        Raises:
            NotEnoughDataError: episodes are being lost to the capacity, or to `clear`.
        """
        with self._lock:
            store, book = self._store, self._episodes
            found = book.find(store.links, new_only)
            records_idle = bool((store.links.facts(store.links.ids()).step_type == LAST).any())
            endings = [self._last_observation(episode) for episode in found]
            waits = [
                e.lacks_idle_step and records_idle and end is None
                for e, end in zip(found, endings, strict=True)
            ]
            book.note_pass(not all(waits), any(waits))
        for episode, ending, does_wait in zip(found, endings, waits, strict=True):
            with self._lock:
                is_taken = new_only and episode.last_action <= book.last_taken
                if does_wait or is_taken or episode.ids[0] < store.links.oldest:
                    continue
                if new_only:
                    book.last_taken = episode.last_action
                arrays = store.read(servable_steps(store.links, store.schema.rule, episode.ids))
            if ending is not None and store.schema.rule.idle is not Idle.NOWHERE:
                arrays = with_idle_step(store.schema, arrays, ending)
            yield self._layout.pack([to_tensor(array[None]) for array in arrays])

    def _last_observation(self, episode: Episode) -> Sequence[Array] | None:
        """From the adapter, where the driver has stopped just before the idle step."""
        last = self._neighbours.lanes[0].last
        if not episode.lacks_idle_step or last is None:
            return None
        env = episode.last_action - last.row
        return (
            self._neighbours.last_observation(env, last.row)
            if 0 <= env < self._schema.num_envs
            else None
        )

    def _write(self, arrays: Sequence[Array]) -> None:
        store = self._sampler.store
        self._neighbours.add(arrays, store.links, store.append)

    def _draw(self, count: int, length: int | None) -> tuple[list[Array], Array, Any]:
        with self._lock:
            ids, probabilities = self._sampler.draw(count, length or self._sampler.length)
            arrays = self._sampler.read(ids)
        return arrays if length else [array[:, 0] for array in arrays], ids[:, 0], probabilities

    def _check_length(self, length: int | None) -> None:
        require_room(self._store.capacity, self._schema.num_envs, length or 1)

    def _count(self) -> int:
        with self._lock:
            return len(self._store.links)

    def _empty(self) -> None:
        with self._lock:
            links = self._store.links
            self._neighbours.settle(links)
            self._store.start_at(links.written)
            self._episodes.note_clear(links.written)
            self._last_logged = None

    def _read_all(self) -> list[Array]:
        with self._lock:
            links, rule, num_envs = self._store.links, self._schema.rule, self._schema.num_envs
            ids = links.ids()
            if rule.idle is Idle.NOWHERE and len(
                servable := servable_steps(links, rule, ids)
            ) < len(ids):
                return self._store.read(servable[None])
            if num_envs > 1 and links.facts(ids).is_logged.any():
                raise ValueError(
                    f"The buffer holds logged steps, which belong to none of its {num_envs} "
                    "environments. Read it with episodes(), or with single_deterministic_pass=True."
                )
            return self._store.read(ids[len(ids) % num_envs :].reshape(-1, num_envs).T)

    def _gather_all(self) -> Any:
        rows = None if self._schema.rule.idle is Idle.NOWHERE else self._schema.num_envs
        return self._layout.pack(
            self._call(lambda buffer: buffer._read_all(), self._step_outputs((rows, None)))
        )

    @unconverted
    def _single_deterministic_pass_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: Any,
        num_parallel_calls: Any,
    ) -> Any:
        refuse_preprocessing(sequence_preprocess_fn)
        rows = (
            None
            if sample_batch_size is None
            else whole_number("sample_batch_size", sample_batch_size)
        )
        length = None if num_steps is None else whole_number("num_steps", num_steps)
        batch = () if rows is None else (None,)
        time = () if length is None else (length if batch else None,)
        outputs = [*self._step_outputs(batch + time), (batch + time, np.int64)]
        buffer, pack = weakref.proxy(self), self._layout.pack
        pipeline = tf.data.Dataset.from_generator(
            lambda: buffer._in_order(rows, length),
            output_signature=tuple(tf.TensorSpec(*output) for output in outputs),
        )
        as_element = unconverted(lambda *flat: (pack(flat[:-1]), BufferInfo(flat[-1], ())))
        return BufferDataset(pipeline.map(as_element), self)

    def _in_order(self, batch_size: int | None, length: int | None) -> Iterator[tuple[Array, ...]]:
        with self._lock:
            store = self._store
            elements = in_order(store.links, self._schema.rule, batch_size, length)
        for ids in map(np.asarray, elements):
            with self._lock:
                if ids.min() < store.links.oldest:
                    continue  # It was overwritten during the pass.
                arrays = READERS.read(functools.partial(store.read, ids))
            yield (*arrays, ids)

    def _save(self) -> tuple[bytes, Array]:
        with self._lock:
            self._neighbours.settle(self._store.links)
            tails = [lane.last for lane in self._neighbours.lanes]
            return checkpoints.save(
                checkpoints.State(self._sampler, tails, self._episodes.last_taken)
            )

    def _load(self, header: bytes, data: Array) -> None:
        state = checkpoints.load(self._sampler, header, data)
        with self._lock:
            old, neighbours = self._store, self._neighbours
            seen = [lane.last and lane.last.observation for lane in neighbours.lanes]
            self._sampler, self._episodes = state.sampler, Episodes(state.last_episode_taken)
            self._last_logged = None
            neighbours.restart_from(state.tails)
            if any(seen) and seen != [tail and tail.observation for tail in state.tails]:
                # This buffer has seen its environment elsewhere, though that may go back too.
                row = self._store.links.written + np.arange(self._schema.num_envs)
                is_held = old.links.oldest <= row[0] and row[-1] < old.links.written
                positions = self._schema.positions("observation")
                neighbours.expect([old.read_leaf(i, row) for i in positions] if is_held else None)


def require_room(capacity: int, num_envs: int, length: int) -> None:
    if capacity < length * num_envs:
        raise ValueError(
            f"capacity holds {capacity // num_envs} steps for each of {num_envs} environments, "
            f"too few for a window of {length}. It counts the steps of all: pass at least "
            f"{length * num_envs}."
        )
