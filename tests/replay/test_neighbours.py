"""No use of an environment on the side makes a window that never happened, or loses one."""

import contextlib
import copy
import gc
import itertools
import linecache
import pathlib
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, suite_gym, wrappers
from tf_agents.environments.tf_wrappers import TFEnvironmentBaseWrapper
from tf_agents.trajectories import PolicyStep, from_transition

import specbridge as sb
from tests.support.agents import DQN, make_agent
from tests.support.envs import CountingEnv, counting_vector
from tests.support.replay import dqn_for

FIRST, MID, LAST = range(3)


def take(env, time_step=None, action=0):
    """One step, as a driver records it."""
    time_step = env.current_time_step() if time_step is None else time_step
    action = np.full(np.shape(time_step.step_type), action)
    return from_transition(time_step, PolicyStep(action), env.step(action))


def record(env, buffer, steps):
    for _ in range(steps):
        buffer.add_batch(take(env))


def served(buffer, length=2):
    """Each window's observations."""
    observations = np.asarray(buffer.sample(2000, length).observation)
    observations = observations.reshape(2000, length, -1)[..., -3:].astype(int)
    return {tuple(map(tuple, window)) for window in np.unique(observations, axis=0).tolist()}


def run(name, episode, first, last, stride=1):
    steps = [(name, episode, time) for time in range(first, last + 1, stride)]
    return set(itertools.pairwise(steps))


def buffer_for(env, **options):
    return sb.make_replay_buffer(make_agent(DQN, env), env, seed=0, **options)


class Shifted(wrappers.PyEnvironmentBaseWrapper):
    """A user's wrapper that changes every observation."""

    def _reset(self):
        return self._shifted(self._env.reset())

    def _step(self, action):
        return self._shifted(self._env.step(action))

    def _shifted(self, time_step):
        return time_step._replace(observation=time_step.observation + np.float32(0.25))


class Scaled(TFEnvironmentBaseWrapper):
    def _step(self, action):
        time_step = self._env.step(action)
        return time_step._replace(reward=time_step.reward * 100)


ADAPTERS = {
    "py": lambda: sb.to_py_env(CountingEnv()),
    "tf": lambda: sb.to_tf_env(CountingEnv()),
    "vector": lambda: sb.to_py_env(counting_vector(1)),
    "stock tf": lambda: TFPyEnvironment(sb.to_py_env(CountingEnv())),
    "time limit": lambda: wrappers.TimeLimit(sb.to_py_env(CountingEnv()), 99),
    "tf wrapper": lambda: Scaled(sb.to_tf_env(CountingEnv())),
    "stacked": lambda: sb.to_tf_env(Shifted(sb.to_py_env(CountingEnv()))),
}


@pytest.mark.parametrize("make", ADAPTERS.values(), ids=ADAPTERS)
class TestOnTheSide:
    def started(self, make):
        env = make()
        env.reset()
        buffer = buffer_for(env)
        record(env, buffer, 5)
        return env, buffer

    def test_unrecorded_steps(self, make):
        env, buffer = self.started(make)
        take(env), take(env)
        record(env, buffer, 3)
        assert served(buffer) == run(0, 0, 0, 4) | run(0, 0, 7, 9)

    @pytest.mark.parametrize("resets", [False, True])
    def test_stale_time_step(self, make, resets):
        env, buffer = self.started(make)
        stale = env.current_time_step()
        env.reset() if resets else take(env)
        buffer.add_batch(take(env, stale, action=1))
        record(env, buffer, 3)
        later = run(0, 1, 1, 3) if resets else run(0, 0, 7, 9)
        assert served(buffer) == run(0, 0, 0, 5) | later
        assert ((0, 0, 5),) not in served(buffer, 1)

    def test_restore_while_the_environment_moves_on(self, make, tmp_path):
        env, buffer = self.started(make)
        path = tf.train.Checkpoint(buffer=buffer).write(str(tmp_path / "state"))
        for moved, later in [(0, run(0, 0, 4, 7)), (1, run(0, 0, 9, 11))]:
            resumed = buffer_for(env)
            tf.train.Checkpoint(buffer=resumed).read(path)
            [take(env) for _ in range(moved)]
            record(env, resumed, 3)
            assert served(resumed) == run(0, 0, 0, 4) | later

    def test_steps_added_late(self, make):
        env, buffer = self.started(make)
        steps = [take(env) for _ in range(7)]
        for step in steps[:3] + steps[4:]:
            buffer.add_batch(step)
        assert served(buffer) == run(0, 0, 0, 7) | run(0, 0, 9, 11)


