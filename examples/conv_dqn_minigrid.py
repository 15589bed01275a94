"""A convolutional DQN with prioritized replay on a small MiniGrid. Needs `pip install minigrid`."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import gymnasium as gym
import tensorflow as tf
from _training import train_until
from minigrid.wrappers import ImgObsWrapper
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork


def make_env(seed):
    grid = ImgObsWrapper(gym.make("MiniGrid-Empty-Random-6x6-v0"))
    return sb.to_tf_env(grid, for_agent=DqnAgent, seed=seed)


tf.keras.utils.set_random_seed(0)
env = make_env(0)
network = QNetwork(
    env.observation_spec(),
    env.action_spec(),
    # Images stay uint8 in the buffer, and a convolution needs floats.
    preprocessing_layers=tf.keras.layers.Rescaling(1 / 10),
    conv_layer_params=[(16, 2, 1)],
    fc_layer_params=(64,),
)
agent = DqnAgent(
    env.time_step_spec(),
    env.action_spec(),
    q_network=network,
    optimizer=tf.keras.optimizers.Adam(1e-3),
    epsilon_greedy=0.5,
    gamma=0.9,
    target_update_period=100,
)
agent.initialize()
buffer = sb.make_prioritized_buffer(agent, env, seed=0)
driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=2)
batches = iter(buffer.as_dataset(32))


@tf.function
def train_round():
    for _ in tf.range(1000):
        driver.run()
        experience, info = next(batches)
        loss = agent.train(experience, weights=buffer.importance_weights(info, beta=0.5))
        buffer.update_priorities(info.ids, tf.abs(loss.extra.td_error) + 1e-3)


train_until(0.9, train_round, agent.policy, make_env(99))
