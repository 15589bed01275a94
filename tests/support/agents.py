"""Stock agents with small stock networks, a stock driver, and a custom PyEnvironment."""

import numpy as np
import tensorflow as tf
from tf_agents import agents, networks, specs
from tf_agents.agents.ddpg import actor_network, critic_network
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import PyEnvironment
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.trajectories import time_step as ts

DQN, DDQN, C51 = agents.DqnAgent, DdqnAgent, agents.CategoricalDqnAgent
PPO, REINFORCE = agents.PPOClipAgent, agents.ReinforceAgent
SAC, TD3, DDPG = agents.SacAgent, agents.Td3Agent, agents.DdpgAgent


def make_agent(cls, env, *, combine=False, recurrent=False, **options):
    time_step, action = specs.from_spec((env.time_step_spec(), env.action_spec()))
    observation = time_step.observation
    if getattr(env, "mask_splitter", None):
        observation = specs.from_spec(env.network_observation_spec())
        options["observation_and_action_constraint_splitter"] = env.mask_splitter
    adam = tf.keras.optimizers.Adam

    def layers():
        if not combine:
            return {"fc_layer_params": (8,)}
        flatten = lambda x: tf.cast(tf.keras.layers.Flatten()(x), tf.float32)  # noqa: E731
        return {
            "fc_layer_params": (8,),
            "preprocessing_layers": tf.nest.map_structure(
                lambda _: tf.keras.layers.Lambda(flatten), observation
            ),
            "preprocessing_combiner": tf.keras.layers.Concatenate()
            if tf.nest.is_nested(observation)
            else None,
        }

    def critic():
        return critic_network.CriticNetwork((observation, action), joint_fc_layer_params=(8,))

    if recurrent:
        sizes = {"input_fc_layer_params": (8,), "lstm_size": (8,), "output_fc_layer_params": (8,)}
        parts = networks.q_rnn_network.QRnnNetwork(observation, action, **sizes), adam()
    elif cls in (DQN, DDQN):
        parts = networks.q_network.QNetwork(observation, action, **layers()), adam()
    elif cls is C51:
        network = networks.categorical_q_network.CategoricalQNetwork
        parts = network(observation, action, num_atoms=5, **layers()), adam()
    elif cls is PPO:
        value = networks.value_network.ValueNetwork(observation, **layers())
        parts = adam(), ActorDistributionNetwork(observation, action, **layers()), value
        options["num_epochs"] = 1
    elif cls is REINFORCE:
        parts = ActorDistributionNetwork(observation, action, **layers()), adam()
    elif cls is SAC:
        projection = TanhNormalProjectionNetwork
        actor = ActorDistributionNetwork(
            observation, action, continuous_projection_net=projection, **layers()
        )
        parts = critic(), actor, adam(), adam(), adam()
    else:
        parts = (
            actor_network.ActorNetwork(observation, action, **layers()),
            critic(),
            adam(),
            adam(),
        )
    agent = cls(time_step, action, *parts, **options)
    agent.initialize()
    return agent


def collect(env, policy, buffer, steps, graph=False):
    run = DynamicStepDriver(env, policy, [buffer.add_batch], num_steps=steps).run
    (tf.function(run) if graph else run)()


class FourArraysEnv(PyEnvironment):
    """Observes a dict of four float64 arrays, and takes three floats in 1..10."""

    def __init__(self, restarts=True):
        super().__init__(handle_auto_reset=restarts)
        self._random = np.random.default_rng(0)

    def observation_spec(self):
        sizes = {"a": 48, "b": 48, "c": 21, "d": 20}
        return {
            key: specs.BoundedArraySpec((n,), np.float64, minimum=0) for key, n in sizes.items()
        }

    def action_spec(self):
        return specs.BoundedArraySpec((3,), np.float32, 1, 10)

    def seed(self, seed):
        self._random = np.random.default_rng(seed)

    def _observe(self):
        return {
            key: self._random.random(spec.shape) for key, spec in self.observation_spec().items()
        }

    def _reset(self):
        self._time = 0
        return ts.restart(self._observe())

    def _step(self, action):
        self._time += 1
        return (ts.termination if self._time >= 4 else ts.transition)(self._observe(), 1.0)
