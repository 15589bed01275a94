import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.environments import BatchedPyEnvironment
from tf_agents.environments.utils import validate_py_environment
from tf_agents.metrics import tf_metrics
from tf_agents.policies.random_tf_policy import RandomTFPolicy

import specbridge as sb
from tests.support.agents import DQN, PPO, FourArraysEnv, collect, make_agent
from tests.support.envs import SamplingEnv, ScriptedEnv, TokenEnv, old_gym_env, reusing_env
from tests.support.spaces import FIXED, MAX_ITEMS, VARIABLE, assert_same_value

FIRST, MID, LAST = range(3)
BUILT_IN = [
    name
    for name, spec in gym.registry.items()
    if "classic_control" in str(spec.entry_point) or "toy_text" in str(spec.entry_point)
]


@pytest.mark.parametrize("name", BUILT_IN)
def test_gymnasiums_environments_validate_and_match_step_for_step(name):
    validate_py_environment(sb.to_py_env(gym.make(name, max_episode_steps=20)), episodes=2)
    env = sb.to_py_env(gym.make(name, max_episode_steps=9), seed=3)
    plain = gym.make(name, max_episode_steps=9)
    plain.action_space.seed(0)
    step, expected, is_over = env.reset(), plain.reset(seed=3)[0], False
    for _ in range(30):
        np.testing.assert_array_equal(step.observation, expected)
        action = plain.action_space.sample()
        step = env.step(action)
        if is_over:
            expected, is_over = plain.reset()[0], False
            assert step[:3] == (FIRST, 0, 1)
        else:
            expected, reward, terminated, truncated, _ = plain.step(action)
            is_over = terminated or truncated
            assert step[:3] == (
                LAST if is_over else MID,
                np.float32(reward),
                0 if terminated else 1,
            )


def test_every_space_is_an_observation_that_a_buffer_stores():
    space = s.Dict({**FIXED, **VARIABLE})
    source = SamplingEnv(space)
    env = sb.to_tf_env(source, max_items=MAX_ITEMS)
    agent = make_agent(DQN, env, combine=True)
    buffer = sb.make_replay_buffer(agent, env, capacity=10)
    collect(env, agent.collect_policy, buffer, 3)
    stored, codec = buffer.gather_all().observation, sb.codec(space, max_items=MAX_ITEMS)
    for time in range(3):
        assert_same_value(
            codec.decode(tf.nest.map_structure(lambda x, t=time: x[0, t], stored)),
            source.given[time],
        )


def test_narrow_dtypes_are_widened_and_uint8_stays():
    names = ["box-int8", "box-int16", "box-bool", "multi-binary", "box-uint8", "box-float64"]
    env = sb.to_py_env(SamplingEnv(s.Tuple([FIXED[name] for name in names])))
    assert [spec.dtype.name for spec in env.observation_spec()] == [
        *["int32"] * 4,
        "uint8",
        "float64",
    ]
    validate_py_environment(env, episodes=1)


@pytest.mark.parametrize("cls", [DQN, PPO])
def test_discrete_actions_start_at_zero_and_are_shifted_back(cls):
    source = SamplingEnv(action_space=s.Discrete(3, start=-1))
    env = sb.to_tf_env(source)
    agent = make_agent(cls, env, **({"epsilon_greedy": 1.0} if cls is DQN else {}))
    collect(env, agent.collect_policy, sb.make_replay_buffer(agent, env), 100, graph=True)
    assert set(source.received) == {-1, 0, 1}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ppo_never_leaves_a_small_box(dtype):
    source = SamplingEnv(action_space=s.Box(-0.1, 0.1, (2,), dtype))
    env = sb.to_tf_env(source)
    agent = make_agent(PPO, env)
    collect(env, agent.collect_policy, sb.make_replay_buffer(agent, env), 30, graph=True)
    assert env.action_spec().dtype == tf.float32
    assert all(action in source.action_space for action in source.received)
    assert np.abs(source.received).max() == dtype(0.1)


def test_dtype_is_cast_on_every_step_and_bounds_are_not_enforced():
    env = sb.to_py_env(
        ScriptedEnv(s.Box(0, 1, (1,)), lambda t: np.array([t], ["f8", "i4", "f4"][t]))
    )
    for time in range(3):
        assert_same_value(env.step(0).observation, np.float32([time]))


def test_refusals_name_every_mismatch():
    space = s.Dict(fuel=s.Box(0, 255, (3,), np.uint8), speed=s.Discrete(2))
    env = sb.to_py_env(ScriptedEnv(space, lambda _: {"fuel": [0.7, 300, -1], "airspeed": 0}))
    with pytest.raises(
        sb.SpecMismatchError, match=r"(?s)'airspeed' to 'speed'.*observation\['fuel'\].*0\.7"
    ):
        env.reset()
    with pytest.raises(sb.SpecMismatchError, match=r"reset\(\).*\(observation, info\)"):
        sb.to_py_env(TokenEnv()).reset()


@pytest.mark.parametrize("reward", [np.nan, np.inf, 1e39, np.ones(2)])
def test_bad_reward_is_refused_and_ends_the_episode(reward):
    env = sb.to_py_env(gym.wrappers.TransformReward(SamplingEnv(), lambda _: reward))
    env.reset()
    with pytest.raises(sb.SpecMismatchError, match="reward"):
        env.step(0)
    assert env.step(0).is_first()


def test_bad_action_is_refused_but_the_idle_one_is_ignored():
    source = SamplingEnv(length=1, truncates=True)
    env = sb.to_py_env(source)
    env.reset()
    with pytest.raises(sb.SpecMismatchError, match=r"action  bound.*found 2"):
        env.step(2)
    assert env.step(1)[:3] == (LAST, 1, 1)
    assert env.step("anything").is_first()
    assert source.received == [1]


