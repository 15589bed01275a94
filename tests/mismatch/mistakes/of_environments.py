"""Hand-written environments, `suite_gym` and the wrappers."""

import unittest.mock

import gym as old_gym
import gymnasium as gym
import numpy as np
import tensorflow as tf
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
from tf_agents.environments.utils import validate_py_environment
from tf_agents.system.default import multiprocessing_core
from tf_agents.trajectories import time_step as ts

import specbridge as sb
from tests.mismatch.mistakes.setting import (
    VECTOR,
    Custom,
    act_in,
    drive,
    mistake,
    vector_env,
)
from tests.support.agents import DQN
from tests.support.envs import SamplingEnv


@mistake("scalar.*shape \\(1,\\)")
def scalar_for_a_vector_of_one(fixed):
    act_in(Custom(np.int32([3] if fixed else 3)))


@mistake("int32.*int64|int64.*int32")
def wide_integers_in_a_graph(fixed):
    act_in(Custom(np.array([3], np.int32 if fixed else np.int64)), tf.function)


@mistake("float32.*float64|float64.*float32")
def wide_floats(fixed):
    act_in(Custom(np.zeros(2, np.float32 if fixed else float), specs.ArraySpec((2,), np.float32)))


@mistake("shape.*\\(1, 2\\)|shape.*\\(2,\\)")
def observation_of_another_length(fixed):
    act_in(Custom(np.zeros(2 if fixed else 3, "f"), specs.ArraySpec((2,), np.float32)))


@mistake("bound")
def observation_past_its_bound(fixed):
    validate_py_environment(Custom(np.int32([9 if fixed else 10])), 1)


@mistake("TimeStep|ts.restart")
def reset_that_returns_nothing(fixed):
    class Forgetful(Custom):
        def _reset(self):
            return super()._reset() if fixed else None

    act_in(Forgetful(np.int32([3])))


@mistake("ragged.*pad")
def ragged_observation(fixed):
    ts.restart(np.array([[1, 2], [3, 0] if fixed else [3]], np.int32))


@mistake("BoundedArraySpec|to_array_spec")
def gym_space_as_a_spec(fixed):
    TFPyEnvironment(Custom(np.zeros(3, "f"), sb.to_array_spec(VECTOR) if fixed else VECTOR))


@mistake("one number, or an array of")
def bounds_of_another_shape(fixed):
    specs.BoundedArraySpec((2,), np.float32, [0] * (2 if fixed else 3), 1)


@mistake("dtype that holds")
def bounds_past_the_dtype(fixed):
    specs.BoundedArraySpec((), np.int32 if fixed else np.uint8, 0, 999)


@mistake("minimum.*maximum")
def bounds_the_wrong_way_round(fixed):
    specs.BoundedArraySpec((), np.int32, *sorted([0, 5], reverse=not fixed))


@mistake("same options")
def batch_of_different_environments(fixed):
    BatchedPyEnvironment(
        [sb.to_py_env("CartPole-v1"), sb.to_py_env("CartPole-v1" if fixed else "Acrobot-v1")]
    )


@mistake("one action for each")
def too_few_actions_for_a_batch(fixed):
    env = BatchedPyEnvironment([suite_gym.load("CartPole-v1") for _ in range(3)])
    env.reset(), env.step(np.zeros(3 if fixed else 2, int))


@mistake("to_tf_env")
def gymnasium_environment_in_tf_py_environment(fixed):
    (sb.to_tf_env if fixed else TFPyEnvironment)(gym.make("CartPole-v1"))


@mistake("Gymnasium.*to_py_env")
def suite_gym_on_gymnasium(fixed):
    (sb.to_py_env if fixed else suite_gym.wrap_env)(gym.make("CartPole-v1"))


@mistake("\\(observation, info\\)")
def suite_gym_on_a_reset_that_returns_a_pair(fixed):
    class NewStyle(old_gym.Wrapper):
        def reset(self):
            observation = self.env.reset()
            return observation if fixed else (observation, {})

    suite_gym.wrap_env(NewStyle(old_gym.make("CartPole-v1"))).reset()


