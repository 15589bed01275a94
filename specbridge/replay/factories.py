"""The factories of local buffers: thin presets over one store."""

import math
import os
import pathlib
from typing import Any

from specbridge._core.arguments import whole_number
from specbridge._tf import tf_agents
from specbridge.encoding.agents import traits_of
from specbridge.encoding.encoding import Encoding
from specbridge.envs import sources
from specbridge.envs.inspection import first_row_method
from specbridge.replay.fitting import fixed_window_length, schema_for
from specbridge.replay.hindsight import GoalFunction, HindsightSampler, Relabeller
from specbridge.replay.local import UniformBuffer, require_room
from specbridge.replay.prioritized import PrioritizedBuffer
from specbridge.replay.samplers import Sampler
from specbridge.replay.schema import Schema
from specbridge.replay.stack_layout import find_stacks
from specbridge.replay.store import Store


def make_replay_buffer(
    agent: tf_agents.agents.TFAgent,
    env: "sources.AnyEnv | Encoding | None" = None,
    *,
    capacity: int = 100_000,
    frame_stack: int | None = None,
    seed: int | None = None,
    directory: str | os.PathLike[str] | None = None,
) -> UniformBuffer:
    """Makes a uniform `ReplayBuffer` whose `data_spec` is `agent.collect_data_spec`.

    Args:
        agent: the agent that will train on it.
        env: gives the batch size, and the agent must fit it. A Gymnasium environment counts as
            its default adapter. For logs alone, pass an `Encoding`, or nothing.
        capacity: steps over all environments, rounded down to a multiple of their number.
        frame_stack: how many frames the observations stack, to store each frame once.
        seed: for sampling.
        directory: keeps the steps in scratch files there, which go away with the buffer.

    Returns:
        The buffer. Give its `add_batch` to a driver, and its `sample` to `agent.train`.

    Raises:
        SpecMismatchError: the agent does not fit `env`, or would corrupt its observations.
        ValueError: the capacity holds no window, or is more than the memory or the disk holds.

    Example:
        >>> buffer = sb.make_replay_buffer(agent, env, capacity=10_000)
        >>> _ = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=20).run()
        >>> buffer.sample(64).observation.shape
        (64, 2, 4)
    """
    schema = schema_for(agent, env)
    store = _make_store(schema, capacity, frame_stack, directory, schema.rule.train_length or 1)
    return UniformBuffer(Sampler(store, seed), env, schema.rule.train_length)


def make_prioritized_buffer(
    agent: tf_agents.agents.TFAgent,
    env: "sources.AnyEnv | Encoding | None" = None,
    *,
    alpha: float = 0.6,
    capacity: int = 100_000,
    frame_stack: int | None = None,
    num_steps: int | None = None,
    seed: int | None = None,
    directory: str | os.PathLike[str] | None = None,
) -> PrioritizedBuffer:
    """Makes a buffer that draws windows in proportion to `priority ** alpha`.

    Args:
        alpha: from 0, for uniform, up.
        num_steps: the one length of all its windows. It defaults to the agent's
            `train_sequence_length`, and to 1 for a bandit or behavioural cloning.
        agent, env, capacity, frame_stack, seed, directory: as for `make_replay_buffer`.

    Returns:
        A buffer that also has `update_priorities` and `importance_weights`.

    Raises:
        SpecMismatchError, ValueError: as `make_replay_buffer`; or the agent ignores `weights`.

    Example:
        >>> buffer = sb.make_prioritized_buffer(agent, env)
        >>> _ = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=20).run()
        >>> experience, info = next(iter(buffer.as_dataset(64)))
        >>> loss = agent.train(experience, weights=buffer.importance_weights(info, beta=0.4))
        >>> buffer.update_priorities(info.ids, abs(loss.extra.td_error) + 1e-6)
    """
    if not 0 <= alpha < math.inf:
        raise ValueError(f"alpha must be a finite number from 0 up, not {alpha}.")
    schema, length = schema_for(agent, env), fixed_window_length(agent, num_steps)
    if not traits_of(type(agent)).takes_weights:
        raise ValueError(
            f"{type(agent).__name__} ignores `weights` and gives no td_error, so priorities would "
            "bias it and could not be updated. Use make_replay_buffer, or DqnAgent."
        )
    store = _make_store(schema, capacity, frame_stack, directory, length)
    return PrioritizedBuffer(Sampler(store, seed, float(alpha), length), env, length)


