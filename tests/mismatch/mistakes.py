"""Mistakes that users make with stock TF-Agents. Each runs as it was made, or with its fix."""

import functools
import tempfile

import gym as old_gym
import gymnasium as gym
import numpy as np
import tensorflow as tf
import tree
from gymnasium import spaces as s
from tf_agents import agents, specs
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFPyEnvironment,
    suite_gym,
    wrappers,
)
from tf_agents.environments.utils import validate_py_environment
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.networks import Sequential
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver, PyTFEagerPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.trajectories import time_step as ts

import specbridge as sb
from tests.support.agents import DQN, PPO, SAC, collect, make_agent
from tests.support.envs import SamplingEnv, ScriptedEnv

MISTAKES = {}
Adam, layers = tf.keras.optimizers.Adam, tf.keras.layers
VECTOR, PIXELS = s.Box(-1, 1, (3,)), s.Box(0, 255, (6, 6, 3), np.uint8)


def mistake(words):
    """`words` is a pattern that the diagnosis must hold: the cause, and the fix that is applied."""
    return lambda function: MISTAKES.setdefault(function.__name__, (function, words))[0]


def adapted(observations=VECTOR, actions=None, **options):
    return sb.to_tf_env(SamplingEnv(observations, actions), **options)


def specs_of(env):
    return env.time_step_spec(), env.action_spec()


def zeros(spec, *outer):
    return tf.nest.map_structure(lambda x: tf.zeros((*outer, *x.shape), x.dtype), spec)


def dqn(env, network=None, **options):
    network = network or QNetwork(env.observation_spec(), env.action_spec())
    return DQN(*specs_of(env), network, Adam(), **options)


@functools.cache
def usual(recurrent=False):
    return make_agent(DQN, adapted(), recurrent=recurrent)


@functools.cache
def saved(recurrent=False):
    with tempfile.TemporaryDirectory() as folder:
        PolicySaver(usual(recurrent).policy).save(folder)
        return tf.saved_model.load(folder)


def stock_buffer(batch_size=1, steps=0, spec=None, **options):
    buffer = TFUniformReplayBuffer(spec or usual().collect_data_spec, batch_size, **options)
    for _ in range(steps):
        buffer.add_batch(zeros(buffer.data_spec, batch_size))
    return buffer


class Custom(PyEnvironment):
    """A hand-written environment that observes `value`, whatever its specs say."""

    def __init__(self, value, spec=None, action=None):
        super().__init__(handle_auto_reset=True)
        self.value, self.spec = value, spec or specs.BoundedArraySpec((1,), np.int32, 0, 9)
        self.action = action or specs.BoundedArraySpec((), np.int32, 0, 1)

    def observation_spec(self):
        return self.spec

    def action_spec(self):
        return self.action

    def _reset(self):
        return ts.restart(self.value)

    def _step(self, action):
        return ts.termination(self.value, 1.0)


def act_in(source, wrap=lambda f: f):
    env = TFPyEnvironment(source)
    policy = dqn(env).policy
    wrap(lambda: env.step(policy.action(env.reset()).action))()


# Hand-written environments.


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


# suite_gym and the wrappers.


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


# Building networks and agents.


def dqn_on(actions, fixed):
    dqn(adapted(VECTOR, actions, for_agent=DQN if fixed else None))


@mistake("action.*for_agent=DqnAgent")
def dqn_on_an_action_of_shape_1(fixed):
    dqn_on(s.MultiDiscrete([3]), fixed)


@mistake("action.*for_agent=DqnAgent")
def dqn_on_an_action_of_shape_4(fixed):
    dqn_on(s.MultiBinary(4), fixed)


@mistake("action.*for_agent=DqnAgent")
def dqn_on_two_actions(fixed):
    dqn_on(s.Tuple([s.Discrete(2)] * 2), fixed)


@mistake("from 0.*for_agent=DqnAgent")
def dqn_on_actions_from_one(fixed):
    source = Custom(np.int32([1]), action=specs.BoundedArraySpec((), np.int32, 1, 3))
    dqn(sb.to_tf_env(source, for_agent=DQN if fixed else None))


