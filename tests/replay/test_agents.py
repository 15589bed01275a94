"""Each agent gets only what its loss can take."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents.bandits.agents.neural_epsilon_greedy_agent import NeuralEpsilonGreedyAgent
from tf_agents.bandits.environments.wheel_py_environment import WheelPyEnvironment
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.fixed_policy import FixedPolicy

import specbridge as sb
from tests.support.agents import (
    C51,
    CLONING,
    DQN,
    LIN_UCB,
    PPO,
    REINFORCE,
    SAC,
    collect,
    make_agent,
)
from tests.support.envs import CountingEnv, SamplingEnv, counting_vector

FIRST, MID, LAST = range(3)


def collected(cls, source, steps=40, factory=sb.make_replay_buffer, options=None, **agent_options):
    env = sb.to_tf_env(source, for_agent=cls)
    agent = make_agent(cls, env, **agent_options)
    buffer = factory(agent, env, seed=0, **options or {})
    sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=steps).run()
    return agent, buffer


def test_recurrent_sac_gets_the_idle_step_only_at_a_windows_end():
    agent, buffer = collected(SAC, SamplingEnv(action_space=s.Box(-1, 1, (1,))), recurrent=True)
    windows = buffer.sample(200, 4)
    assert (windows.reward[:, :-1] == 1).all()
    assert (windows.step_type[:, -1] == LAST).any()
    assert np.isfinite(agent.train(windows).loss)
    with pytest.raises(sb.NotEnoughDataError, match="fits in no episode.*smaller num_steps"):
        buffer.sample(1, 7)


def test_single_steps_are_never_idle():
    _, buffer = collected(DQN, SamplingEnv(length=1))
    assert buffer.sample(200, 1).reward.mean() == np.mean(buffer.get_next(200)[0].reward) == 1


@pytest.mark.parametrize("action_space", [s.MultiDiscrete([2, 3]), s.Dict(a=s.Box(0, 1, (2,)))])
def test_cloning_gets_no_idle_step_by_any_method(action_space):
    source = gym.vector.SyncVectorEnv(
        [lambda n=n: SamplingEnv(None, action_space, n) for n in (1, 3)]
    )
    agent, buffer = collected(CLONING, source)
    passes = [
        e
        for steps in (None, 2)
        for e, _ in buffer.as_dataset(None, steps, single_deterministic_pass=True)
    ]
    for experience in [
        buffer.sample(99),
        buffer.sample(99, 3),
        buffer.gather_all(),
        *buffer.episodes(),
        *passes,
    ]:
        assert np.all(experience.reward == 1)
    assert np.isfinite(agent.train(buffer.sample(8)).loss)


class Arms(SamplingEnv):
    """Pays 1 for the arm that it shows."""

    def __init__(self, length=1):
        super().__init__(s.Discrete(3, start=4), s.Discrete(3, start=4), length)

    def step(self, action):
        reward = float(action == self.given[-1])
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("cls", [LIN_UCB, NeuralEpsilonGreedyAgent])
def test_one_step_episodes_are_rounds_that_a_bandit_learns(cls, rows):
    tf.keras.utils.set_random_seed(0)
    env = sb.to_tf_env(
        gym.vector.SyncVectorEnv([Arms] * rows) if rows else Arms(), for_agent=cls, seed=0
    )
    specs = env.time_step_spec(), env.action_spec()
    network = QNetwork(specs[0].observation, specs[1], fc_layer_params=None)
    agent = (
        cls(*specs)
        if cls is LIN_UCB
        else cls(*specs, network, tf.keras.optimizers.Adam(0.2), epsilon=0.5)
    )
    buffer = sb.make_replay_buffer(agent, env, seed=0)
    driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=12)
    train = tf.function(agent.train)
    for _ in range(25):
        driver.run(), train(buffer.sample(16))
    steps = buffer.gather_all()
    assert buffer.num_frames() == 300
    assert np.array_equal(steps.reward, np.argmax(steps.observation, -1) == steps.action)
    assert sb.predict(agent, [4, 5, 6], env=env).tolist() == [4, 5, 6]


def test_bandit_is_refused_longer_episodes():
    env = sb.to_py_env(Arms(2), for_agent=LIN_UCB)
    env.reset()
    with pytest.raises(sb.SpecMismatchError, match="episodes of one step"):
        env.step(0)


def test_bandit_environment_has_the_stock_return():
    returns = []
    for adapt in (TFPyEnvironment, sb.to_tf_env):
        env = adapt(WheelPyEnvironment(0.5, [1, 1, 1, 1, 1], [1e-6] * 5, 1, 1e-6, batch_size=2))
        metric = AverageReturnMetric(batch_size=2)
        policy = FixedPolicy(0, env.time_step_spec(), env.action_spec())
        DynamicEpisodeDriver(env, policy, [metric], num_episodes=20).run(maximum_iterations=30)
        returns.append(metric.result())
    np.testing.assert_allclose(returns, 1, atol=1e-3)


def test_priorities_are_refused_to_an_agent_that_ignores_weights():
    with pytest.raises(ValueError, match="ignores `weights`"):
        collected(C51, SamplingEnv(), factory=sb.make_prioritized_buffer)


def test_priorities_of_a_recurrent_dqn():
    options = {"num_steps": 4, "alpha": 1}
    agent, buffer = collected(
        DQN, SamplingEnv(), 9, sb.make_prioritized_buffer, options, recurrent=True
    )
    experience, info = buffer.get_next(200, 4)
    errors = (
        abs(agent.train(experience, buffer.importance_weights(info, 0.4)).extra.td_error) + 1e-6
    )
    buffer.update_priorities(info.ids, errors)
    naive = dict(zip(info.ids.numpy(), np.max(errors, axis=1), strict=True))
    info = buffer.get_next(50, 4)[1]
    np.testing.assert_allclose(
        info.probabilities, [naive[i] / sum(naive.values()) for i in info.ids.numpy()], rtol=1e-4
    )


@pytest.mark.parametrize("cls", [PPO, REINFORCE])
def test_one_step_windows_are_refused_to_agents_that_need_returns(cls):
    with pytest.raises(ValueError, match="no train_sequence_length. Pass num_steps"):
        collected(cls, SamplingEnv(), factory=sb.make_prioritized_buffer)
    pytest.importorskip("reverb")
    with pytest.raises(ValueError, match="no train_sequence_length. Pass num_steps"):
        sb.make_reverb_table(make_agent(cls, sb.to_py_env(SamplingEnv())))


@pytest.mark.parametrize("steps", [10, 90])
def test_episodes_too_long_for_the_buffer_give_a_capacity_that_works(steps):
    def count_episodes(capacity):
        env = sb.to_tf_env(counting_vector(4, length=30))
        agent = make_agent(DQN, env)
        buffer = sb.make_replay_buffer(agent, env, capacity=capacity)
        driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=4 * steps)
        count = 0
        for _ in range(90 // steps):
            driver.run()
            count += len(list(buffer.episodes(new_only=True)))
        return count

    with pytest.raises(sb.NotEnoughDataError, match="overwritten") as caught:
        count_episodes(100)
    assert count_episodes(int(str(caught.value).rpartition("such as ")[2].strip("."))) == 12


def test_driver_that_stops_at_each_episodes_end_loses_none_to_clear():
    env = sb.to_tf_env(CountingEnv(length=6, truncates=True))
    agent = make_agent(PPO, env)
    buffer = sb.make_replay_buffer(agent, env)
    for number in range(3):
        collect(env, agent.collect_policy, buffer, 6)
        (episode,) = buffer.episodes()
        assert episode.observation[0].numpy().tolist() == [[0, number, time] for time in range(7)]
        assert episode.step_type[0].numpy().tolist() == [FIRST, *[MID] * 5, LAST]
        assert np.isfinite(agent.train(episode).loss)
        buffer.clear()