def make_hindsight_buffer(
    agent: tf_agents.agents.TFAgent,
    env: "sources.AnyEnv | Encoding",
    *,
    relabel: float = 0.8,
    compute_reward: GoalFunction | None = None,
    capacity: int = 100_000,
    frame_stack: int | None = None,
    seed: int | None = None,
    directory: str | os.PathLike[str] | None = None,
) -> UniformBuffer:
    """Makes a buffer that relabels goals as it samples, for Gymnasium's goal convention.

    Args:
        env: observes `achieved_goal` and `desired_goal`. If it has `compute_terminated`,
            terminations are computed again too.
        relabel: the share of windows that get a goal which was achieved later in their episode.
        compute_reward: `(achieved_goal, desired_goal, info) -> reward`, in place of the
            environment's own method. It may not read `info`.
        agent, capacity, frame_stack, seed, directory: as for `make_replay_buffer`.

    Returns:
        The buffer. `episodes` and `gather_all` give the steps as they were.

    Raises:
        SpecMismatchError: the environment has no goals, or its reward needs more than those.
        ValueError: as `make_replay_buffer`; or the agent learns only from its own actions.

    Example:
        >>> goal = spaces.Discrete(4)
        >>> space = spaces.Dict(observation=goal, achieved_goal=goal, desired_goal=goal)
        >>> encoding = sb.make_encoding(space, spaces.Discrete(2), for_agent=DqnAgent)
        >>> specs = tensor_spec.from_spec((encoding.time_step_spec(), encoding.action_spec()))
        >>> network = QNetwork(specs[0].observation, specs[1])
        >>> agent = DqnAgent(*specs, network, tf.keras.optimizers.Adam())
        >>> reward = lambda achieved, desired, info: 1.0 * (achieved == desired)
        >>> buffer = sb.make_hindsight_buffer(agent, encoding, compute_reward=reward)
    """
    if not 0 <= relabel <= 1:
        raise ValueError(f"relabel must lie in 0..1, not {relabel}.")
    schema = schema_for(agent, env)
    if not traits_of(type(agent)).bootstraps:
        raise ValueError(
            f"{type(agent).__name__} takes each action for its policy's own, which under another "
            "goal it was not. Use an agent that bootstraps, such as DQN, SAC, TD3 or DDPG."
        )
    source = sources.as_gymnasium(env) if isinstance(env, str) else env
    reward = compute_reward or first_row_method(source, "compute_reward")
    if reward is None:
        raise ValueError("The environment has no compute_reward method; pass compute_reward=.")
    terminated = first_row_method(source, "compute_terminated")
    relabeller = Relabeller(schema, relabel, reward, terminated, compute_reward is None)
    store = _make_store(schema, capacity, frame_stack, directory, schema.rule.train_length or 2)
    return UniformBuffer(HindsightSampler(store, seed, relabeller), env, schema.rule.train_length)


def _make_store(
    schema: Schema, capacity: int, frame_stack: int | None, directory: Any, length: int
) -> Store:
    capacity = whole_number("capacity", capacity) // schema.num_envs * schema.num_envs
    require_room(capacity, schema.num_envs, length)
    stacks = (
        [] if frame_stack is None else find_stacks(schema, whole_number("frame_stack", frame_stack))
    )
    if directory is not None:
        directory = pathlib.Path(directory).absolute()
        directory.mkdir(parents=True, exist_ok=True)
    return Store(schema, capacity, stacks, directory)