@mistake("five values")
def suite_gym_on_a_step_of_five_values(fixed):
    class NewStyle(old_gym.Wrapper):
        def step(self, action):
            *rest, info = self.env.step(action)
            return (*rest, info) if fixed else (*rest, False, info)

    env = suite_gym.wrap_env(NewStyle(old_gym.make("CartPole-v1")))
    env.reset(), env.step(np.array(0))


@mistake("Gymnasium.*to_py_env")
def suite_gym_on_an_id_of_gymnasium(fixed):
    if "Sampling-v0" not in gym.registry:
        gym.register("Sampling-v0", SamplingEnv)
    (sb.to_py_env if fixed else suite_gym.load)("Sampling-v0")


@mistake("for_agent")
def flatten_wrapper_on_mixed_dtypes(fixed):
    source = SamplingEnv(s.Dict(a=VECTOR, b=s.Discrete(2)))
    sb.to_py_env(source, for_agent=DQN) if fixed else wrappers.FlattenObservationsWrapper(
        sb.to_py_env(source)
    )


@mistake("for_agent")
def offset_wrapper_on_a_nest(fixed):
    source = SamplingEnv(None, s.Tuple([s.Discrete(2, start=1)] * 2))
    sb.to_py_env(source, for_agent=DQN) if fixed else wrappers.ActionOffsetWrapper(
        sb.to_py_env(source)
    )


@mistake("num_actions")
def discretize_wrapper_with_a_wrong_count(fixed):
    wrappers.ActionDiscretizeWrapper(
        sb.to_py_env(SamplingEnv(None, VECTOR)), [3] * (3 if fixed else 2)
    )


@mistake("underscore")
def methods_without_the_underscore(fixed):
    names = ["_reset", "_step"] if fixed else ["reset", "step"]
    type(
        "Own", (PyEnvironment,), dict.fromkeys([*names, "observation_spec", "action_spec"], print)
    )()


@mistake("super\\(\\).__init__")
def environment_that_is_not_set_up(fixed):
    env = vector_env()
    if not fixed:
        del env._current_time_step
    env.step(0)


@mistake("with the comma")
def number_for_a_shape(fixed):
    specs.BoundedArraySpec((3,) if fixed else 3, np.float32, 0, 1)


@mistake("that TFPyEnvironment wraps")
def tensor_environment_to_validate(fixed):
    validate_py_environment(vector_env() if fixed else TFPyEnvironment(vector_env()), 1)


@mistake("None.*batch axis")
def open_size_in_a_spec(fixed):
    act_in(Custom(np.zeros(3, "f"), specs.ArraySpec((3,) if fixed else (None, 3), np.float32)))


@mistake("int8.*int32")
def narrow_integers(fixed):
    dtype = np.int32 if fixed else np.int8
    act_in(Custom(np.zeros(3, dtype), specs.BoundedArraySpec((3,), dtype, 0, 5)))


@mistake("TimeStep.*ts.transition")
def step_in_the_style_of_gym(fixed):
    act_in(vector_env(**{} if fixed else {"_step": lambda env, _: (env.value, 1.0, False, {})}))


@mistake("TimeStep.*ts.restart")
def reset_that_returns_the_observation(fixed):
    act_in(vector_env(**{} if fixed else {"_reset": lambda env: env.value}))


@mistake("TimeStep.*every branch")
def step_that_returns_nothing(fixed):
    validate_py_environment(vector_env(**{} if fixed else {"_step": lambda *_: None}), 1)


def reset_with_keys(keys, wrap):
    leaf = specs.ArraySpec((), np.float32)
    wrap(
        TFPyEnvironment(Custom(dict.fromkeys(keys, np.float32(0)), {"a": leaf, "b": leaf})).reset
    )()


@mistake("add 'b'|lacks a key")
def missing_key(fixed):
    reset_with_keys("ab" if fixed else "a", lambda f: f)


