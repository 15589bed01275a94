"""The loop that the examples share: train, test, and stop once the return is good enough."""

from tf_agents.metrics.tf_metrics import AverageReturnMetric

import specbridge as sb


def make_test(policy, test_env, episodes=20):
    """The function that plays some episodes and gives their mean return."""
    metric = AverageReturnMetric(batch_size=test_env.batch_size, buffer_size=episodes)
    driver = sb.make_driver(test_env, policy, [metric], num_episodes=episodes)
    return lambda: (driver.run(), float(metric.result()))[1]


def train_until(target, train_round, policy, test_env, max_rounds=60, episodes=20):
    """Returns how many rounds it took."""
    test = make_test(policy, test_env, episodes)
    for done in range(max_rounds + 1):
        mean_return = test()
        print(f"round {done}: mean return {mean_return:.2f}", flush=True)
        if mean_return >= target:
            return done
        train_round()
    raise SystemExit(f"The mean return did not reach {target}.")
