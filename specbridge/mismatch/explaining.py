"""`explain`: reads what a failed check was comparing out of the frames of its traceback."""

import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from specbridge.convert.leaf import Leaf
from specbridge.convert.misfit import Mismatch
from specbridge.convert.nests import leaves_with_paths
from specbridge.mismatch.diffing import as_parts, usual_outer_shape
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.mismatch.rules import ExactRule, ShapeAndDtypeRule
from specbridge.mismatch.walk import Rule, find_mismatches


class _Check(NamedTuple):
    """The locals of a function that compares two nests, and what it asks of their leaves."""

    expected: str
    actual: str
    compares_leaves: bool = True
    outer_rank: str = ""  # The local that holds it, where the function insists on one.
    compares_bounds: bool = False


_TF_AGENTS_CHECKS = {
    "_validate_trajectory": _Check("trajectory_spec", "value", outer_rank="num_outer_dims"),
    "_validate_transition": _Check("transition_spec", "value", outer_rank="num_outer_dims"),
    "assert_arrays_spec_nest": _Check("spec", "arrays", compares_bounds=True),
    "assert_matching_dtypes_and_inner_shapes": _Check("specs", "tensors_or_specs"),
    "assert_same_structure": _Check("nest1", "nest2"),
    "assert_tensors_matching_dtypes_and_shapes": _Check("tensors_1", "tensors_2"),
    "get_outer_rank": _Check("specs", "tensors"),
    "get_outer_shape": _Check("spec", "nested_tensor"),
    "is_batched_nested_tensors": _Check("specs", "tensors"),
    "validate_py_environment": _Check("batched_time_step_spec", "time_step", compares_bounds=True),
}
_NEST_CHECKS = {
    "assert_same_structure": [_Check("nest1", "nest2", False), _Check("a", "b", False)],
    "assert_shallow_structure": [_Check("shallow_tree", "input_tree", False)],
}


def explain(error: BaseException) -> Diff | None:
    """The diff behind a structure, dtype or shape error of TF-Agents, `tf.nest` or dm-tree.

    Returns None for any other error. It reads the traceback, so it needs the exception object.
    """
    for cause in _chain(error):
        if isinstance(cause, SpecMismatchError):
            return cause.diff
        # The outermost check knows the most: it has the whole nests, and which is the spec.
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            if found := _read_frame(frame, cause):
                return Diff(found)
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those it restates, as Keras does with a copy that lacks some frames."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (error.__context__ if error.__suppress_context__ else None)


def _read_frame(frame: FrameType, error: BaseException) -> list[Mismatch]:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    # AutoGraph renames the functions that it rewrites.
    function, names = frame.f_code.co_name.removeprefix("tf__"), frame.f_locals
    checks: list[_Check] = []
    if package == "tf_agents":
        if function == "_add_batch" and hasattr(names.get("self"), "_batch_size"):
            buffer = names["self"]
            rule = ShapeAndDtypeRule((int(buffer._batch_size),))
            return find_mismatches(as_parts(buffer.data_spec), as_parts(names["items"]), rule)
        if function in ("__call__", "_validate_trajectory") and (
            wrong := _wrong_input(names, error)
        ):
            return wrong
        checks = [_TF_AGENTS_CHECKS[function]] if function in _TF_AGENTS_CHECKS else []
    elif package in ("tensorflow", "tree"):
        checks = _NEST_CHECKS.get(function.removeprefix("_tf_core_"), [])
    for check in checks:
        if check.expected in names and check.actual in names:
            return _compare(check, names)
    return []


def _wrong_input(names: dict[str, Any], error: BaseException) -> list[Mismatch]:
    """What `agent.train` was given, when it is no trajectory or has the wrong length."""
    if "Input type not supported" in str(error) and hasattr(names.get("self"), "_data_context"):
        spec = names["self"]._data_context.trajectory_spec
        return find_mismatches(as_parts(spec), as_parts(names["value"]), Rule())
    if "sequence_length" in names and "configured to expect a `sequence_length`" in str(error):
        length, found = names["sequence_length"], names["value"].discount.shape[1]
        fix = f"sample with num_steps={length}"
        return [Mismatch((), "outer axis", f"{length} steps in time", str(found), fix)]
    return []


def _compare(check: _Check, names: dict[str, Any]) -> list[Mismatch]:
    expected, actual = as_parts(names[check.expected]), as_parts(names[check.actual])
    if _is_spec_nest(actual) and not _is_spec_nest(expected):
        expected, actual = actual, expected
    rule = Rule()
    if check.compares_bounds:
        rule = ExactRule()
    elif check.compares_leaves and any(hasattr(x, "shape") for _, x in leaves_with_paths(expected)):
        rule = ShapeAndDtypeRule(usual_outer_shape(expected, actual, names.get(check.outer_rank)))
    return find_mismatches(expected, actual, rule)


def _is_spec_nest(nest: Any) -> bool:
    return any(isinstance(leaf, Leaf) for _, leaf in leaves_with_paths(nest))
