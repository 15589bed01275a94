"""A sparse task that DQN solves with hindsight, and does not with a uniform buffer."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import gymnasium as gym
import numpy as np
import tensorflow as tf
from _training import make_test, train_until
from gymnasium import spaces
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork

BITS = 14


class BitFlip(gym.Env):
    """Flip one bit at a time until they match the goal. Only then is there a reward."""

    bits = spaces.MultiBinary(BITS)
    observation_space = spaces.Dict(observation=bits, achieved_goal=bits, desired_goal=bits)
    action_space = spaces.Discrete(BITS)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) * 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)

    def observe(self):
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, BITS), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        self.state[action] ^= 1
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, reward == 1, self.time == BITS, {}


def learner(make_buffer):
    tf.keras.utils.set_random_seed(0)
    env = sb.to_tf_env(BitFlip(), for_agent=DqnAgent, seed=0)
    network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(256,))
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        network,
        tf.keras.optimizers.Adam(2e-3),
        epsilon_greedy=0.3,
        gamma=0.9,
        target_update_period=100,
    )
    agent.initialize()
    buffer = make_buffer(agent, env, seed=0)
    driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=4)

    @tf.function
    def train_round():
        for _ in tf.range(1000):
            driver.run()
            agent.train(buffer.sample(128))

    return train_round, agent.policy, sb.to_tf_env(BitFlip(), for_agent=DqnAgent, seed=99)


print("With hindsight:")
rounds = train_until(0.9, *learner(sb.make_hindsight_buffer), episodes=50)
train_round, policy, test_env = learner(sb.make_replay_buffer)
for _ in range(rounds):
    train_round()
solved = make_test(policy, test_env, episodes=50)()
print(f"Without, after as many rounds: mean return {solved:.2f}")
raise SystemExit(solved > 0.2)
