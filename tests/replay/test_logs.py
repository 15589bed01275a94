import io
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from gymnasium.wrappers import FrameStackObservation
from tf_agents.trajectories import Transition

import specbridge as sb
from tests.replay.test_neighbours import record, run, served, take
from tests.support.agents import DQN, PPO, make_agent
from tests.support.envs import CountingEnv, SamplingEnv, counting_vector
from tests.support.replay import dqn_for
from tests.support.spaces import assert_same_value

FIELDS = "observations", "actions", "rewards", "terminations", "truncations"
LAST = 2


def play(env, most_steps=99):
    observations, steps = [env.reset()[0]], []
    while len(steps) < most_steps and not (steps and any(steps[-1][2:])):
        action = env.action_space.sample()
        observation, *rest, _ = env.step(action)
        observations.append(observation), steps.append((action, *rest))
    return dict(zip(FIELDS, [observations, *map(list, zip(*steps, strict=True))], strict=True))


def as_transitions(episodes, order=None):
    rows = [
        row
        for e in episodes
        for row in zip(
            e["observations"],
            e["actions"],
            e["rewards"],
            e["observations"][1:],
            e["terminations"],
            e["truncations"],
            strict=False,
        )
    ]
    return [
        list(column)
        for column in zip(
            *(rows if order is None else [rows[i] for i in order(len(rows))]), strict=True
        )
    ]


def shuffled(count):
    return np.random.default_rng(0).permutation(count)


def counting(length=2, rows=0, factory=sb.make_replay_buffer, **options):
    env = sb.to_py_env(counting_vector(rows) if rows else CountingEnv())
    return env, factory(dqn_for(env, length), env, seed=0, **options)


@pytest.mark.parametrize("add", ["episodes", "iterator", "transitions"])
@pytest.mark.parametrize("truncates", [False, True])
def test_a_log_is_stored_as_live_collection_is(add, truncates):
    space = s.Dict(n=s.Discrete(50, start=3), x=s.Box(0, 1, (2,), np.float64), word=s.Text(2))
    source = SamplingEnv(space, s.MultiDiscrete([2, 3], start=[-1, 5]), 4, truncates)
    env = sb.to_tf_env(source, for_agent=DQN)
    agent = make_agent(DQN, env, epsilon_greedy=1.0)
    live, logged = sb.make_replay_buffer(agent, env), sb.make_replay_buffer(agent, env.encoding)
    sb.make_driver(env, agent.collect_policy, [live.add_batch], num_episodes=3).run()
    ends = [[False] * 3 + [flag] for flag in (not truncates, truncates)]
    episodes = [
        dict(
            zip(
                FIELDS,
                [
                    source.given[5 * i : 5 * i + 5],
                    source.received[4 * i : 4 * i + 4],
                    [1] * 4,
                    *ends,
                ],
                strict=True,
            )
        )
        for i in range(3)
    ]
    if add == "transitions":
        logged.add_transitions(*as_transitions(episodes))
    else:
        logged.add_episodes(episodes if add == "episodes" else iter(episodes))
    actual, expected = (b.gather_all() for b in (logged, live))
    actual, expected = (
        e._replace(action=tf.where(e.step_type == LAST, e.action * 0, e.action))
        for e in (actual, expected)
    )
    assert_same_value(actual, expected)
    assert np.isfinite(agent.train(logged.sample(8)).loss)


def test_minari_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    plain = gym.make("Blackjack-v1")
    plain.reset(seed=0)
    episodes = [play(plain) for _ in range(20)]
    buffers = [
        minari.data_collector.EpisodeBuffer(
            **e | {"observations": tuple(map(np.array, zip(*e["observations"], strict=True)))}
        )
        for e in episodes
    ]
    minari.create_dataset_from_buffers("cards/random-v0", buffers, env=plain)
    env = sb.to_py_env(plain, for_agent=DQN)
    ours, naive = (sb.make_replay_buffer(make_agent(DQN, env), env) for _ in range(2))
    ours.add_episodes(minari.load_dataset("cards/random-v0")), naive.add_episodes(episodes)
    assert_same_value(ours.gather_all(), naive.gather_all())
    assert ours.num_frames() == sum(len(e["observations"]) for e in episodes)


