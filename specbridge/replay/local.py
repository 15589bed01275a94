"""The buffer that keeps its frames in this process."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from specbridge.convert.leaf import Array
from specbridge.replay import checkpoints
from specbridge.replay.buffer import Buffer, BufferInfo, refuse_preprocessing
from specbridge.replay.contract import positive
from specbridge.replay.datasets import BufferDataset
from specbridge.replay.episodes import complete_episodes
from specbridge.replay.store import Store
from specbridge.replay.windows import NotEnoughDataError, Windows
from specbridge.runtime import tf, to_tensor, unconverted

# Each length that is sampled has an index, at up to 16 bytes a frame.
_MAX_INDEXED_LENGTHS = 4


class UniformBuffer(Buffer):
    """Frames in a ring, sampled uniformly. `tf.train.Checkpoint` saves and restores it."""

    def __init__(self, store: Store, seed: int | None, default_length: int | None) -> None:
        super().__init__(store.contract, store.capacity, default_length)
        self._store = store
        self._random = np.random.default_rng(seed)
        self._indexes: dict[int, Windows] = {}
        self._last_episode_taken = -1

    def episodes(self, *, new_only: bool = False) -> Iterator[Any]:
        """Each complete episode once, in the order they ended, as tensors shaped [1, time, ...].

        With `new_only`, it leaves out those that an earlier `new_only` call gave. Unlike `clear`,
        that keeps the episodes of other environments that are still under way.
        """
        with self._lock:
            store, found = self._store, complete_episodes(self._store)
        for last_id, ids in found:
            with self._lock:
                is_taken = new_only and last_id <= self._last_episode_taken
                if is_taken or ids.start < store.oldest * store.num_envs:
                    continue
                if new_only:
                    self._last_episode_taken = last_id
                arrays = store.read(np.arange(ids.start, ids.stop, ids.step)[None])
            yield self._layout.pack([to_tensor(array) for array in arrays])

    def _write(self, arrays: Sequence[Array], follows_gap: bool) -> None:
        self._store.write(arrays, follows_gap)

    def _windows(self, length: int) -> Windows:
        if length not in self._indexes:
            if len(self._indexes) == _MAX_INDEXED_LENGTHS:
                self._indexes.popitem()
            self._indexes[length] = Windows(self._store, length)
        return self._indexes[length]

    def _draw(self, count: int, length: int | None) -> tuple[list[Array], Array, Any]:
        with self._lock:
            ids, probabilities = self._windows(length or 1).draw(self._random, count)
            arrays = self._store.read_windows(ids, length) if length else self._store.read(ids)
        return arrays, ids, probabilities

    def _check_length(self, length: int | None) -> None:
        require_room(self._store.rows, self._store.num_envs, length or 1)

    def _count(self) -> int:
        with self._lock:
            return self._store.num_frames

    def _empty(self) -> None:
        with self._lock:
            self._store.clear()

    def _read_all(self) -> list[Array]:
        with self._lock:
            return self._store.read(self._store.ids(self._store.oldest, self._store.written))

    def _gather_all(self) -> Any:
        outputs = self._frame_outputs((self._store.num_envs, None))
        return self._layout.pack(self._call(lambda buffer: buffer._read_all(), outputs))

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
            None if sample_batch_size is None else positive("sample_batch_size", sample_batch_size)
        )
        length = None if num_steps is None else positive("num_steps", num_steps)
        batch = () if rows is None else (None,)
        time = () if length is None else (length if batch else None,)
        outputs = [*self._frame_outputs(batch + time), (batch + time, np.int64)]
        buffer, pack = weakref.proxy(self), self._layout.pack
        pipeline = tf.data.Dataset.from_generator(
            lambda: buffer._in_order(rows, length),
            output_signature=tuple(tf.TensorSpec(*output) for output in outputs),
        )
        as_element = unconverted(lambda *flat: (pack(flat[:-1]), BufferInfo(flat[-1], ())))
        return BufferDataset(pipeline.map(as_element), self)

    def _in_order(self, batch_size: int | None, length: int | None) -> Iterator[tuple[Array, ...]]:
        """As `TFUniformReplayBuffer`: by environment, and with batches, whole windows only."""
        with self._lock:
            store = self._store
            ids = store.ids(store.oldest, store.written)
        if not ids.size:
            raise NotEnoughDataError("The buffer has 0 frames, and a pass needs 1. Collect first.")
        step, rows = length or 1, ids.shape[1]
        end = rows if batch_size is None else rows - step + 1
        for env in range(0, len(ids), batch_size or 1):
            group = ids[env] if batch_size is None else ids[env : env + batch_size]
            for row in range(0, end, step):
                chosen = group[..., row] if length is None else group[..., row : row + step]
                with self._lock:
                    if chosen.min() < store.oldest * store.num_envs:
                        continue  # It was overwritten during the pass.
                    arrays = store.read(chosen)
                yield (*arrays, chosen)

    # Checkpoints. The two keys never change, so that any buffer can read any checkpoint far
    # enough to say what differs.

    def _trackable_children(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}

    def _lookup_dependency(self, name: str, *_: Any, **__: Any) -> None:
        if name == "_data_table":  # TensorFlow would skip it, and restore nothing in silence.
            raise ValueError(
                "The checkpoint holds a TFUniformReplayBuffer. Restore it into one of those, "
                "and pass each step of its gather_all() to this buffer's add_batch."
            )

    @unconverted
    def _serialize_to_tensors(self) -> dict[str, Any]:
        outputs = [((), tf.string), ((None,), np.uint8)]
        header, data = self._call(lambda buffer: buffer._save(), outputs)
        return {"header": header, "data": data}

    @unconverted
    def _restore_from_tensors(self, tensors: Mapping[str, Any]) -> Any:
        self._call(
            lambda buffer, *saved: buffer._load(*saved), [], [tensors["header"], tensors["data"]]
        )

    def _settings(self) -> dict[str, Any]:
        store = self._store
        return {
            "sampling": "uniform",
            "capacity": store.capacity,
            "num_envs": store.num_envs,
            "frame_stack": store.frame_stack,
        }

    def _export_sampling(self) -> dict[str, list[Array]]:
        return {}

    def _load_sampling(self, store: Store, arrays: Mapping[str, Array]) -> dict[int, Windows]:
        return {}

    def _save(self) -> list[Any]:
        with self._lock:
            header = {
                "settings": self._settings(),
                "leaves": checkpoints.describe_leaves(self._store),
                "oldest": self._store.oldest,
                "written": self._store.written,
                "last_episode_taken": self._last_episode_taken,
                "awaited": None if self._awaited is None else self._awaited.hex(),
                "random": self._random.bit_generator.state,
            }
            text, data = checkpoints.pack(header, self._store.export() | self._export_sampling())
        return [np.array(text, object), data]

    def _load(self, text: Any, data: Any) -> list[Array]:
        """Builds the whole new state beside the old one, so that a failure changes nothing."""
        text = text.numpy() if tf.is_tensor(text) else text
        header, arrays = checkpoints.unpack(text, np.asarray(data))
        checkpoints.require_fit(self._store, self._settings(), header, arrays)
        store = Store(self._contract, self._store.rows, self._store.frame_stack)
        store.load(arrays, header["oldest"], header["written"])
        indexes = self._load_sampling(store, arrays)
        random = np.random.default_rng()
        random.bit_generator.state = header["random"]
        awaited = None if header["awaited"] is None else bytes.fromhex(header["awaited"])
        taken = header["last_episode_taken"]
        with self._lock:
            if self._store.written not in (0, store.written):
                awaited = self._successor_key(store.written)
            self._store, self._indexes, self._random = store, indexes, random
            self._awaited, self._last_episode_taken = awaited, taken
        return []

    def _successor_key(self, row: int) -> bytes:
        """After a rollback the environment is ahead of the buffer, unless it went back too."""
        if self._store.oldest <= row < self._store.written:
            return self._key(self._store.read(self._store.ids(row, row + 1)[:, 0]))
        return b""


def require_room(rows: int, num_envs: int, length: int) -> None:
    if rows < length:
        raise ValueError(
            f"capacity holds {rows} frames for each of {num_envs} environments, too few for a "
            f"window of {length}. It counts the frames of all: pass at least {length * num_envs}."
        )
