"""Two collector processes and a `Learner` share a Reverb table. Needs the `reverb` extra.

The server listens on every interface, with no authentication: run this on a network you trust.
"""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import multiprocessing
import pathlib
import tempfile

import reverb
import tensorflow as tf
from _training import train_until
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.train import Learner


def make_agent(seed):
    tf.keras.utils.set_random_seed(seed)
    env = sb.to_tf_env("CartPole-v1", seed=seed)
    network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64))
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        network,
        tf.keras.optimizers.Adam(1e-3),
        n_step_update=3,
        gamma=0.99,
        target_update_period=100,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    return agent, env, tf.train.Checkpoint(network=network)


def collect(address, folder, seed):
    agent, env, weights = make_agent(seed)
    buffer = sb.make_reverb_buffer(agent, env, address)
    run = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=200).run
    while True:
        if latest := tf.train.latest_checkpoint(folder):
            weights.restore(latest)
        run()


def main(folder):
    agent, env, weights = make_agent(0)
    server = reverb.Server([sb.make_reverb_table(agent)])
    address, shared = f"localhost:{server.port}", str(folder / "weights")
    spawn = multiprocessing.get_context("spawn")
    collectors = [spawn.Process(target=collect, args=(address, shared, seed)) for seed in (1, 2)]
    for collector in collectors:
        collector.start()
    try:
        # The first sample waits for the collectors to start up.
        buffer = sb.make_reverb_buffer(agent, env, address, timeout=120)
        learner = Learner(
            str(folder), agent.train_step_counter, agent, lambda: buffer.as_dataset(64)
        )

        def train_round():
            learner.run(200)
            weights.save(f"{shared}/step")

        train_until(100, train_round, agent.policy, env, max_rounds=200, episodes=10)
    finally:
        for collector in collectors:
            collector.terminate()
            collector.join()
        server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(pathlib.Path(folder))
