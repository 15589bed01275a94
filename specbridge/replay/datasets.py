"""A buffer's dataset, whose own iterator draws straight from the buffer."""

from collections.abc import Callable
from typing import Any

from specbridge.runtime import tf

# isort: split
from tensorflow.python.data.ops.iterator_ops import OwnedIterator


class BufferDataset(tf.data.Dataset):
    """`pipeline` for further transformations, and `draw` for `next()` on the plain iterator.

    Passing through tf.data's runtime takes ten times as long as drawing a batch. It also wraps
    the buffer's errors, and may draw ahead, which would make priorities stale.
    """

    def __init__(self, pipeline: Any, buffer: Any, draw: Callable[[], Any] | None = None) -> None:
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        self._pipeline = pipeline.with_options(options)
        self._draw = draw
        self._keeps_buffer_alive = lambda: buffer
        super().__init__(self._pipeline._variant_tensor)

    @property
    def element_spec(self) -> Any:
        return self._pipeline.element_spec

    def _inputs(self) -> list[Any]:
        return [self._pipeline]

    def __iter__(self) -> Any:
        if self._draw is None or not tf.executing_eagerly():
            return super().__iter__()
        return _DirectIterator(self, self._draw)


class _DirectIterator(OwnedIterator):
    def __init__(self, dataset: BufferDataset, draw: Callable[[], Any]) -> None:
        super().__init__(dataset)
        self._draw = draw

    def __next__(self) -> Any:
        return self._draw()
