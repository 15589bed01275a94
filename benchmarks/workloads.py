"""The inputs: each environment in both Gymnasium and old gym, an agent, and recorded frames."""

import dataclasses
import itertools
from collections.abc import Callable

import gym as old_gym
import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import BatchedPyEnvironment, suite_gym
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.specs import from_spec

import specbridge as sb


@dataclasses.dataclass
class Workload:
    name: str
    gymnasium_env: Callable[[], gymnasium.Env]
    stock_env: Callable[[], object]
    native_id: str | None = None

    def source(self, rows):
        return (
            gymnasium.vector.SyncVectorEnv([self.gymnasium_env] * rows)
            if rows > 1
            else self.gymnasium_env()
        )

    def stock(self, rows):
        # Threads only slow these environments down, so the peer does without.
        envs = [self.stock_env() for _ in range(rows)]
        return BatchedPyEnvironment(envs, multithreading=False)


def registered(name, is_native=False):
    return Workload(
        name.partition("-")[0],
        lambda: gymnasium.make(name, disable_env_checker=True),
        lambda: suite_gym.load(name),
        name if is_native else None,
    )


def synthetic(name, make_space, script=None):
    """An environment that costs nothing itself, with episodes of 100 steps."""

    def build(library):
        class Env(library.Env):
            observation_space, action_space = make_space(library.spaces), library.spaces.Discrete(2)
            observations, time = script or [observation_space.sample()] * 101, 0
            observation = property(lambda self: self.observations[self.time])

            def reset(self, **_):
                self.time = 0
                return (self.observation, {}) if library is gymnasium else self.observation

            def step(self, _):
                self.time += 1
                ends = [self.time == 100, False] if library is gymnasium else [self.time == 100]
                return self.observation, 1.0, *ends, {}

        return Env

    return Workload(name, build(gymnasium), lambda: suite_gym.wrap_env(build(old_gym)()))


def stacked_pixels():
    """Four grey frames on the last axis, as TF-Agents' Atari suite has them."""
    frames = np.random.default_rng(0).integers(256, size=(84, 84, 105), dtype=np.uint8)
    stacks = [np.ascontiguousarray(frames[..., time : time + 4]) for time in range(101)]
    return synthetic("stacked pixels", lambda s: s.Box(0, 255, (84, 84, 4), np.uint8), stacks)


def tuned():
    return [
        registered("CartPole-v1", is_native=True),
        synthetic(
            "20-leaf Dict", lambda s: s.Dict({f"k{i}": s.Box(-1, 1, (8,)) for i in range(20)})
        ),
        synthetic("pixels", lambda s: s.Box(0, 255, (4, 84, 84), np.uint8)),
    ]


def held_out():
    """Inputs that no optimisation has looked at. Once one has, replace it."""

    def mixed(s):
        body = s.Dict(angles=s.Box(-3, 3, (17,), np.float64), stance=s.Discrete(5))
        return s.Dict(
            body=body, slots=s.MultiDiscrete([6] * 30), view=s.Box(0, 255, (24, 24, 3), np.uint8)
        )

    return [registered("Acrobot-v1"), synthetic("mixed Dict", mixed)]


def _as_vector(batch):
    return tf.cast(tf.reshape(batch, [-1, batch.shape[1:].num_elements()]), tf.float32)


def dqn(env):
    time_step, action = from_spec((env.time_step_spec(), env.action_spec()))
    observation, layers = time_step.observation, tf.keras.layers
    options = {}
    if tf.nest.is_nested(observation):
        flat = tf.nest.map_structure(lambda _: layers.Lambda(_as_vector), observation)
        options = {"preprocessing_layers": flat, "preprocessing_combiner": layers.Concatenate()}
    network = QNetwork(observation, action, fc_layer_params=(64, 64), **options)
    agent = DqnAgent(time_step, action, network, tf.keras.optimizers.Adam())
    agent.initialize()
    return agent


def recorded_frames(source, count=300):
    """An environment, and frames of it that end where an episode does, to be replayed in a loop."""
    env, frames = sb.to_py_env(source, seed=0), []
    policy = RandomPyPolicy(env.time_step_spec(), env.action_spec(), seed=0)
    limit = {"max_steps": count * env.batch_size // 10} if env.batched else {"max_episodes": 3}
    PyDriver(env, policy, [frames.append], **limit).run(env.reset())
    if not env.batched:
        frames = [tf.nest.map_structure(lambda x: np.array(x)[None], frame) for frame in frames]
    return env, frames


def endless(items):
    return itertools.cycle(items).__next__
