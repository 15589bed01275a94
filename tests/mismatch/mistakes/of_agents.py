"""Building and training agents."""

import tempfile

import numpy as np
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents import agents, specs
from tf_agents.agents.behavioral_cloning.behavioral_cloning_agent import BehavioralCloningAgent
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import (
    TFPyEnvironment,
)
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.policies.gaussian_policy import GaussianPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.train.ppo_learner import PPOLearner
from tf_agents.utils import common

import specbridge as sb
from tests.mismatch.mistakes.setting import (
    VECTOR,
    Adam,
    Custom,
    adapted,
    dqn,
    mistake,
    specs_of,
    stock_buffer,
    train_on_zeros,
    usual,
    zeros,
)
from tests.support.agents import DQN, PPO, SAC, collect, make_agent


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


def both_specs(env):
    return env.observation_spec(), env.action_spec()


@mistake("call it")
def methods_for_their_specs(fixed):
    env = adapted()
    QNetwork(*both_specs(env) if fixed else (env.observation_spec, env.action_spec))


@mistake("declare the action's bounds")
def action_without_bounds(fixed):
    dqn(TFPyEnvironment(Custom(None, action=None if fixed else specs.ArraySpec((), np.int32))))


@mistake("ActorDistributionNetwork")
def ppo_with_a_q_network(fixed):
    env = adapted()
    network = (ActorDistributionNetwork if fixed else QNetwork)(*both_specs(env))
    PPO(*specs_of(env), Adam(), network, ValueNetwork(env.observation_spec()))


@mistake("value_net=ValueNetwork")
def ppo_without_a_value_network(fixed):
    env = adapted()
    value = [ValueNetwork(env.observation_spec())] * fixed
    PPO(*specs_of(env), Adam(), ActorDistributionNetwork(*both_specs(env)), *value)


@mistake("action.*for_agent=PPOAgent")
def ppo_on_a_matrix_of_actions(fixed):
    train_ppo(adapted(VECTOR, s.Box(0, 1, (2, 2)), for_agent=PPO if fixed else None))


@mistake("by name")
def actor_and_critic_swapped(fixed):
    env = adapted(VECTOR, VECTOR)
    networks = [CriticNetwork(both_specs(env)), ActorDistributionNetwork(*both_specs(env))]
    SAC(*specs_of(env), *networks[:: 1 if fixed else -1], Adam(), Adam(), Adam())


@mistake("ActorNetwork")
def ddpg_with_an_actor_that_gives_a_distribution(fixed):
    env = adapted(VECTOR, VECTOR)
    network = (ActorNetwork if fixed else ActorDistributionNetwork)(*both_specs(env))
    train_on_zeros(
        agents.DdpgAgent(*specs_of(env), network, CriticNetwork(both_specs(env)), Adam(), Adam())
    )


@mistake("DqnAgent")
def noise_on_discrete_actions(fixed):
    env = adapted()
    dqn(env) if fixed else GaussianPolicy(RandomTFPolicy(*specs_of(env)))


@mistake("Adam\\(\\)")
def class_for_an_optimizer(fixed):
    env = adapted()
    train_on_zeros(DQN(*specs_of(env), QNetwork(*both_specs(env)), Adam() if fixed else Adam))


@mistake("new optimizer for each")
def one_optimizer_for_all_networks(fixed):
    env, shared = adapted(VECTOR, VECTOR), Adam()
    networks = ActorNetwork(*both_specs(env)), CriticNetwork(both_specs(env))
    train_on_zeros(agents.DdpgAgent(*specs_of(env), *networks, shared, Adam() if fixed else shared))


@mistake("tf.Variable")
def number_for_the_step_counter(fixed):
    train_on_zeros(
        dqn(adapted(), train_step_counter=tf.Variable(0, dtype=tf.int64) if fixed else 0)
    )


@mistake("dtype=tf.int64")
def narrow_step_counter_with_summaries(fixed):
    agent = dqn(adapted(), train_step_counter=tf.Variable(0, dtype=tf.int64 if fixed else tf.int32))
    with (
        tempfile.TemporaryDirectory() as folder,
        tf.summary.create_file_writer(folder).as_default(),
    ):
        common.function(agent.train)(zeros(agent.collect_data_spec, 4, 2))


