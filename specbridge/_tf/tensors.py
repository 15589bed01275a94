"""Arrays as tensors."""

from typing import Any

from specbridge._tf import tf

_EagerTensor = tf.__internal__.EagerTensor


def to_tensor(array: Any) -> Any:
    """An array as an eager tensor on the host, in half the time of `tf.constant`.

    Like a graph's Python call, it shares an array that happens to be aligned. So it is only for
    arrays that will not change while the tensor is in use.
    """
    try:
        return _EagerTensor(array, "")
    except RuntimeError:
        # TensorFlow is not running yet; starting it at import would freeze its device settings.
        return tf.constant(array)


def share_as_tensor(array: Any) -> Any:
    """A tensor over the memory of an aligned array, which it keeps alive."""
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
