"""Stepping and collecting."""

import functools

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer

import specbridge as sb
from benchmarks.timing import Race
from benchmarks.workloads import dqn, endless

STOCK = "suite_gym + TFUniformReplayBuffer"
CAPACITY = 10_000


def _stepper(env, rows=None, convert=np.asarray):
    shape = (97,) if rows is None else (97, rows)
    action = endless([convert(a) for a in np.random.default_rng(0).integers(2, size=shape)])
    return lambda: env.step(action())


def steps(workloads):
    for load in workloads:
        ours, stock = sb.to_py_env(load.source(1)), load.stock_env()
        yield Race(f"Step, NumPy, {load.name}", "suite_gym", _stepper(stock), _stepper(ours))
        pair = TFPyEnvironment(load.stock(1)), sb.to_tf_env(load.source(1))
        yield Race(
            f"Step, eager, {load.name}", "suite_gym", *(_stepper(e, 1, tf.constant) for e in pair)
        )
        pair = load.stock(64), sb.to_py_env(load.source(64))
        yield Race(f"Step, NumPy, 64 x {load.name}", "suite_gym", *(_stepper(e, 64) for e in pair))

    load = workloads[0]
    bare = gymnasium.wrappers.Autoreset(load.source(1))
    bare.reset()
    work = f"Floor: a bare {load.name} in our place"
    yield Race(work, "suite_gym", _stepper(load.stock_env()), _stepper(bare, convert=int))


def _collector(env, make_buffer, steps, is_random):
    agent = dqn(env)
    buffer = make_buffer(agent, env)
    policy = (
        RandomTFPolicy(env.time_step_spec(), env.action_spec())
        if is_random
        else agent.collect_policy
    )
    # A fixed number of iterations, so that idle steps count alike on both sides.
    driver = DynamicStepDriver(env, policy, [buffer.add_batch], num_steps=10**9)
    return agent, buffer, functools.partial(driver.run, maximum_iterations=steps)


def _stock_buffer(agent, env):
    return TFUniformReplayBuffer(
        agent.collect_data_spec, env.batch_size, CAPACITY // env.batch_size
    )


def _our_buffer(agent, env):
    return sb.make_replay_buffer(agent, env, capacity=CAPACITY)


def _sides(load, rows, source):
    return (TFPyEnvironment(load.stock(rows)), _stock_buffer), (sb.to_tf_env(source), _our_buffer)


def collection(workloads):
    for load in workloads:
        cases = [
            (1, load.name, load.source(1), True),
            (64, f"64 x {load.name}", load.source(64), True),
        ]
        if load.native_id:
            cases.append(
                (64, f"64 x {load.name}, native", gymnasium.make_vec(load.native_id, 64), True)
            )
            cases.append((1, f"{load.name}, DQN policy", load.source(1), False))
        for rows, name, source, is_random in cases:
            count = 200 if rows == 1 else 10
            runs = [_collector(*side, count, is_random)[2] for side in _sides(load, rows, source)]
            peer, ours = map(tf.function, runs)
            # The stock buffer touches its memory when it is made, and ours as it first fills.
            for _ in range(CAPACITY // (rows * count) + 1):
                ours()
            yield Race(f"Collect, graph, {name}", STOCK, peer, ours, count)
    load = workloads[0]
    runs = [_collector(*side, 5, True)[2] for side in _sides(load, 1, load.source(1))]
    yield Race(f"Collect, eager, {load.name}", STOCK, *runs, 5)


def _trainer(env, make_buffer, sample):
    agent, buffer, collect = _collector(env, make_buffer, 1, is_random=False)
    for _ in range(10):
        collect()
    fixed = buffer.get_next(64, 2)[0]

    @tf.function
    def everything():
        time_step = env.current_time_step()
        for _ in tf.range(50):
            time_step = collect(time_step)[0]
            agent.train(sample(buffer))

    @tf.function
    def train_alone():
        for _ in tf.range(50):
            agent.train(fixed)

    return everything, train_alone


def training(workloads):
    load = workloads[0]
    stock, ours = _sides(load, 1, load.source(1))
    peer, floor = _trainer(*stock, lambda buffer: buffer.get_next(64, 2)[0])
    own, _ = _trainer(*ours, lambda buffer: buffer.sample(64))
    yield Race(f"Collect, sample and train, graph, {load.name}", STOCK, peer, own, 50)
    yield Race("Floor: `agent.train` alone in our place", STOCK, peer, floor, 50)
