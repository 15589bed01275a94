"""Arrays as tensors."""

from typing import Any

from specbridge._tf import tf

# isort: split
from tensorflow.python.eager.context import ensure_initialized

_EagerTensor = tf.__internal__.EagerTensor


def to_tensor(array: Any) -> Any:
    """An array as an eager tensor on the host, in a fifth of the time of `tf.constant`.

    Like a graph's Python call, it shares an array that happens to be aligned. So it is only for
    arrays that will not change while the tensor is in use.
    """
    ensure_initialized()  # Doing this at import would freeze TensorFlow's device settings.
    try:
        return _EagerTensor(array, None)
    except SystemError as error:  # What TensorFlow makes of a Ctrl-C while it reads its context.
        raise KeyboardInterrupt from error


def share_as_tensor(array: Any) -> Any:
    """A tensor over the memory of an aligned array, which it keeps alive."""
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
