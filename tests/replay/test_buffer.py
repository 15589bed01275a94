import concurrent.futures
import gc
import weakref

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
from tf_agents.bandits.environments.wheel_py_environment import WheelPyEnvironment
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.replay_buffers.replay_buffer import ReplayBuffer
from tf_agents.train import Learner
from tf_agents.trajectories import to_n_step_transition

import specbridge as sb
from tests.support.agents import DQN, PPO, REINFORCE, FourArraysEnv, collect, make_agent
from tests.support.envs import SamplingEnv, ScriptedEnv
from tests.support.replay import Stream, as_rows, dqn, make_env


def filled(num_envs=2, steps=10, length=2, **options):
    buffer = sb.make_replay_buffer(dqn(length), make_env(num_envs), **options)
    stream = Stream(num_envs, 0)
    for _ in range(steps):
        buffer.add_batch(stream.next())
    return buffer


def test_unbatched_py_driver_collects_and_trains():
    env = FourArraysEnv()
    agent = make_agent(REINFORCE, env, combine=True)
    buffer = sb.make_replay_buffer(agent, env)
    assert isinstance(buffer, ReplayBuffer)
    assert buffer.data_spec is agent.collect_data_spec
    PyDriver(env, PyTFEagerPolicy(agent.collect_policy), [buffer.add_batch], max_episodes=2).run(
        env.reset()
    )
    assert buffer.gather_all().observation["c"].shape == (1, 10, 21)
    assert np.isfinite(agent.train(buffer.gather_all()).loss)
    assert [m.kind for m in sb.diff(agent.collect_data_spec, env.time_step_spec())] == [
        "wrong record"
    ]


def minigrid_env():
    wrappers = pytest.importorskip("minigrid.wrappers")
    return wrappers.ImgObsWrapper(gym.make("MiniGrid-LavaCrossingS9N1-v0"))


def cards_env():
    return SamplingEnv(s.Dict(cards=s.MultiDiscrete([3] * 52), turn=s.Discrete(4)))


@pytest.mark.parametrize("make", [minigrid_env, cards_env])
def test_minigrid_and_a_large_multi_discrete_collect_sample_and_train_in_one_graph(make):
    env = sb.to_tf_env(make())
    agent = make_agent(DQN, env, combine=True)
    buffer = sb.make_replay_buffer(agent, env)

    @tf.function
    def iterate():
        collect(env, agent.collect_policy, buffer, 5)
        return agent.train(buffer.sample(32)).loss, buffer.num_frames()

    (_, few), (loss, more) = iterate(), iterate()
    assert np.isfinite(loss)
    assert 5 <= few < more


def test_batch_size_is_the_environments():
    py_env = BatchedPyEnvironment([FourArraysEnv() for _ in range(3)])
    agent = make_agent(REINFORCE, py_env, combine=True)
    for env in (py_env, TFPyEnvironment(py_env)):
        buffer = sb.make_replay_buffer(agent, env, capacity=1e2)
        assert (buffer.capacity, buffer.gather_all().reward.shape) == (99, (3, 0))
    agent = make_agent(DQN, sb.to_py_env("CartPole-v1"))
    for env, rows in [("CartPole-v1", 1), (gym.make_vec("CartPole-v1", 5), 5)]:
        assert sb.make_replay_buffer(agent, env).gather_all().reward.shape == (rows, 0)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_three_rows_for_four_environments(wrap):
    buffer = filled(4)
    before = as_rows(buffer.gather_all())
    with pytest.raises(ValueError, match=r"(?s)1 mismatch.*pass 4 rows.*not 3"):
        wrap(buffer.add_batch)(Stream(3, 0).next())
    assert as_rows(buffer.gather_all()) == before


def test_bad_values_are_refused_inside_a_graph():
    buffer = filled(1, 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="action  bound"):
        tf.function(buffer.add_batch)(Stream(1, 0).next()._replace(action=np.array([2])))
    assert buffer.num_frames() == 0


@pytest.mark.parametrize("graph", [False, True])
def test_ppo_buffer_refuses_other_policies(graph):
    env = sb.to_tf_env("CartPole-v1")
    agent = make_agent(PPO, env)
    buffer = sb.make_replay_buffer(agent, env)
    for policy in (agent.policy, RandomTFPolicy(env.time_step_spec(), env.action_spec())):
        with pytest.raises(ValueError, match="(?s)policy_info.*agent.collect_policy"):
            collect(env, policy, buffer, 1, graph)
    assert buffer.num_frames() == 0


