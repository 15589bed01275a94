import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces as s
from tf_agents import specs
from tf_agents.environments import (
    BatchedPyEnvironment,
    ParallelPyEnvironment,
    PyEnvironment,
    TFPyEnvironment,
    suite_gym,
    wrappers,
)
from tf_agents.environments.atari_wrappers import FrameStack4
from tf_agents.system import multiprocessing

import specbridge as sb
from tests.replay.test_neighbours import Scaled, Shifted, take
from tests.support.agents import DQN, FourArraysEnv, make_agent
from tests.support.envs import CountingEnv, SamplingEnv, ScriptedEnv, counting_vector, old_gym_env
from tests.support.spaces import VARIABLE, assert_same_value


@pytest.mark.parametrize("adapt", [sb.to_py_env, sb.to_tf_env, sb.to_gym_env])
def test_tf_wrapper_is_not_dropped(adapt):
    with pytest.raises(TypeError, match="Scaled runs in TensorFlow"):
        adapt(Scaled(sb.to_tf_env("CartPole-v1")))


def test_unknown_wrapper_between_stacked_adapters_is_not_guessed_through():
    env = sb.to_tf_env(
        Shifted(sb.to_py_env(SamplingEnv(action_space=s.Discrete(3, start=10)))), for_agent=DQN
    )
    with pytest.raises(TypeError, match="Shifted may change"):
        sb.predict(make_agent(DQN, env), np.zeros(3), env=env)


def test_rows_that_share_one_environment():
    one, other = CountingEnv(), FourArraysEnv()
    batches = (
        gym.vector.SyncVectorEnv([lambda: one] * 3),
        BatchedPyEnvironment([other] * 3),
        BatchedPyEnvironment([sb.to_py_env(one) for _ in range(3)]),
    )
    for batch in batches:
        with pytest.raises(sb.SpecMismatchError, match="3 rows that share 1"):
            sb.to_py_env(batch)
        assert sb.check_env(batch).mismatches[0].kind == "shared environment"


def test_restart_within_the_step_is_found_though_it_is_not_declared():
    def make():
        env = gym.vector.SyncVectorEnv(
            [lambda: CountingEnv(length=2)] * 2, autoreset_mode="SameStep"
        )
        plain = gym.vector.VectorEnv()
        vars(plain).update(
            {k: v for k, v in vars(env).items() if "space" in k},
            num_envs=2,
            metadata={},
            reset=env.reset,
            step=env.step,
        )
        return plain

    env = sb.to_py_env(make())
    env.reset(), take(env)
    with pytest.raises(sb.SpecMismatchError, match="autoreset.*final_obs"):
        take(env)
    assert [m.kind for m in sb.check_env(make())] == ["autoreset"]


class Objectives(PyEnvironment):
    def __init__(self, reward_spec):
        super().__init__()
        self.reward_spec = lambda: reward_spec

    def observation_spec(self):
        return specs.ArraySpec((), np.float32)

    def action_spec(self):
        return specs.BoundedArraySpec((), np.int32, 0, 1)

    def _reset(self):
        return specs.array_spec.sample_spec_nest(
            self.time_step_spec(), np.random.RandomState(0)
        )._replace(step_type=np.int32(0))

    def _step(self, action):
        return self._reset()


@pytest.mark.parametrize("nest", [lambda spec: spec, lambda spec: {"a": spec, "b": spec}])
def test_batch_keeps_its_rows_reward_spec(nest):
    spec = nest(specs.BoundedArraySpec((3,), np.float32, 0, 1))
    env = sb.to_tf_env(BatchedPyEnvironment([Objectives(spec), Objectives(spec)]))
    env.reset()
    assert not sb.diff(spec, env.reward_spec())
    assert not sb.diff(spec, env.step([0, 0]).reward, outer_rank=1)


@pytest.mark.parametrize("rows", [0, 2])
def test_vector_rewards(rows):
    mo = pytest.importorskip("mo_gymnasium")

    def make():
        return mo.make("deep-sea-treasure-v0")

    env = sb.to_py_env(mo.wrappers.vector.MOSyncVectorEnv([make] * rows) if rows else make())
    env.reset()
    assert env.reward_spec().shape == (2,)
    assert_same_value(np.reshape(take(env, action=1).reward, (-1, 2))[0], np.float32([0.7, -1]))
    assert not sb.check_env(make())
    assert sb.to_py_env(mo.wrappers.LinearReward(make())).reward_spec().shape == ()


