"""Stock buffers, drivers and metrics, and plain nests."""

import tempfile

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces as s
from tf_agents import specs
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import (
    BatchedPyEnvironment,
    TFPyEnvironment,
)
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import ReverbAddTrajectoryObserver, ReverbReplayBuffer
from tf_agents.replay_buffers.episodic_replay_buffer import (
    EpisodicReplayBuffer,
    StatefulEpisodicReplayBuffer,
)
from tf_agents.replay_buffers.py_uniform_replay_buffer import PyUniformReplayBuffer
from tf_agents.train import actor
from tf_agents.train.learner import Learner
from tf_agents.trajectories import trajectory
from tf_agents.utils import common

import specbridge as sb
from tests.mismatch.mistakes.setting import (
    VECTOR,
    adapted,
    dqn,
    mistake,
    specs_of,
    stock_buffer,
    usual,
    vector_env,
    zeros,
)
from tests.support.agents import PPO, SAC, collect, make_agent
from tests.support.envs import SamplingEnv, ScriptedEnv


@mistake("batch_size")
def buffer_of_another_batch_size(fixed):
    collect(adapted(), usual().collect_policy, stock_buffer(1 if fixed else 32), 1)


@mistake("batch_size")
def buffer_of_another_batch_size_in_a_graph(fixed):
    collect(adapted(), usual().collect_policy, stock_buffer(1 if fixed else 32), 1, graph=True)


@mistake("agent.collect_data_spec")
def tuple_as_a_data_spec(fixed):
    spec = usual().collect_data_spec
    collect(
        adapted(),
        usual().collect_policy,
        stock_buffer(spec=spec if fixed else (spec.observation, spec.action)),
        1,
    )


@mistake("agent.collect_data_spec")
def time_step_spec_as_a_data_spec(fixed):
    collect(
        adapted(),
        usual().collect_policy,
        stock_buffer(spec=None if fixed else usual().time_step_spec),
        1,
    )


@mistake("agent.collect_policy")
def ppo_buffer_filled_by_a_random_policy(fixed):
    agent = make_agent(PPO, env := adapted())
    collect(
        env,
        agent.collect_policy if fixed else RandomTFPolicy(*specs_of(env)),
        stock_buffer(spec=agent.collect_data_spec),
        1,
    )


@mistake("batch axis|make_replay_buffer")
def py_driver_into_a_stock_buffer(fixed):
    env = sb.to_py_env(SamplingEnv())
    buffer = sb.make_replay_buffer(usual(), env) if fixed else stock_buffer()
    PyDriver(env, PyTFEagerPolicy(usual().collect_policy), [buffer.add_batch], max_steps=1).run(
        env.reset()
    )


@mistake("[Cc]ollect")
def sample_from_too_few_steps(fixed):
    next(iter(stock_buffer(steps=2 if fixed else 1).as_dataset(4, 2)))


@mistake("tuple")
def list_in_a_data_spec(fixed):
    stock_buffer(spec=(tuple if fixed else list)([tf.TensorSpec(())] * 2)).as_dataset()


@mistake("max_length")
def checkpoint_of_another_size(fixed):
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(buffer=stock_buffer(max_length=10)).write(f"{folder}/x")
        tf.train.Checkpoint(buffer=stock_buffer(max_length=10 if fixed else 20)).read(path)


@mistake("num_steps")
def training_without_a_time_axis(fixed):
    usual().train(stock_buffer(steps=3).get_next(4, 2 if fixed else None)[0])


@mistake("num_steps=2")
def training_on_longer_windows(fixed):
    usual().train(stock_buffer(steps=3).get_next(4, 2 if fixed else 3)[0])


@mistake("unpack")
def training_on_the_pair_of_a_dataset(fixed):
    element = stock_buffer(steps=3).get_next(4, 2)
    usual().train(element[0] if fixed else element)


@mistake("Trajectory")
def training_on_a_time_step(fixed):
    usual().train(zeros(usual().collect_data_spec if fixed else usual().time_step_spec, 4, 2))


@mistake("batch_size=env.batch_size")
def metric_of_another_batch_size(fixed):
    env = sb.to_tf_env(gym.vector.SyncVectorEnv([SamplingEnv] * 3))
    DynamicStepDriver(
        env, usual().policy, [tf_metrics.AverageReturnMetric(batch_size=3 if fixed else 1)]
    ).run()


@mistake("tf_metrics")
def python_metric_in_a_graph(fixed):
    metric = (tf_metrics if fixed else py_metrics).AverageReturnMetric()
    tf.function(DynamicStepDriver(adapted(), usual().policy, [metric]).run)()


@mistake("buffer.add_batch")
def buffer_itself_as_an_observer(fixed):
    buffer = stock_buffer()
    DynamicStepDriver(adapted(), usual().policy, [buffer.add_batch if fixed else buffer]).run()