@mistake("num_episodes")
def reinforce_on_part_of_an_episode(fixed):
    env = sb.to_tf_env("CartPole-v1")
    agent = make_agent(agents.ReinforceAgent, env)
    buffer = stock_buffer(spec=agent.collect_data_spec)
    driver = DynamicEpisodeDriver if fixed else DynamicStepDriver
    driver(env, agent.collect_policy, [buffer.add_batch]).run()
    agent.train(buffer.gather_all())


@mistake("more steps")
def ppo_on_one_step(fixed):
    train_on_zeros(make_agent(PPO, adapted()), 1, 2 if fixed else 1)


@mistake("batch size|sample_batch_size")
def training_on_one_window(fixed):
    usual().train(stock_buffer(steps=3).get_next(4 if fixed else None, 2)[0])


@mistake("epsilon_greedy=None")
def two_ways_to_explore(fixed):
    dqn(adapted(), boltzmann_temperature=1.0, epsilon_greedy=None if fixed else 0.1)


@mistake("actions from 0")
def training_on_actions_out_of_range(fixed):
    steps = zeros(usual().collect_data_spec, 4, 2)
    usual().train(steps._replace(action=steps.action + (1 if fixed else 5)))


@mistake("vector.*into one")
def vector_reward_for_dqn(fixed):
    spec = usual().time_step_spec._replace(reward=tf.TensorSpec(() if fixed else (2,)))
    network = QNetwork(spec.observation, usual().action_spec)
    train_on_zeros(DQN(spec, usual().action_spec, network, Adam()))


@mistake("for_agent=BehavioralCloningAgent")
def cloning_of_two_actions(fixed):
    env = adapted(
        VECTOR, s.Tuple([s.Discrete(2)] * 2), for_agent=BehavioralCloningAgent if fixed else None
    )
    network = ActorDistributionNetwork(*both_specs(env))
    BehavioralCloningAgent(*specs_of(env), network, Adam())


def linear_bandit(observations, fixed):
    env = adapted(observations, for_agent=LinearUCBAgent if fixed else None)
    LinearUCBAgent(*specs_of(env)).policy.action(env.reset())


@mistake("for_agent=LinearUCBAgent")
def linear_bandit_on_a_matrix(fixed):
    linear_bandit(s.Box(0, 1, (2, 2)), fixed)


@mistake("for_agent=LinearUCBAgent")
def linear_bandit_on_a_dict(fixed):
    linear_bandit(s.Dict(a=VECTOR, b=VECTOR), fixed)


def act_with_a_mask(splitter, length=2):
    env = adapted(s.Dict(state=VECTOR, mask=s.Box(1, 1, (length,), np.int32)))
    network = QNetwork(env.observation_spec()["state"], env.action_spec())
    dqn(env, network, observation_and_action_constraint_splitter=splitter).policy.action(
        env.reset()
    )


def split(observation):
    return observation["state"], observation["mask"]


@mistake("only picks two parts")
def splitter_that_gives_one_part(fixed):
    act_with_a_mask(split if fixed else lambda observation: observation["state"])


@mistake("only picks two parts")
def splitter_that_computes(fixed):
    act_with_a_mask(split if fixed else lambda x: (x["state"], tf.cast(x["mask"], tf.bool)))


@mistake("observation_and_action_constraint_splitter")
def mask_without_a_splitter(fixed):
    act_with_a_mask(split if fixed else None)


@mistake("an entry for each action")
def mask_of_another_length(fixed):
    act_with_a_mask(split, 2 if fixed else 3)


@mistake("update_normalizers_in_train=False")
def ppo_learner_with_an_agent_that_preprocesses(fixed):
    options = dict.fromkeys(
        ["compute_value_and_advantage_in_train", "update_normalizers_in_train"], not fixed
    )
    agent = make_agent(PPO, adapted(), train_step_counter=tf.Variable(0, dtype=tf.int64), **options)

    def dataset():
        return tf.data.Dataset.from_tensors((zeros(agent.training_data_spec, 1, 2), ()))

    with tempfile.TemporaryDirectory() as folder:
        PPOLearner(folder, agent.train_step_counter, agent, dataset, dataset, num_samples=1)


@mistake("without num_steps")
def cloning_on_windows(fixed):
    env = adapted()
    agent = BehavioralCloningAgent(*specs_of(env), QNetwork(*both_specs(env)), Adam())
    train_on_zeros(agent, *[4, 2][: 1 if fixed else 2])


@mistake("tf.constant")
def training_on_arrays(fixed):
    steps = tf.nest.map_structure(np.array, zeros(usual().collect_data_spec, 4, 2))
    usual().train(tf.nest.map_structure(tf.constant, steps) if fixed else steps)
