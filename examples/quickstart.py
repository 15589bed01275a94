"""Trains a stock DQN on CartPole until its mean return is 195, and shows a diff."""

import contextlib
import io
import os

# Start-up notices about the hardware and about old Gym, which TF-Agents imports, look like errors.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
with contextlib.redirect_stderr(io.StringIO()):
    import gym  # noqa: F401

import specbridge as sb

# isort: split
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.networks.q_network import QNetwork
from tqdm import tqdm

TARGET, STEPS_PER_ROUND, MAX_ROUNDS = 195, 500, 100


def main(seed=0):
    tf.keras.utils.set_random_seed(seed)
    env = sb.to_tf_env("CartPole-v1", seed=seed)
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        q_network=QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64)),
        optimizer=tf.keras.optimizers.Adam(1e-3),
        n_step_update=3,
        gamma=0.99,
        target_update_period=100,
    )
    agent.initialize()
    buffer = sb.make_replay_buffer(agent, env, seed=seed)

    print("A buffer built from time_step_spec() would have failed, and this is why:")
    print(sb.diff(agent.collect_data_spec, env.time_step_spec()), end="\n\n")

    driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch])
    mean_return = AverageReturnMetric(buffer_size=10)
    test_env = sb.to_tf_env("CartPole-v1", seed=seed + 1)
    evaluate = sb.make_driver(test_env, agent.policy, [mean_return], num_episodes=10).run

    @tf.function
    def train_round():
        for _ in tf.range(STEPS_PER_ROUND):
            driver.run()
            agent.train(buffer.sample(64))

    sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=100).run()
    returns = []
    with tqdm(total=MAX_ROUNDS * STEPS_PER_ROUND, unit="step") as bar:
        while len(returns) < MAX_ROUNDS and max(returns, default=0) < TARGET:
            train_round()
            evaluate()
            returns.append(float(mean_return.result()))
            bar.set_postfix(mean_return=returns[-1], refresh=False)
            bar.update(STEPS_PER_ROUND)
    print(f"Mean return over 10 episodes: {returns[-1]:.0f}, after {bar.n:,} steps")
    return returns


if __name__ == "__main__":
    raise SystemExit(main()[-1] < TARGET)