@mistake("to_tf_env")
def python_environment_for_a_dynamic_driver(fixed):
    env = (sb.to_tf_env if fixed else sb.to_py_env)(SamplingEnv())
    DynamicStepDriver(env, usual().policy).run()


@mistake("scale.*check_env")
def nan_loss(fixed):
    tf.keras.utils.set_random_seed(0)
    env = sb.to_tf_env(
        ScriptedEnv(
            s.Box(0, np.inf, (3,)), lambda _: [3 if fixed else 30_000] * 3, action_space=VECTOR
        )
    )
    agent = make_agent(SAC, env)
    collect(env, agent.collect_policy, buffer := stock_buffer(spec=agent.collect_data_spec), 4)
    agent.train(buffer.get_next(4, 2)[0])


@mistake("rename 'feul' to 'fuel'|same keys")
def misspelt_key(fixed):
    tf.nest.assert_same_structure({"fuel": 1}, {"fuel" if fixed else "feul": 1})


@mistake("tuple")
def list_for_a_tuple(fixed):
    tf.nest.assert_same_structure((1,), (1,) if fixed else [1])


@mistake("nest")
def array_for_a_nest(fixed):
    tree.assert_same_structure({"a": 1}, {"a": 1} if fixed else np.ones(1))


@mistake("leaves")
def packing_too_few(fixed):
    tf.nest.pack_sequence_as({"a": 1, "b": 2}, [1, 2] if fixed else [1])


@mistake("tensor specs.*agent.collect_data_spec")
def array_specs_for_a_tensor_buffer(fixed):
    stock_buffer(spec=None if fixed else specs.tensor_spec.to_array_spec(usual().collect_data_spec))


@mistake("to_array_spec")
def tensor_specs_for_a_python_buffer(fixed):
    spec = usual().collect_data_spec
    PyUniformReplayBuffer(specs.tensor_spec.to_array_spec(spec) if fixed else spec, 10)


@mistake("one environment.*make_replay_buffer")
def batch_for_a_python_buffer(fixed):
    spec = usual().collect_data_spec
    env = sb.to_py_env(gym.vector.SyncVectorEnv([lambda: SamplingEnv(VECTOR)] * 2))
    stock = PyUniformReplayBuffer(specs.tensor_spec.to_array_spec(spec), 10)
    steps = tf.nest.map_structure(np.array, zeros(spec, 2))
    (sb.make_replay_buffer(usual(), env) if fixed else stock).add_batch(steps)


@mistake("batch_size=1")
def batch_size_of_a_single_environment(fixed):
    stock_buffer(1 if fixed else adapted().pyenv.batch_size)


@mistake("lower max_length")
def buffer_larger_than_any_memory(fixed):
    stock_buffer(64, spec=tf.TensorSpec((84, 84, 4)), max_length=1 if fixed else 10**9)


@mistake("square brackets")
def observer_without_a_list(fixed):
    add = stock_buffer().add_batch
    DynamicStepDriver(adapted(), usual().policy, [add] if fixed else add).run()


@mistake("agent.collect_policy")
def agent_for_a_driver(fixed):
    DynamicStepDriver(adapted(), usual().collect_policy if fixed else usual()).run()


@mistake("call the class")
def class_for_a_metric(fixed):
    metric = tf_metrics.AverageReturnMetric
    DynamicStepDriver(adapted(), usual().policy, [metric() if fixed else metric]).run()


def drive_in_python(env, observer, **limit):
    PyDriver(env, RandomPyPolicy(*specs_of(env)), [observer], **limit).run(env.reset())


@mistake("py_metrics")
def tensor_metric_for_a_python_driver(fixed):
    drive_in_python(
        adapted().pyenv, (py_metrics if fixed else tf_metrics).AverageReturnMetric(), max_steps=2
    )


@mistake("max_steps=")
def python_driver_without_a_limit(fixed):
    drive_in_python(adapted().pyenv, id, **{"max_steps": 1} if fixed else {})


@mistake("env.pyenv")
def tensor_environment_for_an_actor(fixed):
    env, policy = adapted(), PyTFEagerPolicy(usual().policy)
    actor.Actor(env.pyenv if fixed else env, policy, tf.Variable(0), steps_per_run=1)


def transition():
    step = zeros(usual().time_step_spec, 1)
    return step, usual().policy.action(step), step


@mistake("whole PolicyStep")
def action_for_a_policy_step(fixed):
    step, choice, _ = transition()
    trajectory.from_transition(step, choice if fixed else choice.action, step)


@mistake("from_transition")
def transition_for_a_trajectory(fixed):
    stock_buffer().add_batch(trajectory.from_transition(*transition()) if fixed else transition())


@mistake("policy_info.*agent.collect_policy")
def policy_that_records_more(fixed):
    other = RandomTFPolicy(*specs_of(adapted()), emit_log_probability=True)
    collect(adapted(), usual().collect_policy if fixed else other, stock_buffer(), 1)


