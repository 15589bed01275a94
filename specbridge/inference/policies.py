"""Every kind of policy behind one interface: flat observations in, flat actions out."""

import abc
import functools
import os
import pathlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree

from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array
from specbridge.convert.nests import Layout, describe, map_with_path
from specbridge.convert.sources import FIRST, MID, derives_from
from specbridge.convert.spaces import spec_leaves
from specbridge.runtime import tf, tf_agents, to_tensor

_policies = tf_agents.policies
_EAGER_WRAPPERS = (
    _policies.py_tf_eager_policy.PyTFEagerPolicy,
    _policies.py_tf_eager_policy.SavedModelPyTFEagerPolicy,
)


class Runner(abc.ABC):
    """`observations` is the coder of what the policy takes, and `actions` the layout it gives."""

    def __init__(self, observation_spec: Any, action_spec: Any, state_spec: Any) -> None:
        self.observations = Coder(spec_leaves(observation_spec))
        self.actions = Layout(spec_leaves(action_spec))
        self.is_recurrent = bool(tf.nest.flatten(state_spec))

    @abc.abstractmethod
    def act(self, arrays: Sequence[Array], state: Any = None) -> tuple[list[Array], Any]:
        """The actions and the next state. Without a state, each row is an episode's first step."""


def _time_step(
    spec: Any, step_type: int, observation: Any, outer: Any, fill: Callable[..., Any]
) -> Any:
    def filled(nest: Any, value: int) -> Any:
        return tf.nest.map_structure(
            lambda leaf: fill([*outer, *leaf.shape], value, leaf.dtype), nest
        )

    fields = filled(spec.step_type, step_type), filled(spec.reward, 0), filled(spec.discount, 1)
    return tf_agents.trajectories.TimeStep(*fields, observation)


def _fill_tensor(shape: Any, value: int, dtype: Any) -> Any:
    return tf.fill(shape, tf.constant(value, dtype))


class _GraphRunner(Runner):
    """Traces once for first steps and, if need be, once for later ones, for any number of rows."""

    def __init__(
        self,
        specs: tuple[Any, Any, Any],
        step: Callable[[Any, Any, Any], Any],
        fixed_rows: int | None = None,
    ) -> None:
        super().__init__(*specs)
        self._step, self._fixed_rows = step, fixed_rows
        self._inputs = [
            tf.TensorSpec((fixed_rows, *x.shape), x.dtype) for x in self.observations.leaves
        ]
        self._traced: dict[bool, Any] = {}

    def act(self, arrays: Sequence[Array], state: Any = None) -> tuple[list[Array], Any]:
        rows, fixed = len(arrays[0]), self._fixed_rows
        if fixed in (None, rows):
            return self._run(arrays, state)
        assert fixed is not None
        results = []
        for start in range(0, rows, fixed):
            # The last batch is filled up with repeats of the last row.
            chosen = np.minimum(np.arange(start, start + fixed), rows - 1)
            results.append(self._run([array[chosen] for array in arrays], state))
        columns = zip(*(actions for actions, _ in results), strict=True)
        return [np.concatenate(column)[:rows] for column in columns], results[-1][1]

    def _run(self, arrays: Sequence[Array], state: Any) -> tuple[list[Array], Any]:
        is_first = state is None
        if is_first not in self._traced:
            self._traced[is_first] = self._trace(state)
        outputs = self._traced[is_first](*map(to_tensor, arrays), *(state or ()))
        count = len(self.actions.leaves)
        return [action.numpy() for action in outputs[:count]], outputs[count:]

    def _trace(self, state: Any) -> Any:
        step, layout, fixed = self._step, self.observations.layout, self._fixed_rows
        count, is_first = len(layout.leaves), state is None

        def run(*flat: Any) -> list[Any]:
            rows = fixed or tf.shape(flat[0])[0]
            result = step(layout.pack(flat[:count]), rows, None if is_first else flat[count:])
            return [*tf.nest.flatten(result.action), *tf.nest.flatten(result.state)]

        states = [tf.TensorSpec((fixed, *s.shape[1:]), s.dtype) for s in state or ()]
        return tf.function(run, autograph=False).get_concrete_function(*self._inputs, *states)


def _stepper(policy: Any, time_step_spec: Any, state_spec: Any, initial_state: Any) -> Any:
    def step(observation: Any, rows: Any, flat_state: Any) -> Any:
        step_type = FIRST if flat_state is None else MID
        time_step = _time_step(time_step_spec, step_type, observation, [rows], _fill_tensor)
        if flat_state is None:
            return policy.action(time_step, initial_state(rows))
        return policy.action(time_step, tf.nest.pack_sequence_as(state_spec, list(flat_state)))

    return step


