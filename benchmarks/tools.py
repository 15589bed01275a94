"""Prediction, conversion, the diff and start-up."""

import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.environments.gym_wrapper import spec_from_gym_space
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.specs.array_spec import check_arrays_nest
from tf_agents.trajectories import time_step as ts

import specbridge as sb
from benchmarks.timing import Race
from benchmarks.workloads import dqn


def prediction(workloads):
    env = sb.to_py_env(workloads[0].source(1))
    policy, (width,) = dqn(env).policy, env.observation_spec().shape
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, width)))
    action, eager = tf.function(policy.action), PyTFEagerPolicy(policy, use_tf_function=True)

    def by_hand():
        return action(
            ts.restart(tf.constant(frame.to_numpy(np.float32)), len(frame))
        ).action.numpy()

    def loop():
        return [eager.action(ts.restart(row)).action for row in frame.to_numpy(np.float32)[:1000]]

    def ours():
        return sb.predict(policy, frame)

    row = frame.to_numpy(np.float32)[0]
    step = ts.restart(row)
    yield Race("Predict 100,000 DataFrame rows", "one hand-batched call", by_hand, ours)
    yield Race("The same", "a loop over only 1,000 of the rows", loop, ours)
    yield Race(
        "Predict one row",
        "PyTFEagerPolicy",
        lambda: eager.action(step),
        lambda: sb.predict(policy, row),
    )


def _conversion_races(load):
    space, old_space = load.source(1).observation_space, load.stock_env().gym.observation_space
    value, spec, codec = space.sample(), sb.to_array_spec(space), sb.codec(space)
    encoded = codec.encode(value)
    yield Race(
        f"Space to spec, {load.name}",
        "spec_from_gym_space",
        lambda: spec_from_gym_space(old_space),
        lambda: sb.to_array_spec(space),
    )
    yield Race(
        f"Encode, {load.name}",
        "gymnasium flatten",
        lambda: gymnasium.spaces.flatten(space, value),
        lambda: codec.encode(value),
    )
    yield Race(
        f"Diff of a match, {load.name}",
        "check_arrays_nest",
        lambda: check_arrays_nest(encoded, spec),
        lambda: sb.diff(spec, encoded),
    )


def conversion(workloads):
    for load in workloads[:2]:
        yield from _conversion_races(load)


def _misspelt(leaves):
    spec = {f"sensor_{i}": gymnasium.spaces.Discrete(2) for i in range(leaves)}
    value = {f"{'snesor' if i % 2 else 'sensor'}_{i}": 1 for i in range(leaves)}
    return lambda: str(sb.diff(spec, value))


def scaling(_):
    yield Race(
        "Diff of 1,000 leaves, half misspelt",
        "ours at 10,000 leaves",
        _misspelt(10_000),
        _misspelt(1000),
    )


def start_up(_):
    def python(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    peer = python("-c", "import specbridge, tf_agents")
    first_diff = "import specbridge, gymnasium; specbridge.diff(gymnasium.spaces.Discrete(2), 3)"
    yield Race("Import and a first diff", "import tf_agents", peer, python("-c", first_diff))
    yield Race(
        "`specbridge check CartPole-v1`",
        "import tf_agents",
        peer,
        python("-m", "specbridge", "check", "CartPole-v1"),
    )