@mistake("iter\\(dataset\\)")
def training_on_the_dataset(fixed):
    dataset = stock_buffer(steps=3).as_dataset(4, 2)
    usual().train(next(iter(dataset))[0] if fixed else dataset)


@mistake("within the buffer's batch_size")
def pass_with_more_rows_than_the_buffer(fixed):
    buffer = stock_buffer(steps=3, dataset_drop_remainder=True)
    buffer.as_dataset(1 if fixed else 8, 2, single_deterministic_pass=True)


@mistake("StatefulEpisodicReplayBuffer")
def bare_episodic_buffer(fixed):
    buffer = EpisodicReplayBuffer(usual().collect_data_spec)
    collect(
        adapted(), usual().policy, StatefulEpisodicReplayBuffer(buffer, 1) if fixed else buffer, 1
    )


@mistake("leave env out")
def environment_in_a_checkpoint(fixed):
    with tempfile.TemporaryDirectory() as folder:
        common.Checkpointer(folder, agent=usual(), **{} if fixed else {"env": vector_env()})


def restore(saved_object, new_object):
    with tempfile.TemporaryDirectory() as folder:
        common.Checkpointer(folder, state=saved_object).save(1)
        common.Checkpointer(folder, state=new_object)


@mistake("int32 as it was")
def checkpoint_of_another_dtype(fixed):
    restore(tf.Variable(0), tf.Variable(0, dtype=tf.int32 if fixed else tf.int64))


@mistake("same layers")
def checkpoint_of_another_network(fixed):
    restore(dqn(adapted()), dqn(adapted(VECTOR if fixed else s.Box(0, 1, (5,)))))


def through_reverb(env, has_time_axis=True):
    reverb = pytest.importorskip("reverb")
    spec = dqn(TFPyEnvironment(vector_env())).collect_data_spec
    signature = specs.tensor_spec.add_outer_dim(spec) if has_time_axis else spec
    server = reverb.Server([reverb.Table.queue("steps", 100, signature=signature)])
    try:
        buffer = ReverbReplayBuffer(spec, "steps", 2, local_server=server)
        observer = ReverbAddTrajectoryObserver(buffer.py_client, "steps", 2)
        drive_in_python(env, observer, max_steps=5), observer.close()
        next(iter(buffer.as_dataset(2, 2)))
    finally:
        server.stop()


@mistake("add_outer_dim")
def reverb_signature_without_a_time_axis(fixed):
    through_reverb(vector_env(), has_time_axis=fixed)


@mistake("single PyEnvironment")
def batches_for_a_reverb_observer(fixed):
    through_reverb(vector_env() if fixed else BatchedPyEnvironment([vector_env()]))


@mistake("leaf 1.*to_py_env")
def wide_floats_for_reverb(fixed):
    env = vector_env(np.zeros(3))
    through_reverb(sb.to_py_env(env) if fixed else env)


@mistake("batch_size=env.batch_size")
def length_metric_of_another_batch_size(fixed):
    env = sb.to_tf_env(gym.vector.SyncVectorEnv([SamplingEnv] * 3))
    metric = tf_metrics.AverageEpisodeLengthMetric(batch_size=3 if fixed else 1)
    DynamicStepDriver(env, usual().policy, [metric]).run()


@mistake("in observers=")
def metric_as_a_transition_observer(fixed):
    where = {"observers" if fixed else "transition_observers": [tf_metrics.AverageReturnMetric()]}
    DynamicStepDriver(adapted(), usual().policy, **where).run()


def observe_in_a_graph(observer):
    env = sb.to_tf_env("CartPole-v1")
    common.function(DynamicEpisodeDriver(env, RandomTFPolicy(*specs_of(env)), [observer]).run)()


@mistake("tf.print")
def observer_that_reads_a_value(fixed):
    observe_in_a_graph(lambda step: tf.print(step.reward) if fixed else step.reward.numpy())


@mistake("return \\(\\)")
def observer_that_returns_none(fixed):
    observe_in_a_graph(lambda _: () if fixed else None)


@mistake("as_dataset gives")
def learner_on_experience_alone(fixed):
    agent = dqn(adapted(), train_step_counter=tf.Variable(0, dtype=tf.int64))
    pairs = stock_buffer(steps=3).as_dataset(4, 2)
    dataset = pairs if fixed else pairs.map(lambda experience, _: experience)
    with tempfile.TemporaryDirectory() as folder:
        Learner(folder, agent.train_step_counter, agent, lambda: dataset)


@mistake("batch_size=env.batch_size")
def python_metric_of_another_batch_size(fixed):
    env = sb.to_py_env(gym.make_vec("CartPole-v1", 3))
    drive_in_python(env, py_metrics.AverageReturnMetric(batch_size=3 if fixed else 1), max_steps=9)
