"""Every kind of policy behind one interface: flat observations in, flat actions out."""

import abc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from specbridge._core.arguments import FIRST, MID
from specbridge._core.codec import Codec
from specbridge._core.leaf import Array
from specbridge._core.nests import Layout
from specbridge._tf import tf, tf_agents
from specbridge._tf.functions import compile_flat
from specbridge._tf.tensors import to_tensor
from specbridge.convert.spaces import spec_leaves
from specbridge.encoding.encoding import Encoding, is_marked
from specbridge.policies.scores import Scorer, scores_of, scoring_policy

# From the observation, whether each row is FIRST, and the state's leaves: a `PolicyStep`.
Step = Callable[[Any, Any, Sequence[Any]], Any]


class Choice(NamedTuple):
    actions: Sequence[Array]
    state: Any
    scores: Sequence[Array] = ()


class Runner(abc.ABC):
    """`observations` is the codec of what the policy takes, and `actions` the layout it gives."""

    scorer: Scorer | None = None
    encoding: Encoding | None = None  # That of an exported policy.

    def __init__(self, observation_spec: Any, action_spec: Any, state_spec: Any) -> None:
        self.observations = Codec(spec_leaves(observation_spec))
        self.actions = Layout(spec_leaves(action_spec))
        self.state_specs = tf.nest.flatten(state_spec)
        self.is_marked = is_marked((observation_spec, action_spec))

    @abc.abstractmethod
    def act(
        self,
        arrays: Sequence[Array],
        state: Any = None,
        is_first: Array | None = None,
        with_scores: bool = False,
    ) -> Choice:
        """Without a state all rows start an episode, and with one those of `is_first`."""


def blank_time_step(
    spec: Any, step_type: Any, observation: Any, outer: Any, fill: Callable[..., Any]
) -> Any:
    def filled(nest: Any, value: int) -> Any:
        return tf.nest.map_structure(
            lambda leaf: fill([*outer, *leaf.shape], value, leaf.dtype), nest
        )

    return tf_agents.trajectories.TimeStep(
        step_type, filled(spec.reward, 0), filled(spec.discount, 1), observation
    )


class GraphRunner(Runner):
    """Traces a policy once for any number of rows, or for the `fixed_rows` it was saved with."""

    def __init__(
        self,
        specs: tuple[Any, Any, Any],
        step: Step,
        initial_state: Callable[[Any], Any],
        fixed_rows: int | None = None,
    ) -> None:
        super().__init__(*specs)
        self._step, self.initial_state, self.fixed_rows = step, initial_state, fixed_rows
        self._compiled: dict[tuple[bool, bool], Any] = {}

    def graph(
        self,
        observation: Sequence[Any],
        state: Sequence[Any] | None,
        is_first: Any = None,
        with_scores: bool = False,
    ) -> list[Any]:
        """The leaves of the action, of the next state and of any scores, for tensors."""
        rows = self.fixed_rows or tf.shape(observation[0])[0]
        initial = tf.nest.flatten(self.initial_state(rows))
        if state is None:
            state, is_first = initial, tf.fill([rows], True)
        elif is_first is None:
            is_first = tf.fill([rows], False)
        else:
            pairs = zip(initial, state, strict=True)
            state = [
                tf.where(is_first[(..., *[None] * (own.shape.rank - 1))], new, own)
                for new, own in pairs
            ]
        arguments = self.observations.layout.pack(observation), is_first, state
        result = self._step(*arguments)
        scores = self.scorer.compute(*arguments) if with_scores and self.scorer else ()
        return [*tf.nest.flatten(result.action), *tf.nest.flatten(result.state), *scores]

    def input_specs(self, has_state: bool) -> list[Any]:
        """The observation's leaves; and with a state, whether each row is FIRST and its leaves."""
        leaves = [
            *self.observations.leaves,
            *([tf.TensorSpec((), bool), *self.state_specs] * has_state),
        ]
        return [tf.TensorSpec((self.fixed_rows, *leaf.shape), leaf.dtype) for leaf in leaves]

    def flat_graph(self, has_state: bool, with_scores: bool) -> Callable[..., list[Any]]:
        """`graph`, for arguments like `input_specs`."""
        count, runner = len(self.observations.leaves), weakref.proxy(self)
        if has_state:
            return lambda *flat: runner.graph(
                flat[:count], flat[count + 1 :], flat[count], with_scores
            )
        return lambda *flat: runner.graph(flat, None, None, with_scores)

    def act(
        self,
        arrays: Sequence[Array],
        state: Any = None,
        is_first: Array | None = None,
        with_scores: bool = False,
    ) -> Choice:
        rows, fixed, key = len(arrays[0]), self.fixed_rows, (bool(state), with_scores)
        if key not in self._compiled:
            self._compiled[key] = compile_flat(self.flat_graph(*key), self.input_specs(key[0]))
        call = self._compiled[key]
        if state:
            arrays = [*arrays, np.zeros(rows, bool) if is_first is None else is_first, *state]
        if fixed is None or fixed == rows:
            outputs = list(map(np.asarray, call(list(map(to_tensor, arrays)))))
        else:  # The last batch is filled up with repeats of the last row.
            batches = (
                np.minimum(np.arange(start, start + fixed), rows - 1)
                for start in range(0, rows, fixed)
            )
            results = [call([to_tensor(array[batch]) for array in arrays]) for batch in batches]
            outputs = [np.concatenate(column)[:rows] for column in zip(*results, strict=True)]
        actions = len(self.actions.leaves)
        states = actions + len(self.state_specs)
        return Choice(outputs[:actions], outputs[actions:states], outputs[states:])