@pytest.mark.parametrize("factory", [sb.make_replay_buffer, sb.make_prioritized_buffer])
def test_shuffled_rows_keep_each_next_observation(factory):
    source = CountingEnv(7, 5)
    _, buffer = counting(factory=factory)
    buffer.add_transitions(*as_transitions([play(source), play(source, 3)], shuffled)[:5])
    assert served(buffer) == run(7, 0, 0, 5) | run(7, 1, 0, 3)
    windows = buffer.sample(500)
    assert np.array_equal(windows.discount[:, 0] == 0, windows.observation[:, 1, 2] == 5)


def test_rows_in_order_cost_one_step_each_across_stretches():
    count = 200_000
    observations = np.float32(
        np.stack([np.zeros(count + 1), np.zeros(count + 1), np.arange(count + 1)], 1)
    )
    _, buffer = counting(4, capacity=count + 1)
    buffer.add_transitions(
        observations[:-1], np.zeros(count), np.ones(count), observations[1:], np.zeros(count)
    )
    assert buffer.num_frames() == count + 1
    assert 1 / buffer.get_next(1, 4)[1].probabilities[0].numpy() == pytest.approx(count - 2)
    assert (np.diff(buffer.sample(999).observation[..., 2]) == 1).all()


def test_agents_that_a_log_cannot_serve_are_told_why():
    log = [play(CountingEnv(length=30))]
    _, buffer = counting(4)
    with pytest.raises(ValueError, match="4 steps in a row.*Sort the rows"):
        buffer.add_transitions(*as_transitions(log, shuffled))
    assert buffer.num_frames() == 0
    env = sb.to_py_env(CountingEnv())
    with pytest.raises(ValueError, match="policy_info"):
        sb.make_replay_buffer(make_agent(PPO, env), env).add_episodes(log)
    with pytest.raises(sb.SpecMismatchError, match="add_transitions"):
        buffer.add_batch(Transition(env.reset(), 0, env.step(0)))


def test_agent_alone_serves_unless_its_values_are_encoded():
    log = [play(CountingEnv(length=3))]
    buffer = sb.make_replay_buffer(dqn_for(sb.to_py_env(CountingEnv()), 2))
    buffer.add_episodes(log)
    assert served(buffer) == run(0, 0, 0, 3)
    shifted = sb.make_encoding(CountingEnv.observation_space, s.Discrete(3, start=-1))
    with pytest.raises(TypeError, match=r"Pass as env the adapter"):
        sb.make_replay_buffer(make_agent(DQN, shifted)).add_episodes(log)


@pytest.mark.parametrize("factory", [sb.make_replay_buffer, sb.make_prioritized_buffer])
def test_logs_mix_with_live_rows_and_break_none_of_their_windows(factory):
    env, buffer = counting(3, 2, factory, capacity=30)
    env.reset()
    source = CountingEnv(9, 2, truncates=True)
    for _ in range(4):
        record(env, buffer, 3), buffer.add_episodes([play(source)]), served(buffer, 3)
    # The ring has dropped the first three rows.
    live = {tuple((row, 0, t + i) for i in range(3)) for row in range(2) for t in range(3, 10)}
    assert served(buffer, 3) == live | {
        tuple((9, episode, t) for t in range(3)) for episode in range(4)
    }
    assert len(list(buffer.episodes())) == 4
    with pytest.raises(ValueError, match="logged steps"):
        buffer.gather_all()


@pytest.mark.parametrize("order", [None, shuffled])
def test_stacked_logs_are_rebuilt_exactly(order):
    source = FrameStackObservation(SamplingEnv(s.Box(0, 255, (5, 5), np.uint8), length=7), 3)
    env = sb.to_py_env(source, for_agent=DQN)
    buffers = [
        sb.make_replay_buffer(make_agent(DQN, env), env, capacity=60, frame_stack=k)
        for k in (None, 3)
    ]
    for _ in range(4):
        log = [play(source) for _ in range(2)]
        env.reset()
        steps = [take(env) for _ in range(3)]
        for buffer in buffers:
            buffer.add_transitions(*as_transitions(log, order)), buffer.add_episodes(log[:1])
            [buffer.add_batch(step) for step in steps]
        assert_same_value(buffers[1].gather_all(), buffers[0].gather_all())


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("actions", [0, 2, 0], r"episodes\[1\].actions  bound.*2 in row 1"),
        ("rewards", [0, 0, np.inf], r"episodes\[1\].rewards.*row 2"),
        ("rewards", [0, None, 0], r"episodes\[1\].rewards  empty cell.*row 1"),
        ("observations", np.zeros((3, 3)), r"episodes\[1\].observations  length.*4 rows"),
        ("terminations", [0, 1, 0], r"episodes\[1\].terminations.*row 1 of 3"),
        ("truncations", None, r"episodes\[1\].*missing key"),
    ],
)
def test_bad_log_names_the_place_and_adds_nothing(field, value, words):
    good = play(CountingEnv(length=3))
    _, buffer = counting()
    with pytest.raises(sb.SpecMismatchError, match=words):
        buffer.add_episodes(iter([good, good | {field: value}]))
    assert buffer.num_frames() == 0