def _tf_runner(policy: Any) -> Runner:
    specs = policy.time_step_spec.observation, policy.action_spec, policy.policy_state_spec
    own = weakref.proxy(policy)  # The cache must not keep its key alive.
    step = _stepper(own, policy.time_step_spec, specs[2], lambda rows: own.get_initial_state(rows))
    return _GraphRunner(specs, step)


def _saved_runner(model: Any, observation_spec: Any = None) -> Runner:
    """A SavedModel's specs are those of its traced `action`, less the batch axis."""
    traced = model.action.concrete_functions[0]
    arguments = traced.structured_input_signature[0]
    fixed_rows = tf.nest.flatten(arguments)[0].shape[0]

    def unbatched(nest: Any) -> Any:
        return map_with_path(lambda _, spec: tf.TensorSpec(spec.shape[1:], spec.dtype), nest)

    action_spec, own = unbatched(traced.structured_outputs.action), weakref.proxy(model)
    if not hasattr(arguments[0], "step_type"):  # It was exported with an input function.
        specs = unbatched(arguments[0]), action_spec, ()
        return _GraphRunner(specs, lambda example, *_: own.action(example), fixed_rows)
    time_step_spec, state_spec = unbatched(arguments[0]), unbatched(arguments[1])

    def initial_state(rows: Any) -> Any:
        return own.get_initial_state() if fixed_rows else own.get_initial_state(rows)

    observations = time_step_spec.observation if observation_spec is None else observation_spec
    step = _stepper(own, time_step_spec, state_spec, initial_state)
    return _GraphRunner((observations, action_spec, state_spec), step, fixed_rows)


class _PythonRunner(Runner):
    """One row at a time, without a batch axis: all that a `PyPolicy` can be relied on to take."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        super().__init__(
            policy.time_step_spec.observation, policy.action_spec, policy.policy_state_spec
        )
        spec = policy.time_step_spec
        self._blanks = [_time_step(spec, kind, (), (), np.full) for kind in (FIRST, MID)]

    def act(self, arrays: Sequence[Array], state: Any = None) -> tuple[list[Array], Any]:
        rows = []
        for row in range(len(arrays[0])):
            observation = self.observations.layout.pack(
                [array[row, ...].copy() for array in arrays]
            )
            time_step = self._blanks[state is not None]._replace(observation=observation)
            own_state = self._policy.get_initial_state() if state is None else state[0]
            result = self._policy.action(time_step, own_state)
            rows.append(tree.flatten_up_to(self._policy.action_spec, result.action))
        columns = zip(self.actions.leaves, zip(*rows, strict=True), strict=True)
        actions = [np.reshape(column, (len(rows), *leaf.shape)) for leaf, column in columns]
        return actions, (result.state,)


_runners: weakref.WeakKeyDictionary[Any, Runner] = weakref.WeakKeyDictionary()


def runner_for(policy: Any) -> tuple[Runner, Any]:
    """The runner, traced once for each policy, and the object that must outlive its use."""
    if isinstance(policy, str | os.PathLike):
        return _runner_for_path(pathlib.Path(policy).resolve())
    if derives_from(policy, "tf_agents", "TFAgent"):
        policy = policy.policy
    elif type(policy) in _EAGER_WRAPPERS:
        policy = policy._policy
    if isinstance(policy, _policies.py_policy.PyPolicy):
        return _PythonRunner(policy), policy
    is_tf_policy = isinstance(policy, _policies.tf_policy.TFPolicy)
    if not is_tf_policy and not hasattr(getattr(policy, "action", None), "concrete_functions"):
        raise TypeError(
            "Expected a TFPolicy, a PyPolicy, an agent, or a policy that PolicySaver saved "
            f"(loaded, or its path); found {describe(policy)}."
        )
    if policy not in _runners:
        _runners[policy] = _tf_runner(policy) if is_tf_policy else _saved_runner(policy)
    return _runners[policy], policy


def _runner_for_path(folder: pathlib.Path) -> tuple[Runner, Any]:
    if not (folder / "saved_model.pb").is_file():
        raise FileNotFoundError(
            f"{folder} holds no saved_model.pb. Pass the folder that PolicySaver.save wrote."
        )
    files = [folder / "saved_model.pb", *sorted(folder.glob("variables/*"))]
    return _load(folder, tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files))


@functools.lru_cache(maxsize=4)
def _load(folder: pathlib.Path, _version: Any) -> tuple[Runner, Any]:
    model = tf.saved_model.load(str(folder))
    if not hasattr(model, "action"):
        raise TypeError(f"The SavedModel in {folder} is no policy. Save one with PolicySaver.")
    # Only this file has the bounds, which tell a discrete value out of range.
    specs_file = folder / _policies.policy_saver.POLICY_SPECS_PBTXT
    specs = (
        tf_agents.specs.tensor_spec.from_pbtxt_file(str(specs_file))
        if specs_file.is_file()
        else None
    )
    return _saved_runner(model, specs and specs["collect_data_spec"].observation), model