@pytest.mark.parametrize(
    ("wrap", "stride"),
    [
        (Shifted, 1),
        (lambda env: wrappers.ActionRepeat(env, 3), 3),
        (lambda env: wrappers.HistoryWrapper(env, 2), 1),
    ],
)
def test_wrappers_whose_steps_are_not_the_adapters(wrap, stride):
    env = wrap(sb.to_py_env(CountingEnv()))
    env.reset()
    buffer = buffer_for(env)
    record(env, buffer, 5)
    stale = env.current_time_step()
    take(env), take(env)
    buffer.add_batch(take(env, stale, action=1))
    record(env, buffer, 3)
    assert served(buffer) - run(0, 0, 4 * stride, 5 * stride, stride) == run(
        0, 0, 0, 4 * stride, stride
    ) | run(0, 0, 8 * stride, 10 * stride, stride)


def test_each_adapter_of_a_stock_batch():
    rows = [sb.to_py_env(CountingEnv(name)) for name in range(2)]
    env = BatchedPyEnvironment(rows, multithreading=False)
    env.reset()
    buffer = buffer_for(env)
    record(env, buffer, 3)
    take(rows[1])
    record(env, buffer, 3)
    assert served(buffer) == run(0, 0, 0, 5) | run(1, 0, 0, 3) | run(1, 0, 5, 6)


def test_two_environments_in_turn_give_real_windows():
    envs = [sb.to_py_env(CountingEnv(name)) for name in range(2)]
    buffer = buffer_for(envs[0])
    [env.reset() for env in envs]
    for env in envs * 4:
        record(env, buffer, 1)
    assert served(buffer) == run(0, 0, 0, 3) | run(1, 0, 0, 3)


def test_two_adapters_of_one_environment():
    source = CountingEnv()
    env, other = sb.to_py_env(source), sb.to_py_env(source)
    env.reset()
    buffer = buffer_for(env)
    record(env, buffer, 3)
    other.reset()
    record(env, buffer, 4)
    assert served(buffer) == run(0, 0, 0, 3) | run(0, 1, 1, 3)


def test_a_new_run_that_warms_up_and_then_restores(tmp_path):
    envs = [sb.to_py_env(CountingEnv(name)) for name in range(2)]
    buffers = [buffer_for(env) for env in envs]
    for env, buffer in zip(envs, buffers, strict=True):
        env.reset(), record(env, buffer, 4)
    path = tf.train.Checkpoint(buffer=buffers[0]).write(str(tmp_path / "state"))
    tf.train.Checkpoint(buffer=buffers[1]).read(path)
    record(envs[1], buffers[1], 3)
    assert served(buffers[1]) == run(0, 0, 0, 3) | run(1, 0, 4, 6)


@pytest.mark.parametrize("route", ["late", "copied", "twin", "stock"])
def test_observations_that_repeat_lose_no_window(route):
    gc.collect()  # The next test has other adapters around.
    own = sb.to_py_env("FrozenLake-v1", seed=0)
    env = {
        "twin": sb.to_py_env("FrozenLake-v1", seed=1),
        "stock": suite_gym.load("FrozenLake-v1"),
    }.get(route, own)
    own.reset(), env.reset()
    buffer, random = buffer_for(own), np.random.default_rng(0)
    steps = [take(env, action=action) for action in random.integers(4, size=300)]
    if route == "copied":
        first = buffer_for(own)
        [first.add_batch(step) for step in steps]
        steps = [
            tf.nest.map_structure(lambda x, t=t: x[:, t], first.gather_all()) for t in range(300)
        ]
    [buffer.add_batch(step) for step in steps]
    live = sum(np.all(step.step_type != LAST) for step in steps[:-1])
    assert 1 / buffer.get_next(1, 2)[1].probabilities[0].numpy() == pytest.approx(live)


def test_adapter_at_rest_is_not_taken_for_the_source_of_stock_steps():
    bystander, env = sb.to_py_env("FrozenLake-v1", seed=0), suite_gym.load("FrozenLake-v1")
    env.seed(1)
    bystander.reset(), env.reset()
    actions = np.random.default_rng(0).integers(4, size=300)
    [take(bystander, action=action) for action in actions]
    buffer, steps = buffer_for(env), [take(env, action=action) for action in actions]
    [buffer.add_batch(step) for step in steps]
    live = sum(np.all(step.step_type != LAST) for step in steps[:-1])
    # The first steps may be the bystander's too; where the two part, that window is in doubt.
    assert live - 1 <= round(1 / buffer.get_next(1, 2)[1].probabilities[0].numpy()) <= live


def test_breaks_that_leave_nothing_are_named():
    env = sb.to_py_env(CountingEnv())
    env.reset()
    buffer = buffer_for(env)
    for _ in range(5):
        record(env, buffer, 1), take(env)
    with pytest.raises(sb.NotEnoughDataError, match="4 are not the step.*without recording"):
        buffer.sample(1)


