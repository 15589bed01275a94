"""The loop within a driver: the policy chooses, the environment steps, and observers see it."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from specbridge._core.arguments import LAST, derives_from
from specbridge._core.leaf import Array
from specbridge._core.nests import Layout
from specbridge._tf import tf, tf_agents
from specbridge._tf.functions import Call, compile_flat
from specbridge._tf.graph import call_python, unconverted
from specbridge._tf.tensors import to_tensor
from specbridge.envs.tf_adapter import TFAdapter

_Trajectory = tf_agents.trajectories.Trajectory
_GRAPH_OBSERVERS = "TFStepMetric", "TFUniformReplayBuffer", "StatefulEpisodicReplayBuffer"


class PolicyState:
    """A policy's state in variables, so that it lasts from one run to the next in graphs too."""

    def __init__(self, policy: Any, rows: int) -> None:
        self._layout = Layout(policy.policy_state_spec)
        with tf.init_scope():
            initial = self._layout.flatten(policy.get_initial_state(rows))
            self._variables = [tf.Variable(value, trainable=False) for value in initial]

    def read(self) -> Any:
        return self._layout.pack([variable.read_value() for variable in self._variables])

    def write(self, state: Any) -> None:
        for variable, value in zip(self._variables, self._layout.flatten(state), strict=True):
            variable.assign(value)


class Loop:
    """Collects for one list of observers. Time steps come and go as their flat leaves."""

    def __init__(
        self,
        env: TFAdapter,
        policy: Any,
        state: PolicyState,
        observers: list[Any],
        counts_episodes: bool,
    ) -> None:
        self.observers = observers
        self._env, self._policy, self._state = env, policy, state
        self._others = [observer for observer in observers if not _is_our_add(observer)]
        self._buffers = [observer.__self__ for observer in observers if _is_our_add(observer)]
        self._stepper = _Stepper(env, self._buffers, counts_episodes)
        self._specs = [tf.TensorSpec(*output) for output in env._outputs]
        self._needs_python = not all(map(_runs_in_a_graph, self._others))
        # For one step, handing a loop to another thread takes longer than the step.
        self._goal_of_one_step = 0 if counts_episodes or self._others else env.batch_size

    def run(self, flat: Sequence[Any], goal: Any, limit: Any) -> Sequence[Any]:
        """Steps until `goal` steps or episodes are done, or for `limit` iterations."""
        if tf.executing_eagerly() and (
            self._needs_python
            or goal <= self._goal_of_one_step
            or tf.config.functions_run_eagerly()
        ):
            return self._in_python(flat, int(goal), limit)
        counts = goal, tf.int32.max if limit is None else limit
        with self._stepper.own_errors():
            return self._compiled_loop([*map(_as_count, counts), *flat])

    @functools.cached_property
    def _compiled_loop(self) -> Call:
        count = tf.TensorSpec((), tf.int32)
        return compile_flat(self._in_graph, [count, count, *self._specs], has_loop=True)

    @functools.cached_property
    def _compiled_choice(self) -> Call:
        return compile_flat(self._choose, self._specs)

    def _in_python(self, flat: Sequence[Any], goal: int, limit: Any) -> Sequence[Any]:
        done, is_compiled = 0, not tf.config.functions_run_eagerly()
        for _ in itertools.count() if limit is None else range(int(limit)):
            if done >= goal:
                break
            chosen = self._compiled_choice(flat) if is_compiled else self._choose(*flat)
            count, *arrays = self._stepper(*map(np.asarray, chosen))
            later = list(map(to_tensor, arrays))
            self._observe(flat, chosen, later)
            done, flat = done + count, later
        return flat

    @unconverted
    def _in_graph(self, goal: Any, limit: Any, *start: Any) -> list[Any]:
        def body(done: Any, flat: list[Any]) -> tuple[Any, list[Any]]:
            chosen, outputs = self._choose(*flat), [((), np.int32), *self._env._outputs]
            count, *later = call_python(self._stepper, chosen, outputs)
            self._observe(flat, chosen, later)
            return done + count, later

        _, flat = tf.while_loop(
            lambda done, _: done < goal,
            body,
            (0, list(start)),
            parallel_iterations=1,
            maximum_iterations=limit,
        )
        return list(map(tf.stop_gradient, flat))

    @unconverted
    def _choose(self, *flat: Any) -> list[Any]:
        """The leaves of the policy's action, and of its info if anyone is to see that."""
        env = self._env
        time_step = env._layout.pack(flat)
        choice = self._policy.action(time_step, self._state.read())
        self._state.write(choice.state)
        actions = env._actions.check_symbolic(choice.action, (env.batch_size,))
        for buffer in self._buffers:
            buffer._check_symbolic(_trajectory(time_step, choice.action, choice.info, time_step))
        self._choice_nest = tf.nest.map_structure(lambda _: None, (choice.action, choice.info))
        return [*actions, *(tf.nest.flatten(choice.info) if self.observers else ())]

    def _observe(self, flat: Sequence[Any], chosen: Sequence[Any], later: Sequence[Any]) -> None:
        if not self._others:
            return
        action, info = tf.nest.pack_sequence_as(self._choice_nest, chosen)
        pack = self._env._layout.pack
        trajectory = _trajectory(pack(flat), action, info, pack(later))
        if self._env.pyenv.plays_rounds:  # As in the stock drivers, so that metrics count rounds.
            trajectory = trajectory._replace(step_type=tf.zeros_like(trajectory.step_type))
        for observer in self._others:
            observer(trajectory)


