"""Networks, and the Keras layers within them."""

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents import agents, specs
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import (
    TFPyEnvironment,
)
from tf_agents.networks import Network, Sequential
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy

import specbridge as sb
from tests.mismatch.mistakes.setting import (
    PIXELS,
    VECTOR,
    Adam,
    Custom,
    adapted,
    dqn,
    layers,
    mistake,
    q_network,
    specs_of,
)
from tests.support.agents import DQN, PPO, make_agent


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


@mistake("observation_spec\\(\\)", shows_in_text=False)
def network_on_the_spec_of_the_time_step(fixed):
    env = adapted()
    QNetwork(env.observation_spec() if fixed else env.time_step_spec(), env.action_spec())


@mistake("tensor specs.*to_tf_env")
def actor_on_array_specs(fixed):
    env = (sb.to_tf_env if fixed else sb.to_py_env)("Pendulum-v1")
    ActorDistributionNetwork(env.observation_spec(), env.action_spec())


@mistake("with the comma")
def number_for_the_layer_sizes(fixed):
    q_network(adapted(), fc_layer_params=(100,) if fixed else 100)


@mistake("one entry for each layer")
def too_few_dropout_rates(fixed):
    q_network(adapted(), fc_layer_params=(8, 8), dropout_layer_params=[0.1] * (1 + fixed))


@mistake("Lambda")
def function_for_a_layer(fixed):
    q_network(adapted(), preprocessing_layers=layers.Lambda(tf.abs) if fixed else tf.abs)


@mistake("leave out preprocessing_combiner")
def combiner_on_one_leaf(fixed):
    q_network(adapted(), preprocessing_combiner=None if fixed else layers.Concatenate())


@mistake("scalar leaf.*make_preprocessing")
def dense_layer_on_a_scalar_leaf(fixed):
    env = adapted(s.Dict(a=VECTOR, b=s.Box(0, 1, ())))
    own = {
        "preprocessing_layers": {key: layers.Dense(3) for key in "ab"},
        "preprocessing_combiner": layers.Concatenate(),
    }
    q_network(env, **sb.make_preprocessing(env) if fixed else own)


@mistake("uint8.*make_preprocessing")
def bytes_divided_by_a_float(fixed):
    env, own = adapted(PIXELS), {"preprocessing_layers": layers.Lambda(lambda x: x / 255.0)}
    q_network(env, **sb.make_preprocessing(env) if fixed else own)


@mistake("Rescaling")
def bytes_into_a_convolution_of_a_sequential(fixed):
    rest = [layers.Conv2D(2, 2), layers.Flatten(), layers.Dense(2)]
    dqn(adapted(PIXELS), Sequential([layers.Rescaling(1 / 255)] * fixed + rest))


@mistake("Sequential.*for_agent")
def dict_into_a_sequential(fixed):
    env = adapted(s.Dict(a=VECTOR, b=VECTOR), for_agent=DQN if fixed else None)
    dqn(env, Sequential([layers.Dense(2)]))


@mistake("batch axis.*PyTFEagerPolicy")
def board_without_a_batch_axis(fixed):
    env = adapted(s.Box(0, 1, (3, 3)))
    policy = dqn(env, Sequential([layers.Flatten(), layers.Dense(2)])).policy
    (PyTFEagerPolicy(policy) if fixed else policy).action(env.pyenv.reset())


@mistake("None, 7.*Input")
def keras_model_with_another_input(fixed):
    model = tf.keras.Sequential([layers.Input((3 if fixed else 7,)), layers.Dense(4)])
    dqn(adapted(), Sequential([model, layers.Dense(2)]))


@mistake("input_dim")
def embedding_that_is_too_small(fixed):
    env = TFPyEnvironment(Custom(np.int32([9])))
    first = layers.Embedding(10 if fixed else 5, 3)
    dqn(env, Sequential([first, layers.Flatten(), layers.Dense(2)])).policy.action(env.reset())


@mistake("text.*leave")
def text_into_a_dense_layer(fixed):
    dqn(TFPyEnvironment(Custom(None, None if fixed else specs.ArraySpec((1,), str))))


@mistake("return_state=True")
def plain_keras_lstm(fixed):
    dqn(
        adapted(),
        Sequential([layers.LSTM(4, return_state=fixed, return_sequences=fixed), layers.Dense(2)]),
    )


