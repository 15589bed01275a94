"""Memory over a million steps, and a 3 GB checkpoint. Run `python -m benchmarks.memory`."""

import subprocess
import sys
import tempfile
import threading
import time

import psutil
import tensorflow as tf
from tf_agents.replay_buffers import TFUniformReplayBuffer

import specbridge as sb
from benchmarks import workloads

cart_pole, _, pixels = workloads.tuned()


def resident_megabytes():
    return psutil.Process().memory_info().rss / 1e6


def a_million_steps():
    env = sb.to_tf_env(cart_pole.source(1))
    agent = workloads.dqn(env)
    buffer = sb.make_prioritized_buffer(agent, env, capacity=10_000)
    driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=100)

    @tf.function
    def run():
        for _ in tf.range(1000):
            driver.run()
            _, info = buffer.get_next(64, 2)
            buffer.update_priorities(info.ids, tf.random.uniform([64]))

    for tenth in range(1, 11):
        run()
        print(f"{tenth * 100_000:>9,} steps: {resident_megabytes():.1f} MB resident", flush=True)


def measured(work, call):
    """Prints how long `call` takes, and the most resident memory while it runs."""
    peaks, is_done, start = [resident_megabytes()], threading.Event(), time.perf_counter()

    def watch():
        while not is_done.wait(0.005):
            peaks.append(resident_megabytes())

    (watcher := threading.Thread(target=watch)).start()
    call()
    seconds = time.perf_counter() - start
    is_done.set(), watcher.join()
    print(
        f"{work}: {seconds:.1f} s; {peaks[0]:,.0f} MB before, {max(peaks):,.0f} at most, "
        f"{resident_megabytes():,.0f} after"
    )


def large_checkpoint(side, work, path, capacity=106_400):
    """3 GB of pixels. Each side saves in one process, and restores in another."""
    env, frames = workloads.recorded_frames(pixels.source(1))
    agent, frame = workloads.dqn(env), workloads.endless(frames)
    if side == "ours":
        buffer = sb.make_replay_buffer(agent, env, capacity=capacity)
        for _ in range(capacity + 1000 if work == "save" else 0):
            buffer.add_batch(frame())
    else:
        buffer = TFUniformReplayBuffer(agent.collect_data_spec, 1, capacity)
    checkpoint = tf.train.Checkpoint(buffer=buffer)
    measured(
        f"{side}, {work}",
        lambda: checkpoint.write(path) if work == "save" else checkpoint.read(path),
    )


if __name__ == "__main__" and sys.argv[1:]:
    large_checkpoint(*sys.argv[1:])
elif __name__ == "__main__":
    for side in ("stock", "ours") * 3:
        with tempfile.TemporaryDirectory() as folder:
            for work in ("save", "restore"):
                subprocess.run(
                    [sys.executable, "-m", "benchmarks.memory", side, work, f"{folder}/state"],
                    check=True,
                )
    a_million_steps()
