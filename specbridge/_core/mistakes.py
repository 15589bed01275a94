"""Mistakes that users are known to make, each reported once, as its cause.

Each function looks at one place in the two nests. If it returns a mismatch, the walk goes no
deeper there. To add a mistake, write such a function and list it in `KNOWN_MISTAKES`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from specbridge._core.casting import as_array
from specbridge._core.errors import Mismatch, SpecMismatchError
from specbridge._core.leaf import Kind, Leaf
from specbridge._core.nests import describe, interchangeable, is_container, is_dict, is_record
from specbridge._core.parts import Compound
from specbridge._core.paths import Path
from specbridge._core.shapes import describe_shape


def _record_name(node: Any) -> str:
    return str(node.__class__.__name__) if is_record(node) else ""


def _found(path: Path, kind: str, expected: Any, actual: Any, fix: str) -> Mismatch:
    return Mismatch(path, kind, describe_node(expected), describe_node(actual), fix)


def describe_node(node: Any) -> str:
    """`describe`, for nests that may hold compound parts."""
    return f"a {type(node.space).__name__}" if isinstance(node, Compound) else describe(node)


_RECORD_FIXES = {
    ("Trajectory", "TimeStep"): (
        "take a buffer's data_spec from agent.collect_data_spec, not time_step_spec(), and store "
        "trajectory.from_transition(time_step, policy_step, next_time_step)"
    ),
    ("TimeStep", "Trajectory"): (
        "build a buffer from agent.collect_data_spec, not time_step_spec(); "
        "give a policy the TimeStep that the environment returned"
    ),
}


def wrong_record(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """A TimeStep where a Trajectory belongs, or the reverse."""
    fix = _RECORD_FIXES.get((_record_name(expected), _record_name(actual)))
    return _found(path, "wrong record", expected, actual, fix) if fix else None


def whole_record(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """A whole PolicyStep or TimeStep where one of its fields belongs."""
    field = {"PolicyStep": "action", "TimeStep": "observation"}.get(_record_name(actual))
    if field is None or is_record(expected):
        return None
    return _found(path, "wrong record", expected, actual, f"pass its .{field}")


def _resembles(expected: Any, actual: Any) -> bool:
    """Whether the containers agree. A list may stand for an array, and keys may be misspelt."""
    if not is_container(expected):
        return not is_dict(actual) and not (isinstance(expected, Leaf) and _is_result(actual))
    if not interchangeable(expected, actual):
        return False
    if is_dict(expected):
        return bool(actual) or not expected
    return len(expected) == len(actual) and all(map(_resembles, expected, actual))


def _is_result(node: Any) -> bool:
    return type(node) is tuple and len(node) in (2, 4, 5) and is_dict(node[-1])


def whole_result(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """All that `reset()` or `step()` returned, used as the observation."""
    if not _is_result(actual) or not _resembles(expected, actual[0]):
        return None
    if (
        expected.resembles(actual)
        if isinstance(expected, Compound)
        else _resembles(expected, actual)
    ):
        return None
    if len(actual) == 2:
        found, fix = "the (observation, info) pair of reset()", "observation, info = env.reset()"
        return Mismatch(path, "reset result", describe_node(expected), found, f"unpack it: {fix}")
    found, fix = "the whole tuple that step() returns", "observation, reward, *rest = env.step(...)"
    return Mismatch(path, "step result", describe_node(expected), found, f"unpack it: {fix}")


def empty_policy_info(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """Data collected by a policy that does not record what the agent's own does."""
    if path[-1:] != ("policy_info",) or _is_empty(expected) == _is_empty(actual):
        return None
    if _is_empty(expected):
        fix = "collect with agent.collect_policy, or drop it with ._replace(policy_info=())"
        return _found(path, "container", expected, actual, fix) if is_container(actual) else None
    fix = "collect with agent.collect_policy; a random policy and agent.policy leave it empty"
    return _found(path, "empty policy_info", expected, actual, fix)


def _is_empty(node: Any) -> bool:
    if not is_container(node):
        return False
    return all(map(_is_empty, node.values() if is_dict(node) else node))


def none_for_empty(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """None for (), or the reverse: to `tf.nest`, None is a leaf and () is nothing."""
    if (actual is None and _is_empty(expected)) or (expected is None and _is_empty(actual)):
        return _found(path, "none for empty", expected, actual, "write () for nothing, not None")
    return None


def none_for_array(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """None where an array belongs, which is no fault of shape or dtype."""
    if actual is not None or not isinstance(expected, Leaf):
        return None
    return _found(
        path, "no value", expected, actual, "pass a value; a function may lack its return"
    )


def ragged(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """Rows of different lengths where an array belongs."""
    holds_objects = isinstance(actual, np.ndarray) and actual.dtype == object
    if not isinstance(expected, Leaf) or not (holds_objects or isinstance(actual, list | tuple)):
        return None
    try:
        as_array(actual)
    except SpecMismatchError as error:
        return error.diff.mismatches[0].under(path)
    return None


def false_declaration(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """A custom space whose values do not have the shape that it declares."""
    if not isinstance(expected, Leaf) or expected.kind is not Kind.DECLARED:
        return None
    if not isinstance(actual, list | tuple) or np.shape(actual) == expected.shape:
        return None
    declared = f"{describe_shape(expected.shape)}, as the custom space declares"
    fix = "declare the true shape, or describe the space with specbridge.register_space"
    return Mismatch(path, "declared shape", declared, describe_shape(np.shape(actual)), fix)


def array_for_nest(path: Path, expected: Any, actual: Any) -> Mismatch | None:
    """One array, or other leaf, where a container belongs."""
    if not is_container(expected) or is_container(actual):
        return None
    fix = "split it into the parts of the nest, or declare one array in the nest's place"
    return _found(path, "array for nest", expected, actual, fix if expected else "pass ()")


KNOWN_MISTAKES: list[Callable[[Path, Any, Any], Mismatch | None]] = [
    wrong_record,
    whole_record,
    whole_result,
    empty_policy_info,
    none_for_empty,
    none_for_array,
    ragged,
    false_declaration,
    array_for_nest,
]


def nest_for_array(path: Path, expected: Any, actual: Any) -> Mismatch:
    """A container where an array belongs. The walk raises this one, as some rules allow lists."""
    fix = "make it one array with np.asarray(...), or declare a nest in the array's place"
    if is_dict(actual):
        fix = "pass the array that the dict holds, or declare a Dict in the array's place"
    return _found(path, "nest for array", expected, actual, fix)
