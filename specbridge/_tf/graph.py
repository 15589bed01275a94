"""Calls Python from a graph."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from specbridge._tf import tf
from specbridge._tf.tensors import to_tensor

# isort: split
from tensorflow.python.eager import context
from tensorflow.python.eager.execute import quick_execute
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import control_flow_util_v2
from tensorflow.python.ops.script_ops import _py_funcs

# The shape and the dtype of each array that a call returns.
Outputs = Sequence[tuple[Any, Any]]

_SERIAL = "SINGLE_THREADED_EXECUTOR"
_SERIAL_STATE = re.compile("Variable|^Resource|Random|Multinomial|^(Assert|If|PyFunc|While)$")
_Function = TypeVar("_Function", bound=Callable[..., Any])
# The registry holds callbacks weakly, and nothing tells when the last graph that uses one is gone.
_graph_callbacks: list[Callable[..., Any]] = []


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


def _trace(
    function: Callable[..., list[Any]], specs: Sequence[Any], is_serial: bool
) -> tuple[Any, str]:
    """The concrete function, and the executor to run it with.

    A loop of small operations spends a third of its time passing them between threads, so on a
    CPU it gets the executor that has one, if that is known to run all of it.
    """
    executor = _SERIAL if is_serial and not tf.config.list_logical_devices("GPU") else ""
    traced = tf.function(
        function, autograph=False, experimental_attributes={"_noinline": True} if executor else None
    )
    # That executor needs loops and branches left whole. Tracing under it would see to that, but
    # would also bind the user's own functions to it for good.
    was_whole = control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE
    control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE = was_whole or bool(executor)
    try:
        concrete = traced.get_concrete_function(*specs)
    finally:
        control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE = was_whole
    if not executor:
        return concrete, executor
    definition = concrete.graph.as_graph_def()
    nodes = itertools.chain(definition.node, *(f.node_def for f in definition.library.function))
    return concrete, executor if all(map(_runs_serially, nodes)) else ""


def _runs_serially(node: Any) -> bool:
    """A function that was traced for the usual executor fails, and a stock buffer's lock hangs."""
    operation = op_def_registry.get(node.op)
    is_known = operation is not None and (
        not operation.is_stateful or _SERIAL_STATE.search(node.op)
    )
    return bool(is_known) and "PartitionedCall" not in node.op


def compile_flat(
    function: Callable[..., list[Any]], specs: Sequence[Any], has_loop: bool = False
) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Traces a function of tensors once, and gives the quickest way to call it, in a graph too.

    Calling a concrete function spends longer on matching its arguments than a small policy runs.
    """
    with tf.init_scope():
        concrete, executor = _trace(function, specs, has_loop)
        concrete.add_to_graph()
    name, count, captured = concrete.name, len(concrete.graph.outputs), concrete.captured_inputs
    attributes = ("executor_type", executor) if executor else None

    def call(tensors: Sequence[Any]) -> Sequence[Any]:
        runtime = context.context()
        if runtime.executing_eagerly():
            return quick_execute(name, count, [*tensors, *captured], attributes, runtime) or []
        if runtime.function_call_options.executor_type == _SERIAL:
            return function(*tensors)  # The caller's graph is on one thread, so a call only costs.
        with tf.experimental.function_executor_type(executor):
            return list(concrete(*tensors))

    return call