@mistake("SAC")
def dqn_on_continuous_actions(fixed):
    env = adapted(VECTOR, s.Box(-2, 2, (1,)))
    make_agent(SAC, env) if fixed else dqn(env)


@mistake("action.*for_agent=PPOAgent")
def ppo_on_parts_of_different_sizes(fixed):
    make_agent(PPO, adapted(VECTOR, s.MultiDiscrete([2, 3]), for_agent=PPO if fixed else None))


def train_ppo(env):
    agent = make_agent(PPO, env)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 1)
    collect(env, agent.collect_policy, buffer, 7)
    agent.train(buffer.gather_all())


@mistake("action.*for_agent=PPOAgent")
def ppo_on_an_action_of_shape_1(fixed):
    train_ppo(adapted(VECTOR, s.MultiDiscrete([3]), for_agent=PPO if fixed else None))


@mistake("action.*for_agent=PPOAgent")
def ppo_on_an_action_of_shape_4(fixed):
    train_ppo(adapted(VECTOR, s.MultiDiscrete([3] * 4), for_agent=PPO if fixed else None))


@mistake("action.*for_agent=SacAgent")
def critic_on_two_actions(fixed):
    env = adapted(VECTOR, s.Dict(a=VECTOR, b=VECTOR), for_agent=SAC if fixed else None)
    CriticNetwork((env.observation_spec(), env.action_spec()))


@mistake("observation.*for_agent=SacAgent")
def critic_on_two_observations(fixed):
    env = adapted(s.Dict(a=VECTOR, b=VECTOR), VECTOR, for_agent=SAC if fixed else None)
    CriticNetwork((env.observation_spec(), env.action_spec()))


@mistake("DqnAgent")
def sac_on_discrete_actions(fixed):
    env = adapted()
    actor = ActorDistributionNetwork(env.observation_spec(), env.action_spec())
    critic = CriticNetwork((env.observation_spec(), env.action_spec()))
    dqn(env) if fixed else SAC(*specs_of(env), critic, actor, Adam(), Adam(), Adam())


@mistake("DqnAgent")
def deterministic_actor_on_discrete_actions(fixed):
    env = adapted()
    dqn(env) if fixed else ActorNetwork(env.observation_spec(), env.action_spec())


@mistake("action.*float32")
def actor_on_float64_actions(fixed):
    source = Custom(np.int32([1]), action=specs.BoundedArraySpec((2,), np.float64, 0, 1))
    env = sb.to_tf_env(source, for_agent=PPO if fixed else None)
    ActorDistributionNetwork(env.observation_spec(), env.action_spec()).create_variables()


def q_network(env, **options):
    network = QNetwork(env.observation_spec(), env.action_spec(), **options)
    return dqn(env, network).policy.action(env.reset())


@mistake("observation.*uint8.*make_preprocessing")
def bytes_into_a_convolution(fixed):
    env = adapted(PIXELS)
    q_network(env, conv_layer_params=[(4, 2, 1)]) if not fixed else q_network(
        env, **sb.make_preprocessing(env)
    )


@mistake("channel.*make_preprocessing")
def picture_without_channels_into_a_convolution(fixed):
    env = adapted(s.Box(0, 1, (6, 6)))
    q_network(env, conv_layer_params=[(4, 2, 1)]) if not fixed else q_network(
        env, **sb.make_preprocessing(env)
    )


@mistake("make_preprocessing")
def picture_smaller_than_the_kernel(fixed):
    env = adapted(s.Box(0, 1, (4, 40, 40)))
    q_network(env, conv_layer_params=[(4, 8, 4)]) if not fixed else q_network(
        env, **sb.make_preprocessing(env)
    )


@mistake("combiner.*make_preprocessing")
def dict_without_a_combiner(fixed):
    env = adapted(s.Dict(a=VECTOR, b=VECTOR))
    q_network(env, **sb.make_preprocessing(env) if fixed else {})


@mistake("preprocessing_layers.*make_preprocessing")
def combiner_without_layers(fixed):
    env = adapted(s.Dict(a=VECTOR, b=VECTOR))
    q_network(
        env,
        **sb.make_preprocessing(env) if fixed else {"preprocessing_combiner": layers.Concatenate()},
    )


