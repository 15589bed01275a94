"""Stepping and collecting."""

import functools

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric, EnvironmentSteps
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.utils import common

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


def _collector(env, agent, is_ours, steps, metrics=()):
    """Runs `steps` iterations, so that idle steps count alike on both sides."""
    if is_ours:
        buffer = sb.make_replay_buffer(agent, env, capacity=CAPACITY)
        driver = sb.make_driver(
            env, agent.collect_policy, [buffer.add_batch, *metrics], num_steps=10**9
        )
        run = functools.partial(driver.run, maximum_iterations=steps)
    else:
        buffer = TFUniformReplayBuffer(
            agent.collect_data_spec, env.batch_size, CAPACITY // env.batch_size
        )
        run = stock_driver(env, agent, buffer, steps, metrics)
    for _ in range(CAPACITY // (env.batch_size * steps) + 1 if is_ours else 1):
        run()  # The stock buffer touches its memory when it is made, and ours as it first fills.
    return run


def stock_driver(env, agent, buffer, steps, metrics=()):
    driver = DynamicStepDriver(
        env, agent.collect_policy, [buffer.add_batch, *metrics], num_steps=10**9
    )
    return common.function(lambda: driver.run(maximum_iterations=steps))


def collection(workloads):
    for load in workloads:
        cases = [(1, load.name, load.source(1)), (64, f"64 x {load.name}", load.source(64))]
        if load.native_id:
            cases.append((64, f"64 x {load.name}, native", gymnasium.make_vec(load.native_id, 64)))
        for rows, name, source in cases:
            count = 200 if rows == 1 else 10
            stock, ours = TFPyEnvironment(load.stock(rows)), sb.to_tf_env(source)
            peer = _collector(stock, dqn(stock), False, count)
            yield Race(
                f"Collect, graph, {name}",
                STOCK,
                peer,
                _collector(ours, dqn(ours), True, count),
                count,
            )
            if load is workloads[0] and rows == 1:
                agent = dqn(ours)
                own = stock_driver(
                    ours, agent, sb.make_replay_buffer(agent, ours, capacity=CAPACITY), count
                )
                yield Race(f"The same with DynamicStepDriver, {name}", STOCK, peer, own, count)
                sides = (
                    _collector(
                        env,
                        dqn(env),
                        env is ours,
                        count,
                        [AverageReturnMetric(), EnvironmentSteps()],
                    )
                    for env in (stock, ours)
                )
                yield Race(f"Collect with two metrics, graph, {name}", STOCK, *sides, count)
