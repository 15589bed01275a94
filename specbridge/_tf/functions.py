"""Traces a function of tensors once, and finds the quickest way to call it.

A graph of small operations spends more time passing them between threads than running them. So on
a CPU it stays on one thread, if all its operations are known to run there.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from specbridge._tf import tf

# isort: split
from tensorflow.python.eager import context
from tensorflow.python.eager.execute import quick_execute
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import control_flow_util_v2

FlatFunction = Callable[..., list[Any]]
Call = Callable[[Sequence[Any]], Sequence[Any]]

_SERIAL = "SINGLE_THREADED_EXECUTOR"
_SERIAL_STATE = re.compile("Variable|^Resource|Random|Multinomial|^(Assert|PyFunc)$")


def compile_flat(function: FlatFunction, specs: Sequence[Any], has_loop: bool = False) -> Call:
    """The quickest way to call a function, from Python or from a graph.

    Calling a concrete function spends longer on matching its arguments than a small policy runs.
    """
    is_on_cpu = not tf.config.list_logical_devices("GPU")
    concrete = _trace(function, specs, is_on_cpu, {"_noinline": True} if has_loop else None)
    name, captured = concrete.name, concrete.captured_inputs
    dtypes = [output.dtype for output in concrete.outputs]
    definition = concrete.graph.as_graph_def()
    nodes = [*itertools.chain(definition.node, *(f.node_def for f in definition.library.function))]
    is_serial = is_on_cpu and _runs_serially(nodes)
    # Ctrl-C within a callback on the caller's thread would come out as an error of TensorFlow's.
    stays_on_thread = is_serial and all(node.op != "PyFunc" for node in nodes)
    executor = _SERIAL if is_serial and has_loop else ""
    attributes = ("executor_type", executor) if executor else None

    def call(tensors: Sequence[Any]) -> Sequence[Any]:
        runtime = context.context()
        if runtime.executing_eagerly():
            inputs = [*tensors, *captured]
            if stays_on_thread:  # An eager operation runs where it is called, unlike a function.
                return tf.raw_ops.StatefulPartitionedCall(args=inputs, Tout=dtypes, f=name) or []
            return quick_execute(name, len(dtypes), inputs, attributes, runtime) or []
        if runtime.function_call_options.executor_type == _SERIAL:
            return function(*tensors)  # The caller's graph is on one thread, so a call only costs.
        with tf.experimental.function_executor_type(executor):
            return list(concrete(*tensors))

    return call


def _trace(function: FlatFunction, specs: Sequence[Any], is_on_cpu: bool, attributes: Any) -> Any:
    traced = tf.function(
        function, autograph=False, experimental_attributes=attributes if is_on_cpu else None
    )
    # One thread needs loops and branches left whole. Tracing under its executor would see to that,
    # but would also bind the user's own functions to that executor for good.
    was_whole = control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE
    control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE = was_whole or is_on_cpu
    try:
        with tf.init_scope():
            concrete = traced.get_concrete_function(*specs)
            concrete.add_to_graph()
    finally:
        control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE = was_whole
    return concrete


def _runs_serially(nodes: Sequence[Any]) -> bool:
    """Whether one thread can run them all.

    A branch, or a call within a loop, would wait for another thread, and there may be none. A loop
    that was traced for the usual executor fails, and a stock buffer's lock hangs.
    """
    has_loop = any(node.op.endswith("While") for node in nodes)

    def is_safe(node: Any) -> bool:
        if node.op.endswith("While"):
            return "_lower_using_switch_merge" not in node.attr
        if node.op.endswith("PartitionedCall"):
            return not has_loop
        operation = op_def_registry.get(node.op)
        if operation is None or any("func" in attribute.type for attribute in operation.attr):
            return False
        return not operation.is_stateful or bool(_SERIAL_STATE.search(node.op))

    return all(map(is_safe, nodes))