def test_single_pass_keeps_the_window_rule():
    env = sb.to_py_env(CountingEnv())
    buffer = buffer_for(env)
    for _ in range(2):
        env.reset(), record(env, buffer, 3)
    windows = [
        e.observation.numpy()[:, 1:].tolist()
        for e, _ in buffer.as_dataset(None, 2, single_deterministic_pass=True)
    ]
    assert windows == [[[0, 0], [0, 1]], [[1, 0], [1, 1]]]


class Interrupt:
    """Raises KeyboardInterrupt at the n-th line that specbridge runs, as Ctrl-C may."""

    def __init__(self, lines):
        self.lines = lines

    def __enter__(self):
        sys.settrace(self.trace)

    def __exit__(self, kind, *_):
        sys.settrace(None)
        return kind is KeyboardInterrupt

    def trace(self, frame, event, _):
        if "specbridge" not in frame.f_globals.get("__name__", ""):
            return None
        # A signal is never handled between the end of a block and the release of its lock.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        self.lines -= event == "line" and not line.lstrip().startswith("with ")
        if self.lines == 0:
            raise KeyboardInterrupt
        return self.trace


class World:
    """An adapter and its buffer, beside a naive record of what was stored."""

    def __init__(self, seed, folder):
        self.random, self.folder = np.random.default_rng(seed), folder
        self.rows, self.graph, self.kind = [0, 3][seed % 2], seed // 2 % 2, seed // 4 % 3
        self.length = 2 + seed // 12 % 2

        def make(name):
            return gym.wrappers.FrameStackObservation(
                CountingEnv(name, 4 + name, truncates=(seed + name) % 3 == 0), 2
            )

        makers = [lambda name=name: make(name) for name in range(self.rows)]
        self.adopt(sb.to_tf_env(gym.vector.SyncVectorEnv(makers) if self.rows else make(0)))
        self.env.reset()
        self.buffer, self.saved = self.new_buffer(), None
        self.stored = []  # Each row, and whether its actions were taken from its observations.

    def adopt(self, env):
        self.env, self.step = env, tf.function(env.step) if self.graph else env.step
        source = env.wrapped_env()
        self.sources = [row.unwrapped for row in (source.envs if self.rows else [source])]

    def new_buffer(self):
        factory = sb.make_prioritized_buffer if self.kind == 1 else sb.make_replay_buffer
        agent = dqn_for(self.env, self.length)
        buffer = factory(
            agent,
            self.env,
            capacity=12 * (self.rows or 1),
            frame_stack=2 if self.kind == 2 else None,
            seed=0,
        )
        self.add = tf.function(buffer.add_batch) if self.graph else buffer.add_batch
        return buffer

    def take(self, time_step=None):
        time_step = time_step or self.env.current_time_step()
        truth = np.array([source.observe() for source in self.sources])
        action = tf.constant(self.random.integers(2, size=self.rows or 1))
        step = from_transition(time_step, PolicyStep(action), self.step(action))
        return step, np.array_equal(step.observation[:, -1], truth)

    def record(self, time_step=None):
        step, is_true = self.take(time_step)
        self.add(step)
        self.stored.append((step, is_true))

    def unrecorded(self):
        self.take()

    def reset(self):
        self.env.reset()

    def stale(self):
        time_step = self.env.current_time_step()
        self.take(), self.reset()
        self.record(time_step)

    def fail(self):
        source = self.sources[self.random.integers(len(self.sources))]
        source.raises = RuntimeError("the simulator failed")
        with contextlib.suppress(RuntimeError, tf.errors.OpError):
            self.take()
        source.raises = None

    def refuse(self):
        step, is_true = self.take()
        with pytest.raises((sb.SpecMismatchError, tf.errors.OpError)):
            self.add(step._replace(reward=step.reward * np.nan))
        if self.random.random() < 0.5:
            self.add(step)
            self.stored.append((step, is_true))

    def interrupt(self):
        step, is_true = self.take()
        links = self.buffer._store.links
        written = links.written
        with Interrupt(self.random.integers(1, 260)):
            self.buffer.add_batch(step)
            with contextlib.suppress(sb.NotEnoughDataError):
                self.buffer.sample(1)
        if links.written > written:
            self.stored.append((step, is_true))
        del self.stored[: len(self.stored) - len(links) // (self.rows or 1)]

    def save(self):
        self.saved = (
            tf.train.Checkpoint(buffer=self.buffer).write(f"{self.folder}/state"),
            self.stored[:],
        )

    def restore(self):
        if self.saved:
            self.buffer = self.new_buffer() if self.random.random() < 0.5 else self.buffer
            tf.train.Checkpoint(buffer=self.buffer).read(self.saved[0])
            self.stored = self.saved[1][:]

    def copy(self):
        self.adopt(copy.deepcopy(self.env))

    def clear(self):
        self.buffer.clear()
        self.stored = []

    def expected(self):
        """The windows that happened, and those that may be served since they terminate."""
        sound, harmless = set(), set()
        for env, source in enumerate(self.sources):
            steps = [
                (
                    tuple(s.observation[env, -1].numpy()),
                    int(s.step_type[env]),
                    int(s.next_step_type[env]),
                    float(s.discount[env]),
                    is_true,
                )
                for s, is_true in self.stored[-12:]
            ]
            for start in range(len(steps) - self.length + 1):
                window = steps[start : start + self.length]
                for (seen, _, next_type, discount, is_true), later in itertools.pairwise(window):
                    if not is_true or next_type == FIRST:
                        break
                    if next_type == LAST and discount == 0:
                        harmless.add(tuple(step[0] for step in window))
                    if source.led_to[seen][1] != later[0]:
                        break
                else:
                    sound.add(tuple(step[0] for step in window))
        return sound, harmless


@pytest.mark.parametrize("seed", range(24))
def test_every_window_served_happened_and_every_sound_one_is_served(seed, tmp_path):
    world, checked, history = World(seed, tmp_path), 0, []
    events = [
        "unrecorded",
        "reset",
        "stale",
        "fail",
        "refuse",
        "interrupt",
        "save",
        "restore",
        "copy",
        "clear",
    ]
    for _ in range(90):
        event = "record" if world.random.random() < 0.65 else world.random.choice(events)
        history.append(str(event))
        getattr(world, event)()
        if world.random.random() < 0.3:
            sound, harmless = world.expected()
            try:
                found = served(world.buffer, world.length)
            except sb.NotEnoughDataError:
                found = set()
            assert sound <= found <= sound | harmless, history
            checked += len(sound)
    assert checked > 10


@pytest.mark.parametrize("attempt", range(2))
def test_script_that_ends_on_a_prefetching_iterator_exits(attempt):
    script = """
import specbridge
from tests.replay.test_buffer import filled
batches = iter(filled().as_dataset(64).prefetch(3))
next(batches)
"""
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=pathlib.Path(__file__).parents[2],
        check=True,
        timeout=90,
    )


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("use", ["step", "reset"])
@pytest.mark.parametrize("rows", [0, 2])
def test_environment_that_is_used_directly_past_its_adapter(rows, use, copied):
    env = sb.to_py_env(counting_vector(rows) if rows else gym.wrappers.TimeLimit(CountingEnv(), 99))
    env.reset()
    env = copy.deepcopy(env) if copied else env
    buffer, plain = buffer_for(env), env.wrapped_env()
    record(env, buffer, 3)
    plain.reset() if use == "reset" else plain.step([0] * rows or 0)
    record(env, buffer, 4)
    later = (1, 1, 3) if use == "reset" else (0, 5, 7)
    expected = (run(name, 0, 0, 3) | run(name, *later) for name in range(rows or 1))
    assert served(buffer) == set().union(*expected)