def policy_step(action: Callable[..., Any], time_step_spec: Any, state_spec: Any) -> Step:
    """Calls `action(time_step, state)` with a time step that holds nothing but the observation."""

    def fill(shape: Any, value: int, dtype: Any) -> Any:
        return tf.fill(shape, tf.constant(value, dtype))

    def step(observation: Any, is_first: Any, state: Sequence[Any]) -> Any:
        rows = is_first.shape[0] or tf.shape(is_first)[0]
        time_step = blank_time_step(
            time_step_spec, tf.where(is_first, FIRST, MID), observation, [rows], fill
        )
        return action(time_step, tf.nest.pack_sequence_as(state_spec, list(state)))

    return step


def live_runner(policy: Any) -> Runner:
    spec, state_spec = policy.time_step_spec, policy.policy_state_spec
    own = weakref.proxy(policy)  # The cache must not keep its key alive.
    step = policy_step(lambda *arguments: own.action(*arguments), spec, state_spec)
    runner = GraphRunner(
        (spec.observation, policy.action_spec, state_spec),
        step,
        lambda rows: own.get_initial_state(rows),
    )
    if scoring := scoring_policy(policy):
        inner, are_values = weakref.proxy(scoring[0]), scoring[1]
        distribution = policy_step(
            lambda *arguments: inner.distribution(*arguments), spec, state_spec
        )
        runner.scorer = Scorer(
            lambda *arguments: scores_of(distribution(*arguments).action, are_values), are_values
        )
    return runner


class PythonRunner(Runner):
    """One row at a time, without a batch axis: all that a `PyPolicy` can be relied on to take."""

    def __init__(self, policy: Any) -> None:
        self._policy, spec = policy, policy.time_step_spec
        super().__init__(spec.observation, policy.action_spec, policy.policy_state_spec)
        self._blanks = [
            blank_time_step(spec, np.array(kind, np.int32), (), (), np.full)
            for kind in (MID, FIRST)
        ]

    def act(
        self,
        arrays: Sequence[Array],
        state: Any = None,
        is_first: Array | None = None,
        with_scores: bool = False,
    ) -> Choice:
        results = []
        for row in range(len(arrays[0])):
            observation = self.observations.layout.pack(
                [array[row, ...].copy() for array in arrays]
            )
            starts = not state or (is_first is not None and bool(is_first[row]))
            own_state = self._policy.get_initial_state() if starts else state[row]
            results.append(
                self._policy.action(
                    self._blanks[starts]._replace(observation=observation), own_state
                )
            )
        rows = [tree.flatten_up_to(self._policy.action_spec, result.action) for result in results]
        columns = zip(self.actions.leaves, zip(*rows, strict=True), strict=True)
        actions = [np.reshape(column, (len(rows), *leaf.shape)) for leaf, column in columns]
        return Choice(actions, [result.state for result in results] if self.state_specs else None)
