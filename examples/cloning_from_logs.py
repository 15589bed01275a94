"""Behavioural cloning from a recorded Minari dataset. Needs `pip install "minari[hdf5]"`."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import os
import tempfile

import gymnasium as gym
import minari
import tensorflow as tf
from _training import make_test, train_until
from tf_agents.agents import BehavioralCloningAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.random_tf_policy import RandomTFPolicy


def record(env, seed):
    """An episode of a simple controller: push the cart to where the pole is falling."""
    observations, steps = [env.reset(seed=seed)[0]], []
    while not (steps and any(steps[-1][2:])):
        action = int(observations[-1] @ [0.1, 0.5, 10, 2] > 0)
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        steps.append((action, reward, terminated, truncated))
    fields = zip(
        ("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True
    )
    return minari.data_collector.EpisodeBuffer(
        observations=observations, **{name: list(rows) for name, rows in fields}
    )


tf.keras.utils.set_random_seed(0)
plain = gym.make("CartPole-v1")
env = sb.to_tf_env(plain, for_agent=BehavioralCloningAgent, seed=99)
network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64,))
agent = BehavioralCloningAgent(
    env.time_step_spec(), env.action_spec(), network, tf.keras.optimizers.Adam(1e-2)
)
buffer = sb.make_replay_buffer(agent, env.encoding, seed=0)
with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
    episodes = [record(plain, seed) for seed in range(10)]
    buffer.add_episodes(
        minari.create_dataset_from_buffers("cartpole/controller-v0", episodes, plain)
    )


@tf.function
def train_round():
    for _ in tf.range(200):
        agent.train(buffer.sample(128))


random = RandomTFPolicy(env.time_step_spec(), env.action_spec())
print(f"A random policy's mean return is {make_test(random, env)():.0f}.")
train_until(450, train_round, agent.policy, env)