class _Stepper:
    """Steps the environment and feeds our buffers: all the Python that a step needs."""

    def __init__(self, env: TFAdapter, buffers: list[Any], counts_episodes: bool) -> None:
        self._env, self._adapter, self._counts_episodes = env, env.pyenv, counts_episodes
        self._actions, self._rows = env._actions.layout, env.batch_size
        # A graph's callbacks are kept for ever, and must not keep the buffers too.
        self._buffers = list(map(weakref.proxy, buffers))
        self._info = Layout(buffers[0]._schema.codec.parts.policy_info if buffers else ())
        # Only while a caller waits for it, since an error's traceback holds the buffers too.
        self._errors: list[Exception] | None = None

    @contextlib.contextmanager
    def own_errors(self) -> Iterator[None]:
        """Raises what a step within a graph raised, in place of TensorFlow's copy of its text."""
        self._errors = []
        try:
            yield
        except tf.errors.OpError:
            if not self._errors:
                raise
            raise self._errors[0] from self._errors[0].__cause__
        finally:
            self._errors = None

    def __call__(self, *arrays: Array) -> list[Any]:
        """From the leaves of the action and its info: what the step counts for, and its leaves."""
        try:
            return self._step(arrays)
        except Exception as error:
            if self._errors is not None:
                self._errors.append(error)
            raise

    def _step(self, arrays: Sequence[Array]) -> list[Any]:
        adapter, count = self._adapter, len(self._actions.leaves)
        action = self._actions.pack(arrays[:count])
        with self._env._lock:
            before = adapter._current_time_step
            after = adapter.step(action)
        if adapter.plays_rounds:
            before = before._replace(step_type=np.zeros_like(before.step_type))
        for buffer in self._buffers:
            buffer._add(_trajectory(before, action, self._info.pack(arrays[count:]), after))
        idle = np.count_nonzero(before.step_type == LAST)
        done = idle if self._counts_episodes and not adapter.plays_rounds else self._rows - idle
        return [np.int32(done), *self._env._batched_leaves(after)]


def _as_count(count: Any) -> Any:
    if type(count) is int:
        return tf.constant(count, tf.int32)
    return tf.cast(tf.convert_to_tensor(count), tf.int32)


def _runs_in_a_graph(observer: Any) -> bool:
    """Any other observer may have effects in Python, which tracing would cause only once."""
    owner = getattr(observer, "__self__", observer)
    is_known = any(derives_from(owner, "tf_agents", name) for name in _GRAPH_OBSERVERS)
    return is_known or isinstance(observer, tf.types.experimental.Callable)


def _is_our_add(observer: Any) -> bool:
    return getattr(getattr(observer, "__func__", None), "shares_step", False)


def _trajectory(before: Any, action: Any, info: Any, after: Any) -> Any:
    return _Trajectory(
        before.step_type,
        before.observation,
        action,
        info,
        after.step_type,
        after.reward,
        after.discount,
    )
