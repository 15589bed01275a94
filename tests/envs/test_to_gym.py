import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from tf_agents.environments import BatchedPyEnvironment, TimeLimit

import specbridge as sb
from tests.support.agents import FourArraysEnv
from tests.support.spaces import assert_same_space


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_there_and_back_gives_the_same_trajectory(name, rows):
    def make():
        return (
            gym.make_vec(name, rows, "sync", max_episode_steps=12)
            if rows
            else gym.make(name, max_episode_steps=12)
        )

    plain, back = make(), sb.to_gym_env(sb.to_py_env(make()))
    assert_same_space(back.observation_space, plain.observation_space)
    assert_same_space(back.action_space, plain.action_space)
    np.testing.assert_equal(back.reset(seed=4), plain.reset(seed=4))
    plain.action_space.seed(0)
    for _ in range(50):
        action = plain.action_space.sample()
        observation, reward, terminated, truncated, info = plain.step(action)
        expected = (
            observation,
            np.float32(reward),
            terminated,
            np.logical_and(truncated, np.logical_not(terminated)),
            info,
        )
        np.testing.assert_equal(back.step(action), expected)
        if not rows and (terminated or truncated):
            np.testing.assert_equal(back.reset(), plain.reset())


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    "make",
    [FourArraysEnv, lambda: sb.to_py_env("CartPole-v1"), lambda: sb.to_tf_env("Blackjack-v1")],
)
def test_passes_gymnasiums_checker(make):
    env = sb.to_gym_env(make())
    check_env(env)
    assert not sb.check_env(env)


def test_batched_rows_terminate_or_are_truncated():
    env = sb.to_gym_env(BatchedPyEnvironment([TimeLimit(FourArraysEnv(), n) for n in (2, 9)]))
    assert isinstance(env, gym.vector.VectorEnv)
    env.reset(seed=0)
    flags = [np.array(env.step(env.action_space.sample())[2:4]).T.tolist() for _ in range(4)]
    assert flags[1] == [[False, True], [False, False]]
    assert flags[3] == [[False, False], [True, False]]