def test_infinite_action_bounds_are_refused():
    with pytest.raises(sb.SpecMismatchError, match="TransformAction"):
        sb.to_py_env(SamplingEnv(action_space=s.Box(-np.inf, 1, (2,))))


@pytest.mark.parametrize("graph", [False, True])
def test_reused_array_is_copied(graph):
    env = sb.to_tf_env(reusing_env())
    agent = make_agent(DQN, env)
    buffer = sb.make_replay_buffer(agent, env)
    collect(env, agent.collect_policy, buffer, 3, graph)
    assert buffer.gather_all().observation.numpy().ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_stock_driver_and_metrics(wrap):
    env = sb.to_tf_env(SamplingEnv(s.Dict({"a b": s.Discrete(2)}), length=7))
    metric = tf_metrics.AverageReturnMetric()
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    wrap(DynamicEpisodeDriver(env, policy, [metric], num_episodes=3).run)()
    assert metric.result() == 7


def test_a_graph_step_is_one_python_call_and_is_checked_while_tracing():
    env = sb.to_tf_env("CartPole-v1")
    graph = tf.function(env.step).get_concrete_function(tf.zeros([1], tf.int64)).graph
    assert [op.type for op in graph.get_operations()].count("PyFunc") == 1
    with pytest.raises(ValueError, match="pass 1 rows"):
        tf.function(env.step)(tf.zeros([3], tf.int64))


def test_seed_info_render_and_close():
    env = sb.to_tf_env("FrozenLake-v1")
    env.reset()
    assert env.get_info() == {"prob": 1}
    assert env.render().shape == (1, 256, 256, 3)
    cart = sb.to_py_env("CartPole-v1", seed=1)
    first, second = cart.reset().observation, cart.reset().observation
    cart.seed(1)
    assert first.tolist() == cart.reset().observation.tolist() != second.tolist()
    source, closed = SamplingEnv(), []
    source.close = lambda: closed.append(True)
    sb.to_tf_env(source).close()
    assert closed == [True]


def test_old_gym():
    env, again = (sb.to_py_env(old_gym_env(), seed=2) for _ in range(2))
    steps = [env.step(i % 2) for i in range(6)]
    assert [(int(step.step_type), float(step.discount)) for step in steps[3:]] == [
        (MID, 1),
        (LAST, 1),
        (FIRST, 1),
    ]
    assert_same_value(again.reset().observation, steps[0].observation)


@pytest.mark.parametrize("rows", [None, 3])
def test_a_py_environment_keeps_its_specs(rows):
    source = (
        BatchedPyEnvironment([FourArraysEnv() for _ in range(rows)]) if rows else FourArraysEnv()
    )
    env = sb.to_tf_env(source, seed=5)
    assert not sb.diff(source.time_step_spec(), env.time_step_spec())
    assert not sb.diff(env.time_step_spec(), env.reset(), outer_rank=1)
    assert len(set(env.step(tf.ones([rows or 1, 3])).observation["a"][:, 0].numpy())) == (rows or 1)
    assert sb.to_py_env(source, for_agent=PPO).reset().observation.shape[-1] == 137


def test_raw_minigrid_names_the_mission_and_both_ways_out():
    pytest.importorskip("minigrid")
    with pytest.raises(
        sb.UnsupportedSpaceError, match="mission.*FilterObservation.*register_space"
    ):
        sb.to_py_env("MiniGrid-Empty-5x5-v0")


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_vector_rows_restart_on_their_own(mode):
    plain = gym.make_vec("CartPole-v1", 3, mode)
    with sb.to_py_env(gym.make_vec("CartPole-v1", 3, mode), seed=0) as env:
        assert_same_value(env.reset().observation, plain.reset(seed=0)[0])
        was_over, mixed = np.zeros(3, bool), 0
        for actions in np.random.default_rng(0).integers(2, size=(80, 3)):
            step = env.step(np.where(was_over, np.nan, actions))
            observation, reward, terminated, truncated, _ = plain.step(actions)
            types = np.where(was_over, FIRST, np.where(terminated | truncated, LAST, MID))
            assert_same_value(
                tuple(step),
                (np.int32(types), np.float32(reward), np.float32(~terminated), observation),
            )
            was_over = terminated | truncated
            mixed += 0 < was_over.sum() < 3
    plain.close()
    assert mixed > 3


def test_vector_of_variable_spaces():
    space = s.Dict(text=VARIABLE["text"], items=VARIABLE["sequence"], n=s.Discrete(9))
    vector = gym.vector.SyncVectorEnv(
        [lambda: SamplingEnv(space, s.Tuple([s.Discrete(2, start=4)]))] * 2
    )
    env, codec = sb.to_py_env(vector, max_items=40, seed=0), sb.codec(space, max_items=40)
    env.reset()
    shown = env.step((np.array([0, 1]),)).observation
    for row, source in enumerate(vector.envs):
        assert_same_value(
            codec.decode(tf.nest.map_structure(lambda x, r=row: x[r], shown)), source.given[-1]
        )
        assert source.received == [(4 + row,)]


def test_other_autoreset_mode_is_refused_whatever_the_shared_metadata_says():
    same_step = gym.make_vec("CartPole-v1", 2, "sync", {"autoreset_mode": "SameStep"})
    next_step = gym.make_vec("CartPole-v1", 2, "sync")
    with pytest.raises(
        sb.SpecMismatchError, match="autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP"
    ):
        sb.to_py_env(same_step)
    assert sb.to_py_env(next_step).batch_size == 2
