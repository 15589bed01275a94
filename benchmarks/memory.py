"""Memory over a million steps, and a 3 GB checkpoint. Run `python -m benchmarks.memory`."""

import resource
import tempfile
import time

import numpy as np
import psutil
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver

import specbridge as sb
from benchmarks import workloads

cart_pole, _, pixels = workloads.tuned()


def resident_megabytes():
    return psutil.Process().memory_info().rss / 1e6


def a_million_steps():
    env = sb.to_tf_env(cart_pole.source(1))
    agent = workloads.dqn(env)
    buffer = sb.make_prioritized_buffer(agent, env, capacity=10_000)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=100)

    @tf.function
    def run():
        for _ in tf.range(1000):
            driver.run()
            _, info = buffer.get_next(64, 2)
            buffer.update_priorities(info.ids, tf.random.uniform([64]))

    for tenth in range(1, 11):
        run()
        print(f"{tenth * 100_000:>9,} steps: {resident_megabytes():.1f} MB resident", flush=True)


def large_checkpoint(capacity=106_400):
    env, frames = workloads.recorded_frames(pixels.source(1))
    agent, frame = workloads.dqn(env), workloads.endless(frames)
    saved, restored = (
        sb.make_replay_buffer(agent, env, capacity=capacity, seed=0) for _ in range(2)
    )
    for step in range(capacity + 1000):
        items = frame()
        saved.add_batch(items._replace(observation=items.observation + np.uint8(step % 251)))
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        path = tf.train.Checkpoint(buffer=saved).write(f"{folder}/state")
        middle, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        tf.train.Checkpoint(buffer=restored).read(path).assert_consumed()
        end = time.perf_counter()
    np.testing.assert_equal(tuple(restored.sample(2000)), tuple(saved.sample(2000)))
    size = capacity * frames[0].observation.nbytes / 1e9
    print(f"{size:.2f} GB: saved in {middle - start:.1f} s with a peak of {peak:.1f} GB resident")
    print(f"restored in {end - middle:.1f} s, and samples the same")


if __name__ == "__main__":
    a_million_steps()
    large_checkpoint()
