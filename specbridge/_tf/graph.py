"""Calls Python from a graph."""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from specbridge._tf import tf
from specbridge._tf.tensors import to_tensor

# isort: split
from tensorflow.python.ops.script_ops import _py_funcs

# The shape and the dtype of each array that a call returns.
Outputs = Sequence[tuple[Any, Any]]

_Function = TypeVar("_Function", bound=Callable[..., Any])
# The registry holds callbacks weakly, and nothing tells when the last graph that uses one is gone.
_graph_callbacks: list[Callable[..., Any]] = []
_threads_kept: set[int] = set()


def unconverted(function: _Function) -> _Function:
    """Keeps AutoGraph from rewriting a function, and with it the callbacks that it defines.

    This is the mark that `do_not_convert` sets, without the wrapper that slows eager calls.
    """
    vars(function)["autograph_info__"] = None
    return function


def _ordering_token() -> Any:
    """One variable for each outermost graph, or for all of eager execution."""
    with tf.init_scope(), tf.device("CPU:0"):
        if tf.executing_eagerly():
            return _eager_token()
        tokens = tf.compat.v1.get_collection_ref("specbridge_order")
        tokens[:] = tokens or [_new_token()]
        return tokens[0]


def _new_token() -> Any:
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=(), shared_name="specbridge_order")


_eager_token = functools.cache(_new_token)


def _touch_token() -> Any:
    return tf.raw_ops.AssignVariableOp(resource=_ordering_token(), value=True)


def _keep_thread_state() -> None:
    """Or else Python builds its state for a thread of TensorFlow's anew on every call.

    That maps and unmaps memory, and takes longer than a step of a small environment. The state
    of a thread that ends is never freed, so this is done only once for each identifier.
    """
    if (thread := threading.get_ident()) not in _threads_kept:
        _threads_kept.add(thread)
        ctypes.pythonapi.PyGILState_Ensure()


@unconverted
def call_python(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Any] = (), outputs: Outputs = ()
) -> list[Any]:
    """`function(*inputs)` as tensors: now if eager, or else each time that the graph runs.

    Calls run in program order. Left alone, `tf.function` orders a loop that uses variables only
    by those, so a sample could overtake the driver before it; hence the variable on both sides.
    """
    if tf.executing_eagerly():
        return list(map(to_tensor, function(*inputs)))

    def callback(*arrays: Any) -> Sequence[Any]:
        _keep_thread_state()
        return function(*arrays)

    # This is tf.numpy_function without its AutoGraph wrapper, a tenth of a collection step.
    _graph_callbacks.append(callback)
    token, dtypes = _py_funcs.insert(callback), [tf.as_dtype(dtype) for _, dtype in outputs]
    with tf.device("CPU:0"):
        with tf.control_dependencies([_touch_token()]):
            result = tf.raw_ops.PyFunc(input=list(inputs), token=token, Tout=dtypes)
        tensors = list(result) if outputs else []
        with tf.control_dependencies(tensors or [result]):
            _touch_token()
    for tensor, (shape, _) in zip(tensors, outputs, strict=True):
        tensor.set_shape(shape)
    return tensors
