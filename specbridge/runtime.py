"""TensorFlow and TF-Agents, imported through one gate, and the two crossings from NumPy."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.script_ops import _py_funcs

__all__ = ["tf", "tf_agents"]  # Other modules take these from here, and so pass the gate.


def _require_keras_2() -> None:
    """With Keras 3, TF-Agents fails to import, or imports and builds networks without variables."""
    if (
        not tf.__version__.startswith("2.15.")
        and "tf_keras" not in tf.keras.layers.Dense.__module__
    ):
        raise ImportError(
            f"TF-Agents needs Keras 2, but TensorFlow {tf.__version__} is bound to Keras 3. "
            "Restart Python, and either import specbridge before tensorflow and keras, or set "
            "TF_USE_LEGACY_KERAS=1 in the environment."
        )


_require_keras_2()
import tf_agents  # noqa: E402

_require_keras_2()  # If the variable was set too late, that import has rebound tf.keras.

# From this size on, sparing a copy is worth the microseconds that aligning an array takes.
LARGE_BYTES = 256 * 1024

_Function = TypeVar("_Function", bound=Callable[..., Any])
_EagerTensor = tf.__internal__.EagerTensor
_TENSOR_ALIGNMENT = 64
# The registry holds callbacks weakly, and nothing tells when the last graph that uses one is gone.
_graph_callbacks: list[Callable[..., Any]] = []


def unconverted(function: _Function) -> _Function:
    """Keeps AutoGraph from rewriting a function, and with it the callbacks that it defines.

    This is the mark that `do_not_convert` sets, without the wrapper that slows eager calls.
    """
    vars(function)["autograph_info__"] = None
    return function


def to_tensor(array: Any) -> Any:
    """A copy of an array as an eager tensor on the host, in half the time of `tf.constant`."""
    try:
        return _EagerTensor(array, "")
    except RuntimeError:
        # TensorFlow is not running yet; starting it at import would freeze its device settings.
        return tf.constant(array)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Any:
    """A new array, aligned as TensorFlow requires, so that it can be a tensor without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _TENSOR_ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _TENSOR_ALIGNMENT :][:size].view(dtype).reshape(shape)


def give_to_tensor(array: Any) -> Any:
    """As `to_tensor`, for an array that nobody will use again: a large one is not copied."""
    if (
        array.nbytes < LARGE_BYTES
        or array.dtype.kind == "b"
        or array.ctypes.data % _TENSOR_ALIGNMENT
    ):
        return to_tensor(array)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


@functools.cache
def _ordering_token() -> Any:
    with tf.init_scope(), tf.device("CPU:0"):
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=(), shared_name="specbridge_order")


def _touch_token() -> Any:
    return tf.raw_ops.AssignVariableOp(resource=_ordering_token(), value=True)


@unconverted
def call_from_graph(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Any] = (),
    outputs: Sequence[tuple[Any, Any]] = (),
) -> list[Any]:
    """One call of `function` on arrays each time the graph runs. `outputs` are (shape, dtype).

    Calls run in program order. Left alone, `tf.function` orders a loop that uses variables only
    by those, so a sample could overtake the driver before it; hence the variable on both sides.
    """
    # This is tf.numpy_function without its AutoGraph wrapper, a tenth of a collection step.
    _graph_callbacks.append(function)
    token, dtypes = _py_funcs.insert(function), [tf.as_dtype(dtype) for _, dtype in outputs]
    with tf.device("CPU:0"):
        with tf.control_dependencies([_touch_token()]):
            result = tf.raw_ops.PyFunc(input=list(inputs), token=token, Tout=dtypes)
        tensors = list(result) if outputs else []
        with tf.control_dependencies(tensors or [result]):
            _touch_token()
    for tensor, (shape, _) in zip(tensors, outputs, strict=True):
        tensor.set_shape(shape)
    return tensors
