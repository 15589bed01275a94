"""Trains on Blackjack and exports the policy; a second process plays it and records a video.

Needs `pip install moviepy pygame-ce`. The video goes into the folder given, or a temporary one.
"""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import os
import pathlib
import subprocess
import sys
import tempfile

import gymnasium as gym
import tensorflow as tf
from _training import train_until
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork


def train(folder):
    tf.keras.utils.set_random_seed(0)
    env, test_env = (sb.to_tf_env("Blackjack-v1", for_agent=DqnAgent, seed=seed) for seed in (0, 9))
    network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(32,))
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        network,
        tf.keras.optimizers.Adam(1e-3),
        epsilon_greedy=0.5,
    )
    agent.initialize()
    buffer = sb.make_replay_buffer(agent, env, seed=0)
    driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=8)

    @tf.function
    def train_round():
        for _ in tf.range(1000):
            driver.run()
            agent.train(buffer.sample(128))

    # Random play loses 0.39 a hand, and the best play 0.04.
    train_until(-0.1, train_round, agent.policy, test_env, episodes=5000)
    sb.save_policy(agent, folder / "policy", env=env)


def play(folder):
    """Needs no agent and no adapter: the policy takes the environment's own tuples."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    act = sb.to_gym_policy(folder / "policy")
    with gym.wrappers.RecordVideo(
        gym.make("Blackjack-v1", render_mode="rgb_array"), str(folder / "video")
    ) as env:
        (observation, _), is_over = env.reset(seed=1), False
        while not is_over:
            action = act(observation)
            print(f"With {observation[0]} against {observation[1]}: {['stick', 'hit'][action]}")
            observation, reward, is_over, _, _ = env.step(action)
    (video,) = folder.glob("video/*.mp4")
    print(f"The reward was {reward}. The video is {video}.")


if sys.argv[2:] == ["--play"]:
    play(pathlib.Path(sys.argv[1]))
else:
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(sys.argv[1] if sys.argv[1:] else scratch)
        train(folder)
        subprocess.run([sys.executable, __file__, folder, "--play"], check=True)
