"""Stock agents with small stock networks, a stock driver, and a custom PyEnvironment."""

import numpy as np
import tensorflow as tf
from tf_agents import agents, networks, specs
from tf_agents.agents.ddpg import actor_network, critic_network
from tf_agents.agents.ddpg.critic_rnn_network import CriticRnnNetwork
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import PyEnvironment
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.actor_distribution_rnn_network import ActorDistributionRnnNetwork
from tf_agents.networks.mask_splitter_network import MaskSplitterNetwork
from tf_agents.networks.value_rnn_network import ValueRnnNetwork
from tf_agents.trajectories import time_step as ts

import specbridge as sb

CLONING, CQL, LIN_UCB = agents.BehavioralCloningAgent, agents.CqlSacAgent, LinearUCBAgent
DQN, DDQN, C51 = agents.DqnAgent, DdqnAgent, agents.CategoricalDqnAgent
PPO, REINFORCE = agents.PPOClipAgent, agents.ReinforceAgent
SAC, TD3, DDPG = agents.SacAgent, agents.Td3Agent, agents.DdpgAgent


def make_agent(cls, env, *, combine=False, recurrent=False, preprocess=False, **options):
    time_step, action = specs.from_spec((env.time_step_spec(), env.action_spec()))
    observation, splitter = time_step.observation, getattr(env, "mask_splitter", None)
    if splitter:
        observation = specs.from_spec(env.network_observation_spec())
        if cls not in (PPO, REINFORCE):
            options["observation_and_action_constraint_splitter"] = splitter
    adam = tf.keras.optimizers.Adam

    def masked(network, passes_mask=True):
        return MaskSplitterNetwork(splitter, network, passes_mask) if splitter else network

    def layers():
        if preprocess:
            return {"fc_layer_params": (8,), **sb.make_preprocessing(env)}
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
        if preprocess:
            reader = sb.make_preprocessing(env, with_action=True)
            return networks.value_network.ValueNetwork(
                (observation, action), fc_layer_params=(8,), **reader
            )
        return critic_network.CriticNetwork((observation, action), joint_fc_layer_params=(8,))

    if recurrent:
        sizes = {"input_fc_layer_params": (8,), "lstm_size": (8,), "output_fc_layer_params": (8,)}
        sizes |= sb.make_preprocessing(env) if preprocess else {}
        if cls is PPO:
            actor = ActorDistributionRnnNetwork(observation, action, **sizes)
            parts = adam(), actor, ValueRnnNetwork(observation, **sizes)
            options["num_epochs"] = 1
        elif cls is SAC:
            actor = ActorDistributionRnnNetwork(
                observation, action, continuous_projection_net=TanhNormalProjectionNetwork, **sizes
            )
            critic = CriticRnnNetwork((observation, action), lstm_size=(8,))
            parts = critic, actor, adam(), adam(), adam()
        else:
            parts = networks.q_rnn_network.QRnnNetwork(observation, action, **sizes), adam()
    elif cls in (DQN, DDQN):
        parts = networks.q_network.QNetwork(observation, action, **layers()), adam()
    elif cls is C51:
        network = networks.categorical_q_network.CategoricalQNetwork
        parts = network(observation, action, num_atoms=5, **layers()), adam()
    elif cls is PPO:
        value = networks.value_network.ValueNetwork(observation, **layers())
        parts = (
            adam(),
            masked(ActorDistributionNetwork(observation, action, **layers())),
            masked(value, False),
        )
        options["num_epochs"] = 1
    elif cls is REINFORCE:
        parts = masked(ActorDistributionNetwork(observation, action, **layers())), adam()
    elif cls is CLONING:
        network = (
            networks.q_network.QNetwork if action.dtype.is_integer else actor_network.ActorNetwork
        )
        parts = network(observation, action, **layers()), adam()
    elif cls is LIN_UCB:
        parts = ()
    elif cls in (SAC, CQL):
        projection = TanhNormalProjectionNetwork
        actor = ActorDistributionNetwork(
            observation, action, continuous_projection_net=projection, **layers()
        )
        parts = critic(), actor, adam(), adam(), adam()
        if cls is CQL:
            options |= {
                "cql_alpha": 1.0,
                "num_cql_samples": 2,
                "include_critic_entropy_term": False,
                "use_lagrange_cql_alpha": False,
            }
    elif preprocess:
        # TF-Agents' deterministic actor takes no preprocessing, so users write one.
        actor = networks.Sequential(
            [
                sb.make_preprocessing(env)["preprocessing_layers"],
                tf.keras.layers.Dense(action.shape[0], "tanh"),
            ],
            input_spec=observation,
        )
        parts = actor, critic(), adam(), adam()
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
