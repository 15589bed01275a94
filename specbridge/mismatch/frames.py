"""Reads what a failed check was comparing out of the frames of its traceback."""

import dataclasses
from types import FrameType
from typing import Any, NamedTuple

from specbridge._core.arguments import derives_from
from specbridge._core.errors import Mismatch
from specbridge._core.leaf import Leaf
from specbridge._core.nests import describe, is_container, leaves_with_paths
from specbridge._core.paths import OBSERVATION, Field
from specbridge._core.shapes import shape_of
from specbridge._core.walk import Rule, find_mismatches
from specbridge.mismatch.diffing import as_parts, usual_outer_shape
from specbridge.mismatch.rules import ExactRule, ShapeAndDtypeRule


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
TIME_STEP_FIX = (
    "pass the TimeStep that the environment gave, or ts.restart(observation, batch_size); "
    "specbridge.predict takes bare observations"
)
STATE_FIX = "pass policy_state=policy.get_initial_state(batch_size), and then each step's .state"
_NEST_CHECKS = {
    "assert_same_structure": [_Check("nest1", "nest2", False), _Check("a", "b", False)],
    "assert_shallow_structure": [_Check("shallow_tree", "input_tree", False)],
}


def read_frame(frame: FrameType, error: BaseException) -> list[Mismatch]:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    # AutoGraph renames the functions that it rewrites.
    function, names = frame.f_code.co_name.removeprefix("tf__"), frame.f_locals
    checks: list[_Check] = []
    if package == "tf_agents":
        owner = names.get("self")
        if function == "_add_batch" and hasattr(owner, "_batch_size"):
            return _wrong_items(owner, names["items"])
        if function == "_time_step_from_numpy_function_outputs":
            return _wrong_time_step(owner)
        if function in ("action", "distribution") and derives_from(owner, "tf_agents", "TFPolicy"):
            return _wrong_policy_arguments(owner, names)
        if function in ("__call__", "_validate_trajectory"):
            found = _wrong_input(names, error)
            if found or function == "__call__":
                return found
        checks = [_TF_AGENTS_CHECKS[function]] if function in _TF_AGENTS_CHECKS else []
    elif package in ("tensorflow", "tree"):
        checks = _NEST_CHECKS.get(function.removeprefix("_tf_core_"), [])
    for check in checks:
        if check.expected in names and check.actual in names:
            return _compare(check, names)
    return []


def built_on_mask(frame: FrameType) -> list[Mismatch]:
    """An agent or a policy with a splitter, whose network takes the unsplit observation."""
    names = frame.f_locals
    if not names.get("observation_and_action_constraint_splitter") or "time_step_spec" not in names:
        return []
    observation = as_parts(getattr(names["time_step_spec"], "observation", None))
    specs = (
        getattr(names[name], "input_tensor_spec", None)
        for name in names
        if name.endswith("network")
    )
    if not is_container(observation) or all(as_parts(spec) != observation for spec in specs):
        return []
    fix = "build it on the part that the splitter gives it, such as env.network_observation_spec()"
    return [
        Mismatch(
            OBSERVATION,
            "action mask",
            "a network of the observation alone",
            "one built on the mask too",
            fix,
        )
    ]


def built_on_another_spec(frame: FrameType) -> list[Mismatch]:
    """A network, a policy or an agent that was given one of the environment's specs for another."""
    names = frame.f_locals
    for argument, right in ("input_tensor_spec", "observation"), ("action_spec", "action"):
        spec = names.get(argument)
        is_whole = derives_from(spec, "tf_agents", "TimeStep")
        if is_whole or (right == "action" and getattr(spec, "name", None) == "observation"):
            found = "that of the time step" if is_whole else "that of the observation"
            fix = f"pass env.{right}_spec() as {argument}"
            return [Mismatch((Field(argument),), "wrong object", f"the {right}'s spec", found, fix)]
    return []


def wrong_gym_observation(frame: FrameType) -> list[Mismatch]:
    """What an environment under `suite_gym` observed. The table knows Gymnasium's pair."""
    if frame.f_code.co_name != "_to_obs_space_dtype":
        return []
    spec, given = frame.f_locals["self"]._observation_spec, frame.f_locals["observation"]
    found = find_mismatches(as_parts(spec), as_parts(given), Rule(), OBSERVATION)
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], dict)
    return [] if is_pair else found


# These find a cause for which the error's own words would suggest another.
EARLY_READERS = built_on_mask, built_on_another_spec, wrong_gym_observation


def _wrong_time_step(env: Any) -> list[Mismatch]:
    """What the environment within a `TFPyEnvironment` last returned, which it has kept."""
    given = getattr(env._env, "_envs", [env._env])[0]._current_time_step
    if given is None:
        return []  # It may not have run yet.
    if not derives_from(given, "tf_agents", "TimeStep"):
        fix = "return ts.restart(observation) from _reset, and ts.transition(...) from _step"
        return [Mismatch((), "return value", "a TimeStep", describe(given), fix)]
    spec = as_parts(env._time_step_spec.observation)
    return find_mismatches(spec, as_parts(given.observation), Rule(), OBSERVATION)


