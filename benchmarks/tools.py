"""Prediction, conversion, the diff and start-up."""

import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import tensorflow as tf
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

    def ours():
        return sb.predict(policy, frame)

    row = frame.to_numpy(np.float32)[0]
    step = ts.restart(row)
    yield Race("Predict 100,000 DataFrame rows", "one hand-batched call", by_hand, ours)
    act = sb.to_gym_policy(policy)
    yield Race(
        "One action, `to_gym_policy`",
        "PyTFEagerPolicy",
        lambda: eager.action(step),
        lambda: act(row),
    )
    yield Race(
        "Predict one row",
        "PyTFEagerPolicy",
        lambda: eager.action(step),
        lambda: sb.predict(policy, row),
    )


def _conversion_races(load):
    space = load.source(1).observation_space
    value, spec, codec = space.sample(), sb.to_array_spec(space), sb.codec(space)
    encoded = codec.encode(value)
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
