"""`make_driver`: TF-Agents' dynamic drivers, with one Python call a step."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from specbridge._core.arguments import LAST, whole_number
from specbridge._core.leaf import Array
from specbridge._core.nests import Layout, describe
from specbridge._tf import tf, tf_agents
from specbridge._tf.functions import Call, compile_flat
from specbridge._tf.graph import call_python, unconverted
from specbridge._tf.tensors import to_tensor
from specbridge.envs import sources
from specbridge.envs.tf_adapter import TFAdapter

_Trajectory = tf_agents.trajectories.Trajectory


def make_driver(
    env: tf_agents.environments.TFEnvironment,
    policy: tf_agents.policies.TFPolicy,
    observers: Iterable[Callable[[Any], object]] = (),
    *,
    num_steps: int = 1,
    num_episodes: int | None = None,
) -> tf_agents.drivers.driver.Driver:
    """Makes a driver that replaces `DynamicStepDriver` and `DynamicEpisodeDriver`.

    Its `run()` is fast from plain Python, works inside a `tf.function`, and never retraces.

    Args:
        env: what `to_tf_env` returned.
        policy: a `TFPolicy`, such as `agent.collect_policy`.
        observers: each is given every `Trajectory`. Our buffers' `add_batch` shares the Python
            call that steps the environment. Others, such as metrics, run in the graph.
        num_steps: how many steps a run takes, over all environments, not counting idle ones.
        num_episodes: in place of `num_steps`, how many episodes. Such a run starts with a reset,
            and ends with an idle step.

    Returns:
        A `Driver`. `run()` gives the last time step and the policy's state, and keeps the state.

    Raises:
        TypeError: `env` is not our adapter, or `policy` is no `TFPolicy`.

    Example:
        >>> buffer = sb.make_replay_buffer(agent, env)
        >>> _ = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=5).run()
        >>> int(buffer.num_frames())
        5
    """
    if not isinstance(env, TFAdapter) or not sources.only_calls_pyenv(env):
        raise TypeError(
            f"make_driver takes what to_tf_env returned, not {describe(env)}. Pass "
            "to_tf_env(env); for a wrapper that runs in TensorFlow, use DynamicStepDriver."
        )
    if not isinstance(policy, tf_agents.policies.TFPolicy):
        raise TypeError(
            f"make_driver takes a TFPolicy, such as agent.collect_policy, not {describe(policy)}."
        )
    if num_episodes is not None and num_steps != 1:
        raise ValueError("Pass num_steps or num_episodes, not both.")
    counts_episodes = num_episodes is not None
    goal = (
        whole_number("num_episodes", num_episodes)
        if counts_episodes
        else whole_number("num_steps", num_steps)
    )
    return Driver(env, policy, list(observers), goal, counts_episodes)


class Driver(tf_agents.drivers.driver.Driver):
    """Steps until `goal` steps or episodes are done."""

    def __init__(
        self, env: TFAdapter, policy: Any, observers: list[Any], goal: int, counts_episodes: bool
    ) -> None:
        super().__init__(env, policy, observers)
        self._goal, self._counts_episodes = goal, counts_episodes
        self._others = [observer for observer in observers if not _is_our_add(observer)]
        self._buffers = [observer.__self__ for observer in observers if _is_our_add(observer)]
        self._stepper = _Stepper(env, self._buffers, counts_episodes)
        self._time_steps, self._states = env._layout, Layout(policy.policy_state_spec)
        with tf.init_scope():
            initial = self._states.flatten(policy.get_initial_state(env.batch_size))
            self._state = [tf.Variable(value, trainable=False) for value in initial]
        self._specs = [tf.TensorSpec(*output) for output in env._outputs]
        self._is_one_step = goal <= env.batch_size and not counts_episodes and not self._others

    @unconverted
    def run(
        self, time_step: Any = None, policy_state: Any = None, maximum_iterations: Any = None
    ) -> tuple[Any, Any]:
        """Collects, and returns the last time step and the policy's state.

        Args:
            time_step: as for the stock drivers, a run of episodes starts with a reset unless one
                is given. Its value is not used: the policy always acts on the environment's
                current time step, so a stale one does no harm.
            policy_state: in place of the state that the last run left.
            maximum_iterations: stops after this many steps of the environment.
        """
        if policy_state is not None:
            self._write_state(policy_state)
        resets = self._counts_episodes and time_step is None
        flat = self._time_steps.flatten(
            self.env.reset() if resets else self.env.current_time_step()
        )
        if tf.config.functions_run_eagerly():
            flat = self._loop(_limit(maximum_iterations), *flat)
        elif self._is_one_step and maximum_iterations is None and tf.executing_eagerly():
            flat = self._step_from_python(flat)
        else:
            with self._stepper.own_errors():
                flat = self._compiled_loop([_limit(maximum_iterations), *flat])
        return self._time_steps.pack(flat), self._read_state()

    @functools.cached_property
    def _compiled_loop(self) -> Call:
        return compile_flat(self._loop, [tf.TensorSpec((), tf.int32), *self._specs], has_loop=True)

    @functools.cached_property
    def _compiled_choice(self) -> Call:
        return compile_flat(lambda *flat: self._choose(*flat)[1], self._specs)

    def _step_from_python(self, flat: Sequence[Any]) -> Sequence[Any]:
        """For one step, handing a loop to another thread takes longer than the step."""
        done = 0
        while done < self._goal:
            count, *arrays = self._stepper(*map(np.asarray, self._compiled_choice(flat)))
            done, flat = done + count, list(map(to_tensor, arrays))
        return flat

    def _read_state(self) -> Any:
        return self._states.pack([variable.read_value() for variable in self._state])

    def _write_state(self, state: Any) -> None:
        for variable, value in zip(self._state, self._states.flatten(state), strict=True):
            variable.assign(value)

    @unconverted
    def _choose(self, *flat: Any) -> tuple[Any, list[Any]]:
        """The policy's step for a time step's leaves, and the arguments of the stepper."""
        time_step = self._time_steps.pack(flat)
        choice = self.policy.action(time_step, self._read_state())
        self._write_state(choice.state)
        actions = self.env._actions.check_symbolic(choice.action, (self.env.batch_size,))
        for buffer in self._buffers:
            buffer._check_symbolic(_trajectory(time_step, choice.action, choice.info, time_step))
        return choice, [*actions, *(tf.nest.flatten(choice.info) if self._buffers else ())]

    @unconverted
    def _loop(self, limit: Any, *start: Any) -> list[Any]:
        env, pack = self.env, self._time_steps.pack

        def body(done: Any, flat: list[Any]) -> tuple[Any, list[Any]]:
            choice, arguments = self._choose(*flat)
            count, *later = call_python(self._stepper, arguments, [((), np.int32), *env._outputs])
            trajectory = _trajectory(pack(flat), choice.action, choice.info, pack(later))
            if env.pyenv.plays_rounds:  # As in the stock drivers, so that metrics count each round.
                trajectory = trajectory._replace(step_type=tf.zeros_like(trajectory.step_type))
            for observer in self._others:
                observer(trajectory)
            return done + count, later

        _, flat = tf.while_loop(
            lambda done, _: done < self._goal,
            body,
            (0, list(start)),
            parallel_iterations=1,
            maximum_iterations=limit,
        )
        return list(map(tf.stop_gradient, flat))


class _Stepper:
    """Steps the environment and feeds our buffers: all the Python that a step needs."""

    def __init__(self, env: TFAdapter, buffers: list[Any], counts_episodes: bool) -> None:
        self._env, self._adapter, self._counts_episodes = env, env.pyenv, counts_episodes
        self._actions, self._rows = env._actions.layout, env.batch_size
        # A graph's callbacks are kept for ever, and must not keep the buffers too.
        self._buffers = list(map(weakref.proxy, buffers))
        self._info = Layout(buffers[0]._schema.codec.parts.policy_info if buffers else ())
        self._error: Exception | None = None

    @contextlib.contextmanager
    def own_errors(self) -> Iterator[None]:
        """Raises what a step within a graph raised, in place of TensorFlow's copy of its text."""
        self._error = None
        try:
            yield
        except tf.errors.OpError:
            error, self._error = self._error, None
            if error is None:
                raise
            raise error from error.__cause__

    def __call__(self, *arrays: Array) -> list[Any]:
        """From the leaves of the action and its info: what the step counts for, and its leaves."""
        try:
            return self._step(arrays)
        except Exception as error:
            self._error = error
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


def _limit(maximum_iterations: Any) -> Any:
    if maximum_iterations is None:
        return tf.constant(tf.int32.max)
    return tf.cast(tf.convert_to_tensor(maximum_iterations), tf.int32)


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
