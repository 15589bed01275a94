"""Lets `tf.train.Checkpoint` save an object that is no variable."""

import abc
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from specbridge._core.leaf import Array
from specbridge._tf import tf
from specbridge._tf.graph import call_python, unconverted
from specbridge._tf.tensors import share_as_tensor


class Saved(abc.ABC):
    """An object whose state is two tensors: a header of text, and bytes.

    The two keys never change, so that any buffer reads any checkpoint far enough to judge it.
    """

    @abc.abstractmethod
    def _save(self) -> tuple[bytes, Array]: ...

    @abc.abstractmethod
    def _load(self, header: bytes, data: Array) -> None: ...

    def _trackable_children(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}

    def _lookup_dependency(self, name: str, *_: Any, **__: Any) -> None:
        if name == "_data_table":  # TensorFlow would skip it, and restore nothing in silence.
            raise ValueError(
                "The checkpoint holds a TFUniformReplayBuffer. Restore it into one of those, "
                "and pass each step of its gather_all() to this buffer's add_batch."
            )

    @unconverted
    def _copy_trackable_to_cpu(self, object_map: Any) -> None:
        """An asynchronous save calls this, and later writes what it put into `object_map`."""
        if self not in object_map:
            object_map[self] = _Snapshot()
        snapshot, saved = weakref.proxy(object_map[self]), weakref.proxy(self)
        call_python(lambda: snapshot._load(*saved._save()) or [])

    @unconverted
    def _serialize_to_tensors(self) -> dict[str, Any]:
        if tf.executing_eagerly():
            header, data = self._save()
            return {"header": tf.constant(header), "data": share_as_tensor(data)}
        saved = weakref.proxy(self)

        def save() -> list[Array]:
            header, data = saved._save()
            return [np.array(header, object), data]

        header, data = call_python(save, (), [((), tf.string), ((None,), np.uint8)])
        return {"header": header, "data": data}

    @unconverted
    def _restore_from_tensors(self, tensors: Mapping[str, Any]) -> None:
        saved = weakref.proxy(self)

        def load(header: Any, data: Any) -> list[Array]:
            saved._load(header.numpy() if tf.is_tensor(header) else header, np.asarray(data))
            return []

        call_python(load, [tensors["header"], tensors["data"]])


class _Snapshot(Saved, tf.__internal__.tracking.Trackable):
    def _save(self) -> tuple[bytes, Array]:
        return self._state

    def _load(self, header: bytes, data: Array) -> None:
        self._state = header, data
