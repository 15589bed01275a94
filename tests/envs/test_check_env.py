import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces as s

import specbridge as sb
from tests.support.agents import FourArraysEnv
from tests.support.envs import SamplingEnv, ScriptedEnv, TokenEnv, old_gym_env, reusing_env
from tests.support.spaces import FIXED, VARIABLE

BOX = s.Box(0, 2, (1,))


def problems(env):
    return [(m.path, m.kind, m.step) for m in sb.check_env(env)]


@pytest.mark.parametrize(
    "make",
    [
        *(lambda i=i: i for i in ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1"]),
        *(lambda i=i: i for i in ["MountainCarContinuous-v0", "FrozenLake-v1", "Blackjack-v1"]),
        lambda: gym.make_vec("CartPole-v1", 3),
        lambda: gym.make_vec("Blackjack-v1", 3),
        lambda: sb.to_tf_env("CartPole-v1"),
        lambda: sb.to_py_env(gym.make_vec("Pendulum-v1", 2)),
        lambda: SamplingEnv(s.Dict({**FIXED, **VARIABLE})),
        lambda: ScriptedEnv(
            s.Tuple([s.MultiDiscrete([2, 2]), BOX]), lambda _: [[0, 1], np.float16([1])]
        ),
        lambda: gym.wrappers.TimeLimit(ScriptedEnv(BOX, lambda time: np.float32([time])), 2),
        FourArraysEnv,
        old_gym_env,
    ],
)
def test_sound_environment_has_no_problems(make):
    assert problems(make()) == []


def test_false_shape_and_a_reset_that_returns_a_step_are_both_named():
    assert problems(TokenEnv()) == [
        (("reset()",), "return value", 0),
        (("observation",), "declared shape", 0),
    ]


def test_each_problem_comes_once_with_its_first_step():
    env = ScriptedEnv(BOX, lambda time: np.array([time], "f4" if time < 4 else "f8"))
    assert problems(env) == [(("observation",), "bound", 3), (("observation",), "dtype", 4)]
    assert "first at step 3" in str(sb.check_env(env))


def test_reused_array():
    assert problems(reusing_env()) == [(("observation",), "reused array", 1)]
    constant = np.float32([1])
    assert problems(ScriptedEnv(BOX, lambda _: constant)) == []


@pytest.mark.parametrize("reward", [np.nan, np.inf, None, "1", np.ones(2), [1.0]])
def test_reward_that_is_not_one_finite_number(reward):
    env = gym.wrappers.TransformReward(SamplingEnv(), lambda _: reward)
    assert problems(env) == [(("reward",), "reward", 1)]


def test_four_value_step():
    class FourValues(SamplingEnv):
        def step(self, action):
            return (*super().step(action)[:3], {})

    for env in (FourValues(), gym.wrappers.TimeLimit(FourValues(), 3)):
        assert problems(env) == [(("step()",), "return value", 1)]


def test_no_restart_after_last():
    assert problems(FourArraysEnv(restarts=False)) == [(("step_type",), "no restart", 5)]


def test_infinite_action_bounds_and_unsupported_spaces():
    assert problems(SamplingEnv(BOX, s.Box(0, np.inf, (2,)))) == [
        (("action",), "infinite bound", 0)
    ]
    pytest.importorskip("minigrid")
    assert problems("MiniGrid-Empty-5x5-v0") == [
        (("observation", "mission"), "unsupported space", 0)
    ]


def test_the_environments_own_error_comes_through():
    with pytest.raises(ZeroDivisionError) as caught:
        sb.check_env(ScriptedEnv(BOX, lambda time: np.float32([1 / (2 - time)])))
    assert caught.traceback[-1].name == "<lambda>"
