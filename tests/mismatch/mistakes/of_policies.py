"""Live and loaded policies."""

import functools
import tempfile

import numpy as np
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents.environments import (
    TFPyEnvironment,
    suite_gym,
)
from tf_agents.policies import PolicySaver, PyTFEagerPolicy, SavedModelPyTFEagerPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.policies.tf_py_policy import TFPyPolicy
from tf_agents.trajectories import PolicyStep
from tf_agents.trajectories import time_step as ts

import specbridge as sb
from tests.mismatch.mistakes.setting import (
    VECTOR,
    adapted,
    mistake,
    saved,
    specs_of,
    usual,
    zeros,
)
from tests.support.agents import DQN, make_agent
from tests.support.envs import SamplingEnv


@mistake("TimeStep")
def bare_array_for_a_policy(fixed):
    observation = tf.zeros([1, 3])
    usual().policy.action(ts.restart(observation, 1) if fixed else observation)


@mistake("policy_state")
def recurrent_policy_without_state(fixed):
    policy = usual(True).policy
    policy.action(zeros(policy.time_step_spec, 1), *[policy.get_initial_state(1)] * fixed)


@mistake("PyTFEagerPolicy|to_tf_env")
def arrays_for_an_eager_policy(fixed):
    policy = PyTFEagerPolicy(usual().policy) if fixed else usual().policy
    policy.action(sb.to_py_env(SamplingEnv()).reset())


@mistake("observation.*batch")
def observation_without_a_batch_axis(fixed):
    usual().policy.action(ts.restart(tf.zeros([1, 3] if fixed else [3]), 1))


@mistake("unpack")
def reset_pair_as_an_observation(fixed):
    observation = tf.zeros([1, 3])
    usual().policy.action(
        zeros(usual().time_step_spec, 1)._replace(
            observation=observation if fixed else (observation, {})
        )
    )


@mistake("\\.action")
def policy_step_for_an_action(fixed):
    env = TFPyEnvironment(suite_gym.load("CartPole-v1"))
    choice = RandomTFPolicy(*specs_of(env), emit_log_probability=True).action(env.reset())
    env.step(choice.action if fixed else choice)


@mistake("batch axis")
def saved_policy_without_a_batch_axis(fixed):
    saved().action(zeros(usual().time_step_spec, *[1] * fixed))


@mistake("observation.*float32.*float64")
def saved_policy_on_float64(fixed):
    saved().action(ts.restart(tf.zeros([1, 3], tf.float32 if fixed else tf.float64), 1))


@mistake("observation.*shape")
def saved_policy_on_another_length(fixed):
    saved().action(ts.restart(tf.zeros([1, 3 if fixed else 5]), 1))


@mistake("TimeStep")
def bare_array_for_a_saved_policy(fixed):
    observation = tf.zeros([1, 3])
    saved().action(ts.restart(observation, 1) if fixed else observation)


@mistake("policy_state")
def saved_recurrent_policy_without_state(fixed):
    policy = saved(True)
    policy.action(zeros(usual().time_step_spec, 1), *[policy.get_initial_state(1)] * fixed)


@mistake("save_policy")
def space_in_a_key_for_policy_saver(fixed):
    env = adapted(s.Dict({"a b": VECTOR, "c": VECTOR}))
    agent = make_agent(DQN, env, combine=True)
    with tempfile.TemporaryDirectory() as folder:
        sb.save_policy(agent, folder, env=env) if fixed else PolicySaver(agent.policy).save(folder)


@mistake("get_initial_state\\(env.batch_size\\)")
def state_of_another_batch_size(fixed):
    policy = usual(True).policy
    policy.action(zeros(policy.time_step_spec, 1), policy.get_initial_state(1 if fixed else 4))


@mistake("one batch axis")
def window_for_a_policy(fixed):
    usual().collect_policy.action(zeros(usual().time_step_spec, *[4] * (1 if fixed else 2)))


@mistake("agent.policy")
def agent_for_policy_saver(fixed):
    PolicySaver(usual().policy if fixed else usual())


@mistake("agent.train_step_counter")
def number_for_the_saved_step(fixed):
    PolicySaver(usual().policy, train_step=usual().train_step_counter if fixed else 0)


@mistake("leave out TFPyPolicy")
def tensor_policy_wrapped_as_one(fixed):
    return usual().policy if fixed else TFPyPolicy(usual().policy)


def with_saved(read):
    with tempfile.TemporaryDirectory() as folder:
        PolicySaver(usual().policy).save(folder)
        read(folder)


@mistake("load_specs_from_pbtxt=True")
def specs_of_a_loaded_policy(fixed):
    load = functools.partial(SavedModelPyTFEagerPolicy, load_specs_from_pbtxt=True)
    with_saved(lambda folder: (load if fixed else tf.saved_model.load)(folder).time_step_spec)


@mistake("load_specs_from_pbtxt=True")
def loaded_policy_without_specs(fixed):
    with_saved(lambda folder: SavedModelPyTFEagerPolicy(folder, load_specs_from_pbtxt=fixed))


@mistake("batch_size=1")
def initial_state_without_a_batch_size(fixed):
    saved(True).get_initial_state(**{"batch_size": 1} if fixed else {})


@mistake("action\\(time_step\\)")
def observation_alone_for_a_signature(fixed):
    step = zeros(usual().time_step_spec, 1)
    saved().action(step) if fixed else saved().signatures["action"](observation=step.observation)


@mistake("array itself")
def dict_for_a_saved_policy_of_an_array(fixed):
    observation = tf.zeros([1, 3])
    saved().action(ts.restart(observation if fixed else {"x": observation}, 1))


@mistake("policy_state.*get_initial_state", shows_in_text=False)
def none_for_the_state(fixed):
    policy = usual(True).collect_policy
    policy.action(zeros(policy.time_step_spec, 1), policy.get_initial_state(1) if fixed else None)


@mistake("policy_state.*shape")
def state_of_another_size_for_a_saved_policy(fixed):
    state = saved(True).get_initial_state(1) if fixed else [tf.zeros([1, 99])] * 2
    saved(True).action(zeros(usual().time_step_spec, 1), state)


@mistake("\\.action\\)")
def policy_step_for_a_gym_environment(fixed):
    env = suite_gym.load("CartPole-v1")
    env.reset(), env.step(np.array(0) if fixed else PolicyStep(np.array(0)))
