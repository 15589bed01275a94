"""Draws docs/learning-curve.png from five runs: `python -m benchmarks.learning_curve`."""

import matplotlib.pyplot as plt

from examples import quickstart

figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
for seed in range(5):
    returns = quickstart.main(seed)
    steps = [quickstart.STEPS_PER_ROUND * (i + 1) for i in range(len(returns))]
    axes.plot(steps, returns, label=f"seed {seed}")
axes.axhline(quickstart.TARGET, color="grey", linestyle=":")
axes.set(xlabel="steps", ylabel="mean return of 10 episodes", title="DQN on CartPole-v1, until 195")
axes.legend(frameon=False, ncols=2)
figure.savefig("docs/learning-curve.png", dpi=100)