@pytest.mark.parametrize(
    "wrap", [TFPyEnvironment, wrappers.RunStats, lambda env: wrappers.HistoryWrapper(env, 2)]
)
def test_integer_box_past_its_bounds_passes_under_wrappers(wrap):
    env = wrap(sb.to_py_env(ScriptedEnv(s.Box(0, 1, (1,), np.int64), lambda time: [time])))
    for outer in (env, sb.to_py_env(env)):
        buffer = sb.make_replay_buffer(make_agent(DQN, outer), outer)
        outer.reset()
        for _ in range(4):
            buffer.add_batch(take(outer))
        assert np.max(buffer.gather_all().observation) == 3


def test_batch_of_suite_gym_restarts_as_a_vector_environment():
    env = sb.to_gym_env(
        BatchedPyEnvironment([suite_gym.load("CartPole-v1", max_episode_steps=n) for n in (2, 50)])
    )
    env.reset(seed=0)
    assert [env.step(np.zeros(2, int))[3].tolist() for _ in range(3)] == [[0, 0], [1, 0], [0, 0]]


def test_workers_without_a_seed_method_live():
    multiprocessing.enable_interactive_mode()
    spec = specs.ArraySpec((), np.float32)
    for make in (lambda: Objectives(spec), lambda: wrappers.RunStats(Objectives(spec))):
        env = sb.to_gym_env(ParallelPyEnvironment([make]))
        assert env.reset(seed=0)[0].shape == env.step([0])[0].shape == (1,)
        env.close()


def test_seed_of_an_old_wrapper_whose_reset_takes_nothing():
    import gym as old_gym

    def first_observation():
        picture = old_gym.wrappers.TransformObservation(
            old_gym_env(), lambda x: np.uint8(abs(x) * 5000).reshape(2, 2, 1)
        )
        picture.observation_space = old_gym.spaces.Box(0, 255, (2, 2, 1), np.uint8)
        return sb.to_py_env(FrameStack4(picture), seed=3).reset().observation

    assert_same_value(first_observation(), first_observation())


def test_graph_of_actions_is_refused_at_once():
    with pytest.raises(sb.UnsupportedSpaceError, match="action.*Graph's links"):
        sb.to_py_env(SamplingEnv(action_space=VARIABLE["graph"]), max_items=3)


def test_infos_as_a_list_seeds_as_a_list_and_a_window_to_render_in():
    def make():
        return gym.wrappers.vector.DictInfoToList(
            gym.make_vec("CartPole-v1", 2, "sync", render_mode="human")
        )

    # The twin is kept: Gymnasium 1.2 closes a dropped one, and with it pygame's only window.
    env, twin = sb.to_tf_env(make(), seed=[5, 3]), make()
    assert_same_value(env.reset().observation.numpy(), twin.reset(seed=[5, 3])[0])
    assert env.get_info() == [{}, {}]
    assert env.render("human") is None


@pytest.mark.parametrize("rows", [0, 2])
def test_state_is_the_environments(rows):
    class Stateful(CountingEnv):
        def get_state(self):
            return self.time

        def set_state(self, state):
            self.time = state

    env = sb.to_py_env(gym.vector.SyncVectorEnv([Stateful] * rows) if rows else Stateful())
    env.reset(), take(env)
    state = env.get_state()
    take(env), env.set_state(state), take(env)
    assert (env.current_time_step().observation[..., 2] == 2).all()
    with pytest.raises(NotImplementedError, match="no get_state"):
        sb.to_py_env(counting_vector(2)).get_state()


def test_environment_of_another_library_gets_a_route():
    bare = type("Environment", (), {"__module__": "dm_env._environment"})
    with pytest.raises(TypeError, match="Shimmy"):
        sb.to_py_env(type("Catch", (bare,), {})())


def test_huge_text_and_shared_subspaces_are_answered_at_once():
    assert not sb.diff(s.Text(10**9), "hi")
    with pytest.raises(sb.UnsupportedSpaceError, match="1,000,000"):
        sb.codec(s.Text(10**9))
    space = s.Discrete(2)
    for _ in range(40):
        space = s.Tuple([space, space])
    with pytest.raises(ValueError, match="2,000,000"):
        sb.to_array_spec(space)


def test_check_env_reports_an_infinite_observation():
    env = ScriptedEnv(
        s.Box(-np.inf, np.inf, (1,)), lambda time: np.float32([np.inf if time == 2 else 0])
    )
    assert [(m.kind, m.step) for m in sb.check_env(env)] == [("value", 2)]