def test_log_that_is_too_large_gives_the_capacity():
    log = [play(CountingEnv(length=9))] * 3
    with pytest.raises(ValueError, match="capacity=30 or more"):
        counting(capacity=29)[1].add_episodes(log)
    counting(capacity=30)[1].add_episodes(log)


def test_columns_of_a_table_with_an_empty_row():
    text = (
        ""
        "obs_0,obs_1,obs_2,Action,reward,next_obs_2,next_obs_1,next_obs_0,done\n1,0,0,1,0.5,1,0,1,false\n,,,,,,,,\n2,0,4,0,1,5,0,2,TRUE\n"
    )
    frame = pd.read_csv(io.StringIO(text))
    _, buffer = counting()
    columns = [
        frame.iloc[:, :3],
        frame["Action"],
        frame[["reward"]],
        frame.filter(like="next"),
        frame["done"],
    ]
    buffer.add_transitions(*columns)
    assert served(buffer) == run(1, 0, 0, 1) | run(2, 0, 4, 5)
    with pytest.raises(sb.SpecMismatchError, match="rewards  ambiguous"):
        buffer.add_transitions(*columns[:2], frame["reward"][::-1], *columns[3:])


def test_dataset_needs_little_more_memory_than_the_buffer():
    class Dataset:
        def __iter__(self):
            for value in range(100):
                yield dict(
                    zip(
                        FIELDS,
                        [np.full((31, 300, 300), value, np.uint8), *[np.zeros(30)] * 4],
                        strict=True,
                    )
                )

    env = sb.to_py_env(SamplingEnv(s.Box(0, 255, (300, 300), np.uint8)))
    buffer = sb.make_replay_buffer(make_agent(DQN, env), env, capacity=3100)
    tracemalloc.start()
    buffer.add_episodes(Dataset())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert buffer.num_frames() == 3100
    assert peak < 0.1 * 3100 * 300 * 300


@pytest.mark.parametrize(
    "rename", [str, str.upper, "next_{}".format, "{}_next".format, "{}'".format]
)
def test_next_observations_with_their_columns_in_another_order(rename):
    states = pd.DataFrame(np.random.default_rng(0).random((6, 4)), columns=["x", "v", "angle", "w"])
    buffer = sb.make_replay_buffer(make_agent(DQN, sb.to_py_env("CartPole-v1")))
    following = states[1:].iloc[:, ::-1].rename(columns=rename).reset_index(drop=True)
    buffer.add_transitions(states[:-1], [0] * 5, [1] * 5, following, [False] * 5)
    np.testing.assert_array_equal(buffer.gather_all().observation[0], np.float32(states))


def test_episodes_with_their_columns_in_different_orders():
    states = pd.DataFrame(np.random.default_rng(0).random((2, 4)), columns=["x", "v", "angle", "w"])
    buffer = sb.make_replay_buffer(make_agent(DQN, sb.to_py_env("CartPole-v1")))
    rest = {"actions": [0], "rewards": [1], "terminations": [True], "truncations": [False]}
    tables = states, states.iloc[:, ::-1], states.sort_index(axis=1).to_dict("records")
    buffer.add_episodes({"observations": table, **rest} for table in tables)
    np.testing.assert_array_equal(
        buffer.gather_all().observation[0], np.float32([*states.values] * 3)
    )


def test_rows_added_one_by_one_are_too_short_for_an_agent_of_several_steps():
    buffer = sb.make_replay_buffer(make_agent(DQN, sb.to_py_env("CartPole-v1"), n_step_update=3))
    for time in range(5):
        buffer.add_transitions([[time] * 4], [0], [1], [[time + 1] * 4], [False])
    with pytest.raises(sb.NotEnoughDataError, match="in one call"):
        buffer.sample(1)
