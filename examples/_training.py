"""The loop that the examples share: train, test, and stop once the return is good enough."""

import tensorflow as tf
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.metrics.tf_metrics import AverageReturnMetric


def train_until(target, train_round, policy, test_env, max_rounds=60, episodes=20):
    metric = AverageReturnMetric(batch_size=test_env.batch_size, buffer_size=episodes)
    evaluate = tf.function(
        DynamicEpisodeDriver(test_env, policy, [metric], num_episodes=episodes).run
    )
    for done in range(max_rounds + 1):
        evaluate()
        print(f"round {done}: mean return {metric.result():.2f}", flush=True)
        if metric.result() >= target:
            return
        train_round()
    raise SystemExit(f"The mean return did not reach {target}.")
