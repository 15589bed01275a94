"""SAC on Pendulum."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import tensorflow as tf
from _training import train_until
from tf_agents.agents import SacAgent
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.policies.greedy_policy import GreedyPolicy

tf.keras.utils.set_random_seed(0)
env = sb.to_tf_env("Pendulum-v1", for_agent=SacAgent, seed=0)
specs = env.observation_spec(), env.action_spec()
agent = SacAgent(
    env.time_step_spec(),
    env.action_spec(),
    critic_network=CriticNetwork(specs, joint_fc_layer_params=(64, 64)),
    actor_network=ActorDistributionNetwork(
        *specs, fc_layer_params=(64, 64), continuous_projection_net=TanhNormalProjectionNetwork
    ),
    actor_optimizer=tf.keras.optimizers.Adam(3e-3),
    critic_optimizer=tf.keras.optimizers.Adam(3e-3),
    alpha_optimizer=tf.keras.optimizers.Adam(3e-3),
    target_update_tau=0.01,
    gamma=0.98,
)
agent.initialize()
buffer = sb.make_replay_buffer(agent, env, seed=0)
sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=500).run()
driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch])


@tf.function
def train_round():
    for _ in tf.range(1000):
        driver.run()
        agent.train(buffer.sample(128))


test_env = sb.to_tf_env("Pendulum-v1", for_agent=SacAgent, seed=99)
train_until(-250, train_round, GreedyPolicy(agent.policy), test_env)