def _wrong_items(buffer: Any, items: Any) -> list[Mismatch]:
    """What a stock buffer was given. If a driver made it, the buffer is what is wrong."""
    spec, items, size = as_parts(buffer.data_spec), as_parts(items), int(buffer._batch_size)
    fix = (
        "build the buffer from agent.collect_data_spec, or with "
        "specbridge.make_replay_buffer(agent, env)"
    )
    if items.__class__.__name__ == "Trajectory" != spec.__class__.__name__:
        return [Mismatch((), "wrong record", "a Trajectory as data_spec", describe(spec), fix)]
    outer = usual_outer_shape(spec, items)
    found = find_mismatches(spec, items, ShapeAndDtypeRule(outer if len(outer) == 1 else (size,)))
    if len(outer) == 1 and outer != (size,) and not found:
        fix = (
            "make the buffer with batch_size=env.batch_size, or with specbridge.make_replay_buffer"
        )
        expected = f"batch_size={outer[0]}, as the environment has"
        return [Mismatch((), "batch size", expected, f"a buffer with batch_size={size}", fix)]
    for mismatch in found:
        if mismatch.path == ("next_step_type",):  # Users never set it, unless they build by hand.
            fix = "make each time step with ts.transition(observation, float(reward)) and its kin"
            return [dataclasses.replace(mismatch, fix=fix)]
    return found


def _wrong_policy_arguments(policy: Any, names: dict[str, Any]) -> list[Mismatch]:
    spec, time_step = as_parts(policy.time_step_spec), names.get("time_step")
    if getattr(time_step, "_fields", None) != spec._fields:
        if time_step.__class__.__name__ == "Trajectory":
            return find_mismatches(spec, as_parts(time_step), Rule())
        return [
            Mismatch(
                (Field("time_step"),),
                "wrong record",
                "a TimeStep",
                describe(time_step),
                TIME_STEP_FIX,
            )
        ]
    if names.get("policy_state", ()) is None and policy.policy_state_spec:
        path = (Field("policy_state"),)
        return [Mismatch(path, "no value", "the state of a recurrent policy", "None", STATE_FIX)]
    assert time_step is not None
    outer = shape_of(time_step.step_type) or ()
    observation = as_parts(time_step.observation)
    if not outer:  # Without a batch size, ts.restart leaves the step type a scalar.
        outer = usual_outer_shape(spec.observation, observation)
    found = find_mismatches(spec.observation, observation, ShapeAndDtypeRule(outer), OBSERVATION)
    leaves = dict(leaves_with_paths(spec.observation, OBSERVATION))
    given = dict(leaves_with_paths(observation, OBSERVATION))
    for position, mismatch in enumerate(found):
        # The rest of the time step has its batch axis, so it is the leaf's own that is missing.
        shape = getattr(leaves.get(mismatch.path), "shape", None)
        if (
            shape == (1,)
            and mismatch.kind != "dtype"
            and outer
            and shape_of(given.get(mismatch.path)) == outer
        ):
            fix = "return np.array([value]), or declare the shape as ()"
            found[position] = Mismatch(
                mismatch.path, "shape", "shape (1,)", "a scalar, not an array of shape (1,)", fix
            )
    return found


def _wrong_input(names: dict[str, Any], error: BaseException) -> list[Mismatch]:
    """What `agent.train` was given, when it is no trajectory or has the wrong length."""
    if "Input type not supported" in str(error) and hasattr(names.get("self"), "_data_context"):
        spec = names["self"]._data_context.trajectory_spec
        if type(names["value"]) is tuple:
            return []  # The table knows a dataset's pair.
        return find_mismatches(as_parts(spec), as_parts(names["value"]), Rule())
    if "sequence_length" in names and "configured to expect a `sequence_length`" in str(error):
        length, found = names["sequence_length"], names["value"].discount.shape[1]
        fix = f"sample with num_steps={length}"
        return [Mismatch((), "outer axis", f"{length} steps in time", str(found), fix)]
    if "must have two outer dimensions" in str(error) and "sequence_length" in names:
        length, outer = names["sequence_length"], shape_of(names["value"].discount) or ()
        # Any other single axis is a batch of steps, for which the walk has its own advice.
        if len(outer) == 1 and length in (None, outer[0]):
            fix = "sample with both sample_batch_size and num_steps, or use buffer.gather_all()"
            return [Mismatch((), "outer axis", "batch and time axes", f"shape {outer}", fix)]
    return []


def _compare(check: _Check, names: dict[str, Any]) -> list[Mismatch]:
    expected, actual = as_parts(names[check.expected]), as_parts(names[check.actual])
    if _is_spec_nest(actual) and not _is_spec_nest(expected):
        expected, actual = actual, expected
    rule = Rule()
    if check.compares_bounds:
        rule = ExactRule()
    elif check.compares_leaves and any(hasattr(x, "shape") for _, x in leaves_with_paths(expected)):
        outer = usual_outer_shape(expected, actual, names.get(check.outer_rank))
        if isinstance(expected, Leaf) and not outer:  # No other leaf shows the batch axes.
            shape = shape_of(actual) or ()
            outer = shape[: max(len(shape) - len(expected.shape), 0)]
        rule = ShapeAndDtypeRule(outer)
    return find_mismatches(expected, actual, rule)


def _is_spec_nest(nest: Any) -> bool:
    return any(isinstance(leaf, Leaf) for _, leaf in leaves_with_paths(nest))