@mistake("missing or extra key")
def extra_key_in_a_graph(fixed):
    reset_with_keys("ab" if fixed else "abc", tf.function)


@mistake("list.*np.array")
def list_for_an_observation(fixed):
    act_in(vector_env(None if fixed else [0.0] * 3))


@mistake("3 inputs.*1,5.*observation_spec")
def observation_of_another_length_in_a_graph(fixed):
    drive(vector_env(np.zeros(3 if fixed else 5, "f")), graph=True)


@mistake("scalar for shape \\(1,\\)")
def scalar_for_a_vector_of_one_in_a_graph(fixed):
    drive(Custom(np.int32([3] if fixed else 3)), graph=True)


def paying(reward):
    return vector_env(_step=lambda env, _: ts.transition(env.value, reward))


@mistake("float\\(reward\\)")
def array_for_a_reward(fixed):
    drive(paying(1.0 if fixed else np.ones(1)))


@mistake("float reward")
def array_for_a_reward_in_a_graph(fixed):
    drive(paying(1.0 if fixed else np.ones(1)), graph=True)


@mistake("float reward")
def none_for_a_reward(fixed):
    drive(paying(1.0 if fixed else None))


@mistake("ts.transition")
def time_step_made_by_hand(fixed):
    by_hand = {"_step": lambda env, _: ts.TimeStep(*map(np.array, (1, 1.0, 1.0)), env.value)}
    drive(vector_env(**{} if fixed else by_hand))


@mistake("int\\(action\\)")
def action_as_a_key(fixed):
    def step(env, action):
        return ts.transition(env.value, {0: 1.0, 1: 2.0}[int(action) if fixed else action])

    act_in(vector_env(_step=step))


@mistake("ArraySpec")
def tensor_spec_in_a_python_environment(fixed):
    TFPyEnvironment(Custom(None, (specs.ArraySpec if fixed else tf.TensorSpec)((3,), np.float32)))


@mistake("to_py_env")
def wrapper_on_a_gym_environment(fixed):
    env = old_gym.make("CartPole-v1")
    TFPyEnvironment(wrappers.TimeLimit(sb.to_py_env(env) if fixed else env, 10))


@mistake("an id.*to_py_env")
def environment_for_an_id(fixed):
    (sb.to_py_env if fixed else suite_gym.load)(old_gym.make("CartPole-v1"))


@mistake("set observation_space")
def gym_environment_without_a_space(fixed):
    names = ["action_space", "observation_space"][: 1 + fixed]
    suite_gym.wrap_env(
        type("Own", (old_gym.Env,), dict.fromkeys(names, old_gym.spaces.Discrete(2)))()
    )


@mistake("BatchedPyEnvironment")
def environments_for_their_makers(fixed):
    (BatchedPyEnvironment if fixed else ParallelPyEnvironment)([vector_env(), vector_env()])


@mistake("make_env\\(\\) for")
def makers_for_their_environments(fixed):
    BatchedPyEnvironment([vector_env() if fixed else vector_env for _ in range(2)])


def step_once(name, action):
    env = suite_gym.load(name)
    env.reset(), env.step(np.array(action))


@mistake("one action")
def scores_for_an_action(fixed):
    step_once("CartPole-v1", 1 if fixed else [0.2, 0.8])


@mistake("within env.action_spec")
def action_out_of_range(fixed):
    step_once("CartPole-v1", 1 if fixed else 3)


@mistake("shape of env.action_spec")
def scalar_for_a_continuous_action(fixed):
    step_once("Pendulum-v1", [0.5] if fixed else 0.5)


@mistake("env.seed")
def seed_for_reset(fixed):
    env = suite_gym.load("CartPole-v1")
    (env.seed(0), env.reset()) if fixed else env.reset(seed=0)


@mistake("outermost wrapper")
def action_of_another_shape_for_a_wrapper(fixed):
    env = wrappers.ActionDiscretizeWrapper(sb.to_py_env(SamplingEnv(None, VECTOR)), 3)
    env.reset(), env.step(np.zeros(3 if fixed else 2, np.int32))