@pytest.mark.parametrize("make", [gym.make, lambda name: gym.make_vec(name, 2)])
def test_evaluation_in_a_plain_loop_on_the_environment_of_training(make):
    env = sb.to_py_env(plain := make("CartPole-v1"), seed=0)
    buffer, _ = buffer_for(env), env.reset()
    for _ in range(5):
        record(env, buffer, 3)
        plain.reset(), plain.step(plain.action_space.sample())
    position, speed = np.moveaxis(buffer.sample(500).observation[..., :2], -1, 0)
    np.testing.assert_allclose(position[:, 1], position[:, 0] + 0.02 * speed[:, 0], atol=1e-6)


def test_row_that_is_reset_directly():
    vector = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(CountingEnv(), 99)])
    env = sb.to_py_env(vector)
    buffer, _ = buffer_for(env), env.reset()
    record(env, buffer, 3), vector.envs[0].reset(), record(env, buffer, 4)
    assert served(buffer) == run(0, 0, 0, 3) | run(0, 1, 1, 3)


def test_check_env_on_the_environment_of_training():
    env = sb.to_py_env(plain := CountingEnv())
    buffer, _ = buffer_for(env), env.reset()
    record(env, buffer, 3), sb.check_env(plain, steps=9), record(env, buffer, 4)
    assert served(buffer) == run(0, 0, 0, 3) | run(0, 1, 10, 12)


def test_driver_with_a_time_step_from_before_an_evaluation():
    env = sb.to_tf_env(counting_vector(2))
    agent = make_agent(DQN, env)
    buffer = sb.make_replay_buffer(agent, env)
    collect = tf.function(
        DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=6).run
    )
    time_step, _ = collect(env.reset())
    env.reset()
    collect(time_step)
    assert served(buffer) == set().union(*(run(i, 0, 0, 3) | run(i, 1, 1, 2) for i in range(2)))