def test_only_an_agent_that_would_break_is_refused():
    def adapted(high=1, shape=(3,), actions=2):
        return sb.to_py_env(SamplingEnv(s.Box(-high, high, shape), s.Discrete(actions)))

    assert sb.make_replay_buffer(make_agent(DQN, adapted(high=9)), adapted()).capacity == 100_000
    with pytest.raises(sb.SpecMismatchError) as caught:
        sb.make_replay_buffer(make_agent(DQN, adapted(shape=(4,), actions=3)), adapted())
    assert [(m.path, m.kind) for m in caught.value.diff] == [
        (("observation",), "shape"),
        (("action",), "bound"),
    ]
    with pytest.raises(TypeError, match="Pass the agent itself"):
        sb.make_replay_buffer(adapted().time_step_spec(), adapted())


def test_ppo_that_would_normalise_integers_is_refused():
    env = sb.to_tf_env("FrozenLake-v1")
    with pytest.raises(
        sb.SpecMismatchError, match="for_agent=PPOAgent.*normalize_observations=False"
    ):
        sb.make_replay_buffer(make_agent(PPO, env), env)
    assert sb.make_replay_buffer(make_agent(PPO, env, normalize_observations=False), env).capacity


def test_integer_box_past_its_bounds_is_stored():
    env = sb.to_tf_env(ScriptedEnv(s.Box(0, 1, (1,), np.int64), lambda time: [time]))
    agent = make_agent(DQN, env)
    buffer = sb.make_replay_buffer(agent, env)
    collect(env, agent.collect_policy, buffer, 4)
    assert np.ravel(buffer.gather_all().observation).tolist() == [0, 1, 2, 3]


def test_no_return_runs_past_a_truncation():
    source = SamplingEnv(length=3, truncates=True)
    env = sb.to_tf_env(
        gym.wrappers.TransformReward(source, lambda _: 1 if len(source.received) <= 3 else 50)
    )
    agent = make_agent(DQN, env, n_step_update=3)
    buffer = sb.make_replay_buffer(agent, env, seed=0)
    collect(env, agent.collect_policy, buffer, 7)
    experience, _ = next(iter(buffer.as_dataset(64)))
    assert experience.reward.shape == (64, 4)
    assert set(to_n_step_transition(experience, 1.0).next_time_step.reward.numpy()) == {3, 150}
    assert np.isfinite(agent.train(experience).loss)


def test_too_little_data_says_how_much():
    with pytest.raises(
        sb.NotEnoughDataError, match=r"has 6 steps \(3 per.*needs 4 per environment, 8 in all"
    ):
        filled(2, 3, length=4).sample(1)
    with pytest.raises(ValueError, match="at least 8"):
        filled(2, 0, length=4, capacity=7)
    with pytest.raises(ValueError, match=r"needs 8\d,000\.0 GB"):
        filled(capacity=10**12)


def test_sample_is_arrays_that_behave_as_any_other():
    reward = filled().sample(5).reward
    assert isinstance(reward, np.ndarray)
    assert reward.shape == (5, 2)
    assert type(reward.sum()) is np.float32
    assert np.meshgrid(reward[0], reward[:, 0])[0].shape == (5, 2)
    reward.shape = (10,)
    assert reward.shape == (10,)
    assert np.isfinite(tf.function(dqn(2).train)(filled().sample(5)).loss)


def test_dataset_gives_the_same_batches_on_every_route():
    routes = [
        lambda dataset: iter(dataset).__next__,
        lambda dataset: iter(dataset.prefetch(2)).__next__,
        lambda dataset: tf.function(iter(dataset).__next__),
        lambda dataset: lambda it=iter(dataset), get=tf.function(lambda it: next(it)): get(it),  # noqa: B008
    ]
    batches = []
    for route in routes:
        dataset = filled(seed=1).as_dataset(4, num_parallel_calls=3)
        get = route(dataset)
        batches.append([as_rows(get()[0]) for _ in range(3)])
        assert not sb.diff(dataset.element_spec, get())
    assert batches[1:] == batches[:1] * 3


