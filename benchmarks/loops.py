"""Whole training loops: collect, sample and train."""

import importlib.util

import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOClipAgent, SacAgent
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.utils import common

import specbridge as sb
from benchmarks.environments import CAPACITY, STOCK
from benchmarks.replay import traced_add
from benchmarks.timing import Race
from benchmarks.workloads import dqn, registered, stacked_pixels

Adam = tf.keras.optimizers.Adam


class Loop:
    """One side of a race: each iteration collects `steps`, and trains once."""

    def __init__(self, env, make_agent, is_ours, steps=1, batch=64, **options):
        self.agent = agent = make_agent(env)
        if is_ours:
            self.buffer = sb.make_replay_buffer(agent, env, capacity=CAPACITY, **options)
            self.collect = sb.make_driver(
                env, agent.collect_policy, [self.buffer.add_batch], num_steps=steps
            ).run
            self.sample = lambda: self.buffer.sample(batch)
        else:
            self.buffer = TFUniformReplayBuffer(
                agent.collect_data_spec, env.batch_size, CAPACITY // env.batch_size
            )
            driver = DynamicStepDriver(
                env, agent.collect_policy, [self.buffer.add_batch], num_steps=steps
            )
            self.collect = common.function(driver.run)
            self.sample = lambda: self.buffer.get_next(batch, 2)[0]
        self.env, self.is_ours, self.batch = env, is_ours, batch
        for _ in range(max(200 // steps, 1)):
            self.collect()
        self.is_on_policy = agent.train_sequence_length is None
        fixed = self.buffer.gather_all() if self.is_on_policy else self.buffer.get_next(batch, 2)[0]
        # TensorFlow would work out part of the training ahead, for constants.
        self.fixed = tf.nest.map_structure(tf.Variable, fixed)

    def _iterate(self, time_step):
        time_step = self.collect(time_step)[0]
        if self.is_on_policy:
            self.agent.train(self.buffer.gather_all())
            self.buffer.clear()
        else:
            self.agent.train(self.sample())
        return time_step

    def in_graph(self, count):
        return _repeated(self._iterate, count, self.env.current_time_step)

    def train_alone(self, count):
        def train(done):
            self.agent.train(tf.nest.map_structure(tf.convert_to_tensor, self.fixed))
            return done

        return _repeated(train, count, lambda: tf.constant(0))

    def in_python(self, collect=None):
        """Each call is compiled. `collect` stands in for the driver."""
        collect = collect or self.collect
        dataset = self.buffer.as_dataset(sample_batch_size=self.batch, num_steps=2)
        batches = iter(dataset if self.is_ours else dataset.prefetch(3))
        train = common.function(self.agent.train)
        return lambda: (collect(), train(next(batches)[0]))

    def as_in_the_tutorial(self):
        """TF-Agents' DQN tutorial collects with `PyDriver` and `PyTFEagerPolicy`."""
        env = self.env.pyenv
        policy = PyTFEagerPolicy(self.agent.collect_policy, True, batch_time_steps=False)
        driver = PyDriver(env, policy, [traced_add(self.buffer)], max_steps=1)
        return self.in_python(lambda: driver.run(env.current_time_step()))


def _repeated(body, count, start):
    def run():
        tf.while_loop(
            lambda *_: True,
            lambda x: [body(x)],
            [start()],
            maximum_iterations=count,
            parallel_iterations=1,
        )

    return common.function(run)


def _sides(load, make_agent, rows=1, source=None, own_options=None, **options):
    stock = Loop(TFPyEnvironment(load.stock(rows)), make_agent, False, **options)
    own = sb.to_tf_env(source or load.source(rows))
    return stock, Loop(own, make_agent, True, **options, **own_options or {})


def _in_graph(name, stock, ours, count):
    peer = stock.in_graph(count)
    yield Race(
        f"Collect, sample and train, graph, {name}", STOCK, peer, ours.in_graph(count), count
    )
    yield Race(f"Floor: `agent.train` alone, {name}", STOCK, peer, ours.train_alone(count), count)


def _stable_baselines(load):
    import stable_baselines3

    options = {"learning_starts": 100, "batch_size": 64, "train_freq": 1, "buffer_size": CAPACITY}
    model = stable_baselines3.DQN(
        "MlpPolicy",
        load.source(1),
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        device="cpu",
        **options,
    )
    model.learn(200)
    return model


def dqn_loops(workloads):
    load = workloads[0]
    stock, ours = _sides(load, dqn)
    yield from _in_graph(f"DQN on {load.name}", stock, ours, 50)
    work = "The same, with ours on TensorFlow's single-threaded executor"
    serial = tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")(ours.in_graph(50))
    yield Race(work, STOCK, stock.in_graph(50), serial, 50)
    own = ours.in_python()
    yield Race(
        f"Collect, sample and train, Python loop, DQN on {load.name}", STOCK, stock.in_python(), own
    )
    yield Race("The same", "stock, as in its tutorial", stock.as_in_the_tutorial(), own)
    act, observation = sb.to_gym_policy(ours.agent), load.source(1).reset()[0]
    if importlib.util.find_spec("stable_baselines3"):
        model, peer = _stable_baselines(load), "Stable-Baselines3"
        yield Race(
            "The same",
            peer,
            lambda: model.learn(50, reset_num_timesteps=False),
            lambda: [own() for _ in range(50)],
            50,
        )
        yield Race(
            "One action, `to_gym_policy`",
            peer,
            lambda: model.predict(observation, deterministic=True),
            lambda: act(observation),
        )


def _sac(env):
    specs, layers = (env.observation_spec(), env.action_spec()), (64, 64)
    actor = ActorDistributionNetwork(
        *specs, fc_layer_params=layers, continuous_projection_net=TanhNormalProjectionNetwork
    )
    return SacAgent(
        env.time_step_spec(),
        specs[1],
        CriticNetwork(specs, joint_fc_layer_params=layers),
        actor,
        Adam(),
        Adam(),
        Adam(),
    )


def _ppo(env):
    specs, layers = (env.observation_spec(), env.action_spec()), (64, 64)
    networks = (
        ActorDistributionNetwork(*specs, fc_layer_params=layers),
        ValueNetwork(specs[0], fc_layer_params=layers),
    )
    return PPOClipAgent(
        env.time_step_spec(),
        specs[1],
        Adam(),
        *networks,
        importance_ratio_clipping=0.2,
        num_epochs=5,
    )


def _convolutional_dqn(env):
    network = QNetwork(
        env.observation_spec(),
        env.action_spec(),
        preprocessing_layers=tf.keras.layers.Rescaling(1 / 255),
        conv_layer_params=[(16, 8, 4), (32, 4, 2)],
        fc_layer_params=(256,),
    )
    return DqnAgent(env.time_step_spec(), env.action_spec(), network, Adam())


def other_loops(workloads):
    yield from _in_graph("SAC on Pendulum", *_sides(registered("Pendulum-v1"), _sac), 20)
    load = workloads[0]
    yield from _in_graph(f"PPO on 16 x {load.name}", *_sides(load, _ppo, 16, steps=2048), 1)
    for name, depth in (("DQN on stacked pixels", None), ("the same with `frame_stack`", 4)):
        sides = _sides(
            stacked_pixels(),
            _convolutional_dqn,
            steps=4,
            batch=32,
            own_options={"frame_stack": depth},
        )
        yield from _in_graph(name, *sides, 3)
