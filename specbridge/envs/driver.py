"""`make_driver`: TF-Agents' dynamic drivers, with one Python call a step."""

from collections.abc import Callable, Iterable
from typing import Any

from specbridge._core.arguments import whole_number
from specbridge._core.nests import describe
from specbridge._tf import tf_agents
from specbridge._tf.graph import unconverted
from specbridge.envs import sources
from specbridge.envs.collecting import Loop, PolicyState
from specbridge.envs.tf_adapter import TFAdapter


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
            call that steps the environment. TF-Agents' metrics and buffers, and any
            `tf.function`, run in the graph. Any other is called from Python on each step.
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
    if callable(observers):
        raise TypeError("observers is a list; pass [buffer.add_batch], with the square brackets.")
    if num_episodes is None:
        return StepDriver(env, policy, list(observers), whole_number("num_steps", num_steps))
    return EpisodeDriver(env, policy, list(observers), whole_number("num_episodes", num_episodes))


class _Driver(tf_agents.drivers.driver.Driver):
    _counts_episodes = False

    def __init__(self, env: TFAdapter, policy: Any, observers: list[Any], goal: int) -> None:
        super().__init__(env, policy, observers)
        self._goal, self._state = goal, PolicyState(policy, env.batch_size)
        self._loop: Loop | None = None

    @unconverted
    def _run(self, start: Any, policy_state: Any, goal: Any, limit: Any) -> tuple[Any, Any]:
        env, observers = self._env, self._observers
        if self._loop is None or self._loop.observers != observers:  # Users may append to them.
            self._loop = Loop(env, self._policy, self._state, observers[:], self._counts_episodes)
        if policy_state is not None:
            self._state.write(policy_state)
        flat = self._loop.run(env._layout.flatten(start), goal, limit)
        return env._layout.pack(flat), self._state.read()


class StepDriver(_Driver):
    """In place of `DynamicStepDriver`."""

    @unconverted
    def run(
        self, time_step: Any = None, policy_state: Any = None, maximum_iterations: Any = None
    ) -> tuple[Any, Any]:
        """Collects, and returns the last time step and the policy's state.

        Args:
            time_step: is not used. The policy always acts on the environment's current time step,
                so a stale one does no harm.
            policy_state: in place of the state that the last run left.
            maximum_iterations: stops after this many steps of the environment.
        """
        return self._run(
            self._env.current_time_step(), policy_state, self._goal, maximum_iterations
        )


class EpisodeDriver(_Driver):
    """In place of `DynamicEpisodeDriver`."""

    _counts_episodes = True

    @unconverted
    def run(
        self,
        time_step: Any = None,
        policy_state: Any = None,
        num_episodes: Any = None,
        maximum_iterations: Any = None,
    ) -> tuple[Any, Any]:
        """Collects, and returns the last time step and the policy's state.

        Args:
            time_step: if one is given, the run goes on from the environment's current time step,
                and else from a reset.
            num_episodes: in place of the driver's own, for this run.
            policy_state, maximum_iterations: as for a driver of steps.
        """
        start = self._env.reset() if time_step is None else self._env.current_time_step()
        goal = self._goal if num_episodes is None else num_episodes
        return self._run(start, policy_state, goal, maximum_iterations)