@pytest.mark.parametrize(
    ("batch", "steps", "stacked"),
    [(None, None, True), (4, None, True), (None, 3, True), (4, 3, False)],
)
def test_get_next_has_the_stock_shapes(batch, steps, stacked):
    stock, stream = TFUniformReplayBuffer(dqn(2).collect_data_spec, 2), Stream(2, 0)
    for _ in range(5):
        stock.add_batch(stream.next())
    assert not sb.diff(
        stock.get_next(batch, steps, stacked)[0], filled().get_next(batch, steps, stacked)[0]
    )


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("steps", [None, 3])
def test_single_pass_after_a_wrap_is_the_stock_pass_over_the_same_frames(batch, steps):
    rows = 6 if batch else 7  # The stock pass fails on batches with a remainder in time.
    stock, stream = TFUniformReplayBuffer(dqn(2).collect_data_spec, 3, rows), Stream(3, 0)
    for frame in [stream.next() for _ in range(10)][-rows:]:
        stock.add_batch(frame)
    passes = [
        [
            e.reward.numpy().tolist()
            for e, _ in b.as_dataset(batch, steps, single_deterministic_pass=True)
        ]
        for b in (stock, filled(3, 10, capacity=3 * rows))
    ]
    assert passes[1] == passes[0]


def test_learner_trains_from_the_dataset(tmp_path):
    step = tf.Variable(0, dtype=tf.int64)
    agent, buffer = make_agent(DQN, make_env(2), train_step_counter=step), filled()
    assert np.isfinite(
        Learner(str(tmp_path), step, agent, lambda: buffer.as_dataset(8)).run(3).loss
    )
    assert step == 3


def test_new_episodes_of_a_vector_environment_train_ppo():
    env = sb.to_tf_env(gym.make_vec("CartPole-v1", 3), seed=0)
    agent = make_agent(PPO, env)
    buffer, taken = sb.make_replay_buffer(agent, env), []
    for _ in range(3):
        collect(env, agent.collect_policy, buffer, 100, graph=True)
        taken += buffer.episodes(new_only=True)
    assert len(taken) > 3
    assert [e.observation.numpy().tolist() for e in taken] == [
        e.observation.numpy().tolist() for e in buffer.episodes()
    ]
    assert np.isfinite(agent.train(taken[-1]).loss)


def test_threads_never_see_a_torn_window():
    stream = Stream(2, 0, end_chance=0)
    buffer = sb.make_replay_buffer(dqn(2), make_env(2), capacity=8)
    buffer.add_batch(stream.next()), buffer.add_batch(stream.next())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        adding = pool.submit(lambda: [buffer.add_batch(stream.next()) for _ in range(5000)])
        while not adding.done():
            windows = buffer.sample(2000)
            assert (np.diff(windows.reward) == 2).all()
            assert (windows.observation[:, :, -1, 0] == windows.reward).all()
        adding.result()


def test_graphs_do_not_keep_a_dropped_buffer_alive():
    buffer = filled()
    next(iter(buffer.as_dataset(2).prefetch(1))), tf.function(buffer.sample)(2)
    reference = weakref.ref(buffer)
    del buffer
    gc.collect()
    assert reference() is None


def test_recurrent_agent_trains_on_windows_that_cross_episodes():
    env = sb.to_tf_env(SamplingEnv(length=3, truncates=True))
    agent = make_agent(DQN, env, recurrent=True)
    buffer = sb.make_replay_buffer(agent, env)
    collect(env, agent.collect_policy, buffer, 20)
    assert np.isfinite(agent.train(buffer.sample(4, num_steps=9)).loss)
    with pytest.raises(ValueError, match="no train_sequence_length. Pass num_steps"):
        buffer.sample(4)


def test_bandit_collects_and_trains():
    env = sb.to_tf_env(
        WheelPyEnvironment(0.5, [1.2, 1, 1, 1, 1], [0.01] * 5, 50, 0.01, batch_size=2)
    )
    agent = LinearUCBAgent(env.time_step_spec(), env.action_spec())
    buffer = sb.make_replay_buffer(agent, env)
    DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=6).run(
        maximum_iterations=9
    )
    assert buffer.num_frames() == 6
    assert np.isfinite(agent.train(buffer.sample(4, 1)).loss)


@pytest.mark.parametrize("graph", [False, True])
def test_large_frames_that_share_memory_with_tensors_stay_intact(graph):
    source = SamplingEnv(s.Box(0, 255, (520, 520), np.uint8), length=None)
    env = sb.to_tf_env(source)
    agent = make_agent(DQN, env)
    buffer = sb.make_replay_buffer(agent, env, capacity=3)
    collect(env, agent.collect_policy, buffer, 3, graph)
    before = (tf.function(buffer.gather_all) if graph else buffer.gather_all)()
    collect(env, agent.collect_policy, buffer, 2, graph)
    gc.collect()
    np.testing.assert_array_equal(buffer.gather_all().observation[0], source.given[2:5])
    np.testing.assert_array_equal(before.observation[0], source.given[:3])
