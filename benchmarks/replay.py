"""Adding, sampling, priorities, checkpoints and Reverb."""

import importlib.util

import cpprb
import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.replay_buffers import (
    ReverbAddTrajectoryObserver,
    ReverbReplayBuffer,
    TFUniformReplayBuffer,
)

import specbridge as sb
from benchmarks.timing import Race
from benchmarks.workloads import dqn, endless, recorded_frames

STOCK = "TFUniformReplayBuffer"


def traced_add(buffer):
    @tf.function
    def add(items):
        buffer.add_batch(items)

    return add


class Setting:
    """Full buffers over the same frames. cpprb gets them already flat, and samples single frames
    where we sample windows of two, both of which favour it."""

    def __init__(self, load, rows=1, capacity=10_000, prioritized=False):
        self.env, self.frames = recorded_frames(load.source(rows))
        self.agent, self.capacity, self.rows = dqn(self.env), capacity, rows
        self.name = f"{f'{rows} x ' * (rows > 1)}{load.name}, {capacity:,}"
        factory = sb.make_prioritized_buffer if prioritized else sb.make_replay_buffer
        self.ours = factory(self.agent, self.env, capacity=capacity)
        self.frame = endless(self.frames)
        for _ in range(capacity // rows):
            self.ours.add_batch(self.frame())

        flat = [{f"f{i}": x for i, x in enumerate(tf.nest.flatten(frame))} for frame in self.frames]
        fields = {key: {"shape": x.shape[1:] or 1, "dtype": x.dtype} for key, x in flat[0].items()}
        self.cpprb = (cpprb.PrioritizedReplayBuffer if prioritized else cpprb.ReplayBuffer)(
            capacity, fields
        )
        self.flat_frame = endless(flat)
        block = {key: np.concatenate([frame[key] for frame in flat]) for key in fields}
        while self.cpprb.get_stored_size() < capacity:
            self.cpprb.add(**block)

    def add_ours(self):
        self.ours.add_batch(self.frame())

    def add_cpprb(self):
        self.cpprb.add(**self.flat_frame())

    def stock(self):
        buffer = TFUniformReplayBuffer(
            self.agent.collect_data_spec, self.rows, self.capacity // self.rows
        )
        add = traced_add(buffer)
        for _ in range(self.capacity // self.rows):
            add(self.frame())
        return buffer


def _from_python(setting):
    yield Race(f"Add, NumPy, {setting.name}", "cpprb", setting.add_cpprb, setting.add_ours)
    yield Race(
        f"Add and sample 64, NumPy, {setting.name}",
        "cpprb",
        lambda: (setting.add_cpprb(), setting.cpprb.sample(64)),
        lambda: (setting.add_ours(), setting.ours.sample(64)),
    )


def _in_loop(body, count):
    body = tf.autograph.experimental.do_not_convert(body)

    @tf.function
    def run():
        # Carrying the result keeps TensorFlow from pruning the reads.
        result = body()
        for _ in tf.range(count - 1):
            result = body()
        return result

    return run


def _through_tensorflow(setting):
    ours, stock, name = setting.ours, setting.stock(), setting.name
    tensors = endless([tf.nest.map_structure(tf.constant, frame) for frame in setting.frames])
    add = traced_add(stock)
    yield Race(
        f"Add, eager, {name}", STOCK, lambda: add(tensors()), lambda: ours.add_batch(tensors())
    )
    batches = [iter(buffer.as_dataset(64, 2)) for buffer in (stock, ours)]
    yield Race(f"`next` on `as_dataset(64, 2)`, {name}", STOCK, *(b.__next__ for b in batches))
    bodies = lambda: stock.get_next(64, 2)[0], lambda: ours.sample(64)
    yield Race(f"Sample 64, graph, {name}", STOCK, *(_in_loop(body, 50) for body in bodies), 50)


def uniform(workloads):
    for load in workloads:
        setting = Setting(load)
        yield from _from_python(setting)
        yield from _through_tensorflow(setting)
    for rows, capacity in ((1, 1_000_000), (64, 1_000_000)):
        yield from _from_python(Setting(workloads[0], rows, capacity))


def _prioritized_races(setting):
    ours, peer, name = setting.ours, setting.cpprb, setting.name
    random = np.random.default_rng(0)
    priorities = endless(list(random.random((50, 256))))
    our_ids = endless([ours.get_next(256, 2)[1].ids.numpy() for _ in range(200)])
    peer_ids = endless([peer.sample(256)["indexes"] for _ in range(200)])
    yield Race(
        f"Update 256 priorities, NumPy, {name}",
        "cpprb",
        lambda: peer.update_priorities(peer_ids(), priorities()),
        lambda: ours.update_priorities(our_ids(), priorities()),
    )
    yield Race(
        f"Prioritized sample 256, NumPy, {name}",
        "cpprb",
        lambda: peer.sample(256),
        lambda: ours.sample(256),
    )
    batches = iter(ours.as_dataset(256))

    def our_round():
        setting.add_ours()
        _, info = next(batches)
        ours.importance_weights(info, 0.4)
        ours.update_priorities(info.ids, priorities())

    def peer_round():
        setting.add_cpprb()
        batch = peer.sample(256)
        peer.update_priorities(batch.pop("indexes"), priorities())
        return [tf.constant(array) for array in batch.values()]

    yield Race(
        f"Add, sample, weigh and update, eager, {name}",
        "cpprb + tf.constant",
        peer_round,
        our_round,
    )


def prioritized(workloads):
    for capacity in (1_000_000,):
        yield from _prioritized_races(Setting(workloads[0], 1, capacity, prioritized=True))


def logs(workloads, count=1_000_000):
    env = sb.to_py_env(workloads[0].source(1))
    agent, random, (width,) = dqn(env), np.random.default_rng(0), env.observation_spec().shape
    states = random.random((count + 1, width), np.float32)
    rows = {
        "obs": states[:-1],
        "act": random.integers(2, size=count),
        "rew": random.random(count, np.float32),
    }
    rows |= {"next_obs": states[1:].copy(), "done": random.random(count) < 0.005}
    fields = {key: {"shape": x.shape[1:] or 1, "dtype": x.dtype} for key, x in rows.items()}

    def ours():
        sb.make_replay_buffer(agent, env, capacity=count * 1.1 // 1).add_transitions(*rows.values())

    work = "Load 1,000,000 transitions into a new buffer"
    yield Race(work, "cpprb", lambda: cpprb.ReplayBuffer(count, fields).add(**rows), ours)
    add = traced_add(TFUniformReplayBuffer(agent.collect_data_spec, 1))
    step = endless(recorded_frames(workloads[0].source(1))[1])
    yield Race(
        "The same",
        "stock `add_batch` of only 1,000",
        lambda: [add(step()) for _ in range(1000)],
        ours,
    )


def hindsight(_):
    goal = gymnasium.spaces.Box(0, 1, (3,))
    space = gymnasium.spaces.Dict(
        observation=gymnasium.spaces.Box(0, 1, (10,)), achieved_goal=goal, desired_goal=goal
    )
    encoding = sb.make_encoding(space, gymnasium.spaces.Discrete(2), for_agent=DqnAgent)
    random = np.random.default_rng(0)

    def reward(achieved, desired, *_):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.05)

    ours = sb.make_hindsight_buffer(dqn(encoding), encoding, compute_reward=reward)
    plain = sb.make_replay_buffer(dqn(encoding), encoding)
    episodes = [
        {"observations": {key: random.random((51, *own.shape)) for key, own in space.items()}}
        | dict.fromkeys(["actions", "rewards", "terminations", "truncations"], np.zeros(50))
        for _ in range(1000)
    ]
    ours.add_episodes(episodes), plain.add_episodes(episodes)
    yield Race(
        "Sample 256 with hindsight",
        "ours without",
        lambda: plain.sample(256),
        lambda: ours.sample(256),
    )


def _reverb_races(load, rows):
    import reverb

    env, frames = recorded_frames(load.source(rows))
    agent, name = dqn(env), f"{rows} x {load.name}"
    server = reverb.Server([sb.make_reverb_table(agent, name=table) for table in ("stock", "ours")])
    address = f"localhost:{server.port}"
    ours = sb.make_reverb_buffer(agent, env, address, table="ours")
    stock = ReverbReplayBuffer(agent.collect_data_spec, "stock", 2, server_address=address)
    observers = [ReverbAddTrajectoryObserver(stock.py_client, "stock", 2) for _ in range(rows)]
    split = endless(
        [[tf.nest.map_structure(lambda x, i=i: x[i], f) for i in range(rows)] for f in frames]
    )
    own = endless(frames)
    yield Race(
        f"Reverb add, {name}",
        "ReverbAddTrajectoryObserver",
        lambda: [observe(step) for observe, step in zip(observers, split(), strict=True)],
        lambda: ours.add_batch(own()),
    )
    [observer.close() for observer in observers]
    batches = [iter(buffer.as_dataset(64, 2)) for buffer in (stock, ours)]
    yield Race(
        f"Reverb `next` on 64 windows, {name}", "ReverbReplayBuffer", *(b.__next__ for b in batches)
    )
    del batches
    server.stop()


def remote(workloads):
    for rows in (1, 16) if importlib.util.find_spec("reverb") else ():
        yield from _reverb_races(workloads[0], rows)
