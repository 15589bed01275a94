"""What the mistakes share."""

import functools
import tempfile

import numpy as np
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents import specs
from tf_agents.environments import (
    PyEnvironment,
    TFPyEnvironment,
)
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver
from tf_agents.replay_buffers import (
    TFUniformReplayBuffer,
)
from tf_agents.trajectories import time_step as ts

import specbridge as sb
from tests.support.agents import DQN, collect, make_agent
from tests.support.envs import SamplingEnv

MISTAKES = {}
Adam, layers = tf.keras.optimizers.Adam, tf.keras.layers
VECTOR, PIXELS = s.Box(-1, 1, (3,)), s.Box(0, 255, (6, 6, 3), np.uint8)


def mistake(words, shows_in_text=True):
    """`words` is a pattern that the diagnosis must hold: the cause, and the fix that is applied."""

    def register(function):
        assert function.__name__ not in MISTAKES
        MISTAKES[function.__name__] = function, words, shows_in_text

    return register


def adapted(observations=VECTOR, actions=None, **options):
    return sb.to_tf_env(SamplingEnv(observations, actions), **options)


def specs_of(env):
    return env.time_step_spec(), env.action_spec()


def zeros(spec, *outer):
    return tf.nest.map_structure(lambda x: tf.zeros((*outer, *x.shape), x.dtype), spec)


def dqn(env, network=None, **options):
    network = network or QNetwork(env.observation_spec(), env.action_spec())
    return DQN(*specs_of(env), network, Adam(), **options)


@functools.cache
def usual(recurrent=False):
    return make_agent(DQN, adapted(), recurrent=recurrent)


@functools.cache
def saved(recurrent=False):
    with tempfile.TemporaryDirectory() as folder:
        PolicySaver(usual(recurrent).policy).save(folder)
        return tf.saved_model.load(folder)


def stock_buffer(batch_size=1, steps=0, spec=None, **options):
    buffer = TFUniformReplayBuffer(spec or usual().collect_data_spec, batch_size, **options)
    for _ in range(steps):
        buffer.add_batch(zeros(buffer.data_spec, batch_size))
    return buffer


class Custom(PyEnvironment):
    """A hand-written environment that observes `value`, whatever its specs say."""

    def __init__(self, value, spec=None, action=None):
        super().__init__(handle_auto_reset=True)
        self.value, self.spec = value, spec or specs.BoundedArraySpec((1,), np.int32, 0, 9)
        self.action = action or specs.BoundedArraySpec((), np.int32, 0, 1)

    def observation_spec(self):
        return self.spec

    def action_spec(self):
        return self.action

    def _reset(self):
        return ts.restart(self.value)

    def _step(self, action):
        return ts.termination(self.value, 1.0)


def act_in(source, wrap=lambda f: f):
    env = TFPyEnvironment(source)
    policy = dqn(env).policy
    wrap(lambda: env.step(policy.action(env.reset()).action))()


def vector_env(value=None, **methods):
    """A hand-written environment of three floats, with `methods` in place of its own."""
    value = np.zeros(3, "f") if value is None else value
    return type("Own", (Custom,), methods)(value, specs.BoundedArraySpec((3,), np.float32, 0, 1))


def drive(source, graph=False):
    env = TFPyEnvironment(source)
    agent = dqn(env)
    collect(
        env, agent.collect_policy, buffer := stock_buffer(spec=agent.collect_data_spec), 2, graph
    )
    return agent, buffer


def train_on_zeros(agent, *outer):
    agent.train(zeros(agent.collect_data_spec, *outer or (4, 2)))


def q_network(env, **options):
    network = QNetwork(env.observation_spec(), env.action_spec(), **options)
    return dqn(env, network).policy.action(env.reset())
