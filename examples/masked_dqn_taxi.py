"""DQN on Taxi, which lists its legal actions in info["action_mask"]."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import gymnasium as gym
import tensorflow as tf
from _training import train_until
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork

tf.keras.utils.set_random_seed(0)
taxi = max(name for name in gym.registry if name.startswith("Taxi-"))
options = {"for_agent": DqnAgent, "action_mask": "action_mask"}
env = sb.to_tf_env(gym.make_vec(taxi, 8), seed=0, **options)
agent = DqnAgent(
    env.time_step_spec(),
    env.action_spec(),
    q_network=QNetwork(env.network_observation_spec(), env.action_spec(), fc_layer_params=(64,)),
    observation_and_action_constraint_splitter=env.mask_splitter,
    optimizer=tf.keras.optimizers.Adam(3e-3),
    epsilon_greedy=0.3,
    gamma=0.95,
    target_update_period=50,
)
agent.initialize()
buffer = sb.make_replay_buffer(agent, env, seed=0)
driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=16)


@tf.function
def train_round():
    for _ in tf.range(1000):
        driver.run()
        agent.train(buffer.sample(128))


train_until(5, train_round, agent.policy, sb.to_tf_env(taxi, seed=99, **options))
