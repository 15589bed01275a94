import gc
import os
import subprocess
import sys
import weakref

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.driver import Driver
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.utils import common

import specbridge as sb
from tests.support.agents import DQN, PPO, make_agent
from tests.support.envs import CountingEnv
from tests.support.spaces import assert_same_value

LAST = 2


def collected(make_run, cls, rows, count, others, **options):
    tf.keras.utils.set_random_seed(0)
    env = sb.to_tf_env(gym.make_vec("CartPole-v1", rows) if rows else "CartPole-v1", seed=0)
    agent = make_agent(cls, env, **options)
    ours = sb.make_replay_buffer(agent, env)
    stock = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size)
    metrics = [
        tf_metrics.AverageReturnMetric(batch_size=env.batch_size),
        tf_metrics.EnvironmentSteps(),
    ]
    observers = {"none": [], "metrics": metrics, "all": [stock.add_batch, *metrics]}[others]
    run = make_run(env, agent.collect_policy, [ours.add_batch, *observers], **count)
    last = [run() for _ in range(60 if count.get("num_steps") == 1 else 3)][-1]
    if others == "all":
        steps = ours.gather_all()
        assert_same_value(steps, stock.gather_all()._replace(policy_info=steps.policy_info))
    return tf.nest.flatten((ours.gather_all(), last, [metric.result() for metric in metrics]))


def stock_run(env, policy, observers, **count):
    driver = (DynamicStepDriver if "num_steps" in count else DynamicEpisodeDriver)(
        env, policy, observers, **count
    )
    run, states = common.function(driver.run), [policy.get_initial_state(env.batch_size)]

    def carrying_state():
        time_step, states[0] = run(policy_state=states[0])
        return time_step, states[0]

    return carrying_state


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["python", "graph"])
@pytest.mark.parametrize(
    ("count", "others"),
    [
        ({"num_steps": 40}, "all"),
        ({"num_episodes": 2}, "all"),
        ({"num_episodes": 2}, "metrics"),
        ({"num_steps": 1}, "none"),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("cls", "rows", "options"),
    [(DQN, 0, {"epsilon_greedy": 0.5}), (PPO, 3, {}), (DQN, 2, {"recurrent": True})],
)
def test_same_trajectories_metrics_and_state_as_the_stock_drivers(
    cls, rows, options, count, others, wrap
):
    def our_run(*arguments, **keywords):
        driver = sb.make_driver(*arguments, **keywords)
        assert isinstance(driver, Driver)
        return wrap(driver.run)

    ours, stock = (
        collected(run, cls, rows, count, others, **options) for run in (our_run, stock_run)
    )
    for actual, expected in zip(ours, stock, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def counting(**count):
    env = sb.to_tf_env(CountingEnv(length=3))
    agent = make_agent(DQN, env)
    buffer, traces = sb.make_replay_buffer(agent, env), []
    return (
        env,
        buffer,
        traces,
        sb.make_driver(
            env,
            agent.collect_policy,
            [buffer.add_batch, tf.function(traces.append, autograph=False)],
            **count,
        ),
    )


def test_run_of_episodes_ends_on_the_idle_step_and_never_retraces():
    _, buffer, traces, driver = counting(num_episodes=2)
    for _ in range(3):
        driver.run()
        assert buffer.gather_all().step_type[0, -1] == LAST
    assert (len(traces), buffer.num_frames()) == (1, 24)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["python", "graph"])
def test_a_run_may_have_its_own_number_of_episodes(wrap):
    _, buffer, traces, driver = counting(num_episodes=1)
    wrap(lambda: (driver.run(num_episodes=3), driver.run(None, None, tf.constant(2))))()
    assert (len(traces), buffer.num_frames()) == (1, 20)


@pytest.mark.parametrize("count", [{"num_steps": 7}, {"num_episodes": 2}], ids=str)
def test_python_observers_see_every_step_even_if_they_are_added_later(count):
    env, seen, metric = sb.to_tf_env(CountingEnv(length=3)), [], py_metrics.AverageReturnMetric()
    agent = make_agent(PPO, env)
    driver, buffer = (
        sb.make_driver(env, agent.collect_policy, **count),
        sb.make_replay_buffer(agent, env),
    )
    driver.run(), env.reset()
    driver.observers.extend(
        [seen.append, buffer.add_batch, lambda step: metric(tf.nest.map_structure(np.array, step))]
    )
    driver.run()
    steps = tf.nest.map_structure(lambda *each: tf.stack(each, axis=1), *seen)
    for actual, expected in zip(*map(tf.nest.flatten, (steps, buffer.gather_all())), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert metric.result() == 3


def test_stale_time_step_does_no_harm():
    env, buffer, _traces, driver = counting()
    time_step, state = driver.run()
    env.reset()
    driver.run(time_step, state), driver.run(maximum_iterations=tf.Variable(0))
    assert buffer.gather_all().observation[0].numpy().tolist() == [[0, 0, 0], [0, 1, 0]]


def test_a_step_is_one_python_call():
    functions = (
        tf.function(counting()[3].run).get_concrete_function().graph.as_graph_def().library.function
    )
    (body,) = [
        function for function in functions if function.signature.name.startswith("while_body")
    ]
    assert [node.op for node in body.node_def].count("PyFunc") == 1


def test_metric_that_a_stock_driver_has_traced():
    env, metric = sb.to_tf_env(CountingEnv(length=3)), tf_metrics.AverageReturnMetric()
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    common.function(DynamicEpisodeDriver(env, policy, [metric]).run)()
    metric.reset()
    sb.make_driver(env, policy, [metric], num_episodes=2).run()
    assert metric.result() == 3


def test_stock_driver_takes_a_metric_that_ours_has_traced():
    env, metric = sb.to_tf_env(CountingEnv(length=3)), tf_metrics.AverageReturnMetric()
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    sb.make_driver(env, policy, [metric]).run()
    metric.reset()
    common.function(DynamicEpisodeDriver(env, policy, [metric]).run)()
    assert metric.result() == 3


@pytest.mark.parametrize("num_steps", [1, 5])
def test_environments_own_error_reaches_the_caller_and_the_driver_goes_on(num_steps):
    errors = [LookupError("no such level")]

    def act(action):
        if errors:
            raise errors.pop()
        action *= 0  # An environment may change its action in place.
        return action

    env = sb.to_tf_env(gym.wrappers.TransformAction(gym.make("Pendulum-v1"), act, None))
    agent = make_agent(PPO, env)
    buffer = sb.make_replay_buffer(agent, env)
    driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=num_steps)
    with pytest.raises(LookupError, match="no such level"):
        driver.run()
    driver.run()
    assert np.count_nonzero(buffer.gather_all().action) == num_steps


def test_refusal_within_a_graph_does_not_keep_the_buffer_alive():
    env = sb.to_tf_env(
        gym.wrappers.TransformObservation(CountingEnv(), lambda x: x * [1, 2, 3], None)
    )
    agent = make_agent(DQN, env)
    buffer = sb.make_replay_buffer(agent, env, frame_stack=3)
    driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=5)
    with pytest.raises(tf.errors.OpError, match="frame stack"):
        tf.function(driver.run)()
    reference = weakref.ref(buffer)
    del buffer, driver
    gc.collect()
    assert reference() is None