@mistake("make_preprocessing")
def dict_of_one_key_without_layers(fixed):
    env = adapted(s.Dict(a=VECTOR))
    q_network(env, **sb.make_preprocessing(env) if fixed else {})


@mistake("Flatten")
def combiner_on_different_ranks(fixed):
    own = {key: layers.Flatten() if fixed else layers.Activation("linear") for key in "ab"}
    q_network(
        adapted(s.Dict(a=VECTOR, b=s.Box(0, 1, (2, 2)))),
        preprocessing_layers=own,
        preprocessing_combiner=layers.Concatenate(),
    )


@mistake("rename 'c' to 'b'|same keys")
def layers_under_other_keys(fixed):
    own = {key: layers.Flatten() for key in ("ab" if fixed else "ac")}
    q_network(
        adapted(s.Dict(a=VECTOR, b=VECTOR)),
        preprocessing_layers=own,
        preprocessing_combiner=layers.Concatenate(),
    )


@mistake("Flatten")
def dense_layers_on_a_board(fixed):
    dqn(adapted(s.Box(0, 1, (3, 3))), Sequential([*[layers.Flatten()] * fixed, layers.Dense(2)]))


@mistake("Dense\\(2\\)")
def last_layer_of_another_size(fixed):
    dqn(adapted(), Sequential([layers.Dense(2 if fixed else 5)]))


@mistake("scalar.*for_agent")
def dense_layer_on_a_scalar(fixed):
    dqn(adapted(s.Discrete(4), for_agent=DQN if fixed else None), Sequential([layers.Dense(2)]))


@mistake("input_shape|new network")
def layer_built_for_another_input(fixed):
    first = layers.Dense(2)
    first.build((None, 3 if fixed else 5))
    dqn(adapted(), Sequential([first]))


@mistake("mask.*network_observation_spec")
def network_built_on_the_mask_too(fixed):
    env = adapted(
        s.Dict(x=VECTOR, legal=s.Box(1, 1, (2,), np.int32)), for_agent=DQN, action_mask="legal"
    )
    spec = env.network_observation_spec() if fixed else env.observation_spec()
    options = (
        {}
        if fixed
        else {
            "preprocessing_layers": {k: layers.Flatten() for k in spec},
            "preprocessing_combiner": layers.Concatenate(),
        }
    )
    dqn(
        env,
        QNetwork(spec, env.action_spec(), **options),
        observation_and_action_constraint_splitter=env.mask_splitter,
    )


@mistake("tf_agents.networks.Sequential")
def keras_model_as_a_network(fixed):
    dqn(adapted(), (Sequential if fixed else tf.keras.Sequential)([layers.Dense(2)]))


@mistake("time_step_spec\\(\\)")
def observation_spec_for_the_time_step_spec(fixed):
    env = adapted()
    RandomTFPolicy(env.time_step_spec() if fixed else env.observation_spec(), env.action_spec())


@mistake("CategoricalQNetwork")
def c51_with_a_plain_q_network(fixed):
    env = adapted()
    make_agent(agents.CategoricalDqnAgent, env) if fixed else agents.CategoricalDqnAgent(
        *specs_of(env), QNetwork(env.observation_spec(), env.action_spec()), Adam()
    )


@mistake("n_step_update=1")
def recurrent_dqn_with_several_steps(fixed):
    make_agent(DQN, adapted(), recurrent=True, n_step_update=1 if fixed else 3)


@mistake("ActorDistributionNetwork")
def ppo_with_an_actor_that_gives_numbers(fixed):
    env = adapted(VECTOR, VECTOR)
    actor = (ActorDistributionNetwork if fixed else ActorNetwork)(
        env.observation_spec(), env.action_spec()
    )
    PPO(*specs_of(env), Adam(), actor, make_agent(PPO, env)._value_net)


@mistake("create_variables")
def variables_of_a_network_that_is_not_built(fixed):
    network = QNetwork(adapted().observation_spec(), adapted().action_spec())
    return fixed and network.create_variables(), network.variables


# Policies.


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


# Stock buffers, drivers and metrics.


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


# Nests.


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