@mistake("choose them from")
def filter_on_a_key_that_is_not_there(fixed):
    env = sb.to_py_env(SamplingEnv(s.Dict(a=VECTOR)))
    wrappers.FlattenObservationsWrapper(env, observations_allowlist=["a" if fixed else "b"])


@mistake("four values.*truncated")
def old_step_under_a_gymnasium_wrapper(fixed):
    class Own(SamplingEnv):
        def step(self, action):
            return super().step(action)[: 4 + fixed]

    env = gym.wrappers.TimeLimit(Own(), 5)
    env.reset(), env.step(0)


@mistake("reset\\(\\) first")
def time_step_before_the_first_reset(fixed):
    env = vector_env()
    return fixed and env.reset(), env.current_time_step()


@mistake("make_vec")
def parallel_environments_without_set_up(fixed):
    if fixed:
        return sb.to_tf_env(gym.make_vec("CartPole-v1", 2))
    # Another test may have set it up.
    with unittest.mock.patch.object(multiprocessing_core, "_INITIALIZED", [False]):
        return ParallelPyEnvironment([vector_env] * 2)


@mistake("np.float32")
def python_float_in_a_graph(fixed):
    drive(Custom(np.float32(1) if fixed else 1.0, specs.ArraySpec((), np.float32)), graph=True)


@mistake("number in every entry")
def none_within_an_observation(fixed):
    act_in(vector_env(None if fixed else np.array([0.0, None, 1.0])))


@mistake("leave out ActionRepeat")
def one_repeat(fixed):
    return vector_env() if fixed else wrappers.ActionRepeat(vector_env(), 1)


@mistake("add 'b'|member of observation_space")
def gym_observation_without_a_key(fixed):
    class Own(old_gym.Env):
        action_space = old_gym.spaces.Discrete(2)
        observation_space = old_gym.spaces.Dict(a=action_space, b=action_space)

        def reset(self):
            return dict.fromkeys("ab" if fixed else "a", 0)

    suite_gym.wrap_env(Own()).reset()


@mistake("same shape")
def number_and_array_as_bounds(fixed):
    act_in(
        Custom(
            np.int32([0, 0]), specs.BoundedArraySpec((2,), np.int32, [0, 0] if fixed else 0, [3, 4])
        )
    )


@mistake("rename the spec")
def space_in_the_name_of_a_spec(fixed):
    drive(
        Custom(np.float32(0), specs.ArraySpec((), np.float32, "speed" if fixed else "top speed")),
        graph=True,
    )


@mistake("no reward")
def reward_for_a_restart(fixed):
    vector_env(_reset=lambda env: ts.restart(env.value, *[0.0] * (not fixed))).reset()


@mistake("wrap gymnasium.make")
def gymnasium_wrapper_for_suite_gym(fixed):
    wrapper = gym.wrappers.RecordEpisodeStatistics
    if fixed:
        return sb.to_py_env(wrapper(gym.make("CartPole-v1")))
    return suite_gym.load("CartPole-v1", gym_env_wrappers=[wrapper])


@mistake("ts.transition\\(observation, reward\\)")
def transition_without_a_reward(fixed):
    act_in(vector_env(_step=lambda env, _: ts.transition(env.value, *[1.0] * fixed)))


@mistake("ts.truncation")
def termination_with_a_discount(fixed):
    end = ts.truncation if fixed else ts.termination
    act_in(vector_env(_step=lambda env, _: end(env.value, 1.0, 0.5)))


@mistake("one action for each")
def two_actions_for_one_environment(fixed):
    env = TFPyEnvironment(vector_env())
    env.reset(), env.step(tf.constant([0] if fixed else [0, 1]))


@mistake("TimeStep.*ts.restart")
def reset_in_the_style_of_gymnasium_in_a_graph(fixed):
    drive(vector_env(**{} if fixed else {"_reset": lambda env: (env.value, {})}), graph=True)
