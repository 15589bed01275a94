"""DQN on a Dict of a picture and a vector, where either alone is worth no more than guessing."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import gymnasium as gym
import numpy as np
import tensorflow as tf
from _training import train_until
from gymnasium import spaces
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork


class Lights(gym.Env):
    """The picture shows a light in one of four corners, and the vector how far to turn from it."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (16, 16), np.uint8), turn=spaces.Discrete(4)
    )
    action_space = spaces.Discrete(4)

    def observe(self):
        corner, turn = self.np_random.integers(4, size=2)
        camera = self.np_random.integers(100, size=(16, 16), dtype=np.uint8)
        camera[2:6, 2:6] = 255
        self.answer = (corner + turn) % 4
        return {"camera": np.rot90(camera, corner), "turn": turn}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.answer)
        return self.observe(), reward, self.time == 10, False, {}


tf.keras.utils.set_random_seed(0)
env, test_env = (
    sb.to_tf_env(Lights(), for_agent=DqnAgent, keep_images=True, seed=s) for s in (0, 9)
)
network = QNetwork(
    env.observation_spec(), env.action_spec(), fc_layer_params=(128,), **sb.make_preprocessing(env)
)
agent = DqnAgent(
    env.time_step_spec(),
    env.action_spec(),
    network,
    tf.keras.optimizers.Adam(1e-3),
    epsilon_greedy=0.5,
    gamma=0.0,
)
agent.initialize()
buffer = sb.make_replay_buffer(agent, env, capacity=20_000, seed=0)
driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=4)


@tf.function
def train_round():
    for _ in tf.range(200):
        driver.run()
        agent.train(buffer.sample(32))


# Guessing earns 2.5 of 10.
train_until(9.5, train_round, agent.policy, test_env)