BRANCHING_POLICY = """
import specbridge as sb, tensorflow as tf
from tf_agents.policies.random_tf_policy import RandomTFPolicy

class Branching(RandomTFPolicy):
    def _action(self, time_step, *rest, **keywords):
        step = super()._action(time_step, *rest, **keywords)
        leans, fast = tf.unstack(time_step.observation[0, 2:] > 0)
        inner = lambda: tf.cond(fast, lambda: step.action * 0 + 1, lambda: step.action)
        return step._replace(action=tf.cond(leans, inner, lambda: step.action * 0))

env = sb.to_tf_env("CartPole-v1", seed=0)
policy = Branching(env.time_step_spec(), env.action_spec())
for count in (1, 200):
    run = sb.make_driver(env, policy, num_steps=count).run
    for _ in range(20):
        run()
    tf.function(run)()
"""


def test_policy_with_branches_does_not_hang_on_one_core():
    environment = os.environ | {"TF_NUM_INTEROP_THREADS": "1"}
    result = subprocess.run([sys.executable, "-c", BRANCHING_POLICY], env=environment, timeout=120)
    assert result.returncode == 0


def test_wrong_policy_and_wrong_environment_are_refused():
    env = sb.to_tf_env("CartPole-v1")
    buffer = sb.make_replay_buffer(make_agent(PPO, env), env)
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    with pytest.raises(sb.SpecMismatchError, match="agent.collect_policy"):
        sb.make_driver(env, policy, [buffer.add_batch]).run()
    with pytest.raises(TypeError, match="to_tf_env"):
        sb.make_driver(env.pyenv, policy)
    with pytest.raises(TypeError, match="square brackets"):
        sb.make_driver(env, policy, buffer.add_batch)