@mistake("lstm_size")
def recurrent_network_without_a_size(fixed):
    QRnnNetwork(
        adapted().observation_spec(), adapted().action_spec(), lstm_size=(64,) if fixed else None
    )


@mistake("pair of specs")
def critic_on_the_observation_alone(fixed):
    env = adapted(VECTOR, VECTOR)
    CriticNetwork((env.observation_spec(), env.action_spec()) if fixed else env.observation_spec())


@mistake("QNetwork")
def dqn_with_an_actor(fixed):
    env = adapted()
    dqn(
        env,
        (QNetwork if fixed else ActorDistributionNetwork)(
            env.observation_spec(), env.action_spec()
        ),
    )


class Own(Network):
    def __init__(self, spec, name="Own"):
        super().__init__(spec, (), name)
        self.dense = layers.Dense(2)

    def call(self, observation, step_type=None, network_state=(), training=False):
        return self.dense(observation), network_state


def act_with(cls):
    env = adapted()
    dqn(env, cls(env.observation_spec())).policy.action(env.reset())


@mistake("return \\(output, network_state\\)")
def network_that_returns_no_state(fixed):
    class Stateless(Own):
        def call(self, observation, step_type=None, network_state=(), training=False):
            return self.dense(observation)

    act_with(Own if fixed else Stateless)


@mistake("add name=")
def network_that_takes_no_name(fixed):
    class Nameless(Own):
        def __init__(self, spec):
            super().__init__(spec)

    act_with(Own if fixed else Nameless)


@mistake("second, equal one")
def network_as_its_own_target(fixed):
    networks = [Own(adapted().observation_spec()) for _ in range(2)]
    dqn(adapted(), networks[0], target_q_network=networks[fixed])


@mistake("Discrete.*not a space")
def spaces_for_specs(fixed):
    env, plain = sb.to_tf_env("CartPole-v1"), gym.make("CartPole-v1")
    QNetwork(env.observation_spec(), env.action_spec() if fixed else plain.action_space)


@mistake("env.action_spec\\(\\) as action_spec", shows_in_text=False)
def specs_swapped(fixed):
    QNetwork(*[adapted().observation_spec(), adapted().action_spec()][:: 1 if fixed else -1])


@mistake("Dense\\(2\\)")
def network_that_chooses_the_action(fixed):
    choose = [layers.Lambda(lambda scores: tf.argmax(scores, -1))] * (not fixed)
    dqn(adapted(), Sequential([layers.Dense(2), *choose]))


@mistake("Reshape layer.*shape \\(1, 3\\)")
def reshape_to_another_size(fixed):
    reshape = layers.Reshape((3, 1) if fixed else (2, 2))
    dqn(adapted(), Sequential([reshape, layers.Flatten(), layers.Dense(2)]))


@mistake("Concatenate")
def sum_of_leaves_of_different_sizes(fixed):
    q_network(
        adapted(s.Dict(a=VECTOR, b=s.Box(0, 1, (5,)))),
        preprocessing_layers={key: layers.Flatten() for key in "ab"},
        preprocessing_combiner=layers.Concatenate() if fixed else layers.Add(),
    )


@mistake("shape of observation_spec")
def picture_with_other_channels_in_a_graph(fixed):
    picture = np.zeros((4, 4, 3 if fixed else 1), "f")
    env = TFPyEnvironment(Custom(picture, specs.ArraySpec((4, 4, 3), np.float32)))
    network = QNetwork(env.observation_spec(), env.action_spec(), conv_layer_params=[(2, 2, 1)])
    tf.function(DynamicStepDriver(env, dqn(env, network).policy).run)()


@mistake("3 axes.*QRnnNetwork")
def lstm_as_a_preprocessing_layer(fixed):
    env = adapted()
    make_agent(DQN, env, recurrent=True) if fixed else q_network(
        env, preprocessing_layers=layers.LSTM(3)
    )


@mistake("shape \\(1, 3\\)|shape \\(3,\\)")
def network_of_another_environment(fixed):
    env = adapted(VECTOR if fixed else s.Box(0, 1, (4,)))
    dqn(env, QNetwork(adapted().observation_spec(), env.action_spec())).policy.action(env.reset())
