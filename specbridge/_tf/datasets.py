"""A buffer's dataset, whose own iterator draws straight from the buffer."""

import atexit
import time
from collections.abc import Callable
from typing import Any

from specbridge._tf import tf

# isort: split
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

_QUIET_SECONDS = 0.05
_MOST_SECONDS_AT_EXIT = 15


class _Readers:
    """Lets tf.data's threads finish before Python exits.

    A thread that asks for the interpreter while that shuts down never gets it, and the iterator's
    destructor then waits for that thread for ever.
    """

    def __init__(self) -> None:
        self._is_exiting = False
        self._active: list[None] = []  # A list, since its methods are atomic.
        self._last_call: float | None = None
        atexit.register(self._drain)

    def read(self, function: Callable[[], Any]) -> Any:
        self._active.append(None)
        try:
            if self._is_exiting:
                raise StopIteration  # TensorFlow takes this for the end of the data.
            return function()
        finally:
            self._last_call = time.monotonic()
            self._active.pop()

    def _drain(self) -> None:
        self._is_exiting, start = True, time.monotonic()
        while self._last_call is not None and time.monotonic() - start < _MOST_SECONDS_AT_EXIT:
            seen = self._last_call
            time.sleep(_QUIET_SECONDS)
            if seen == self._last_call and not self._active:
                return


READERS = _Readers()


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
