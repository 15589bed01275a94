import dataclasses
import re
import traceback

import numpy as np
import pytest
import tensorflow as tf
import tree
from tf_agents import specs
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments.utils import validate_py_environment
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer

import specbridge as sb
from specbridge.mismatch.known import known_errors
from tests.mismatch.mistakes import MISTAKES
from tests.support.agents import DQN, PPO, REINFORCE, FourArraysEnv, collect, make_agent


def explained(call):
    with pytest.raises((ValueError, TypeError, tf.errors.OpError)) as caught:
        call()
    found = sb.explain(caught.value)
    return found and [(m.path, m.kind) for m in found]


def zeros(spec, *outer):
    return tf.nest.map_structure(lambda x: tf.zeros((*outer, *x.shape), x.dtype), spec)


@pytest.fixture(scope="module")
def agent():
    return make_agent(DQN, sb.to_tf_env("CartPole-v1"))


def test_buffer_built_from_the_time_step_spec():
    env = FourArraysEnv()
    agent = make_agent(REINFORCE, env, combine=True)
    buffer = TFUniformReplayBuffer(specs.from_spec(env.time_step_spec()), batch_size=32)
    driver = PyDriver(env, PyTFEagerPolicy(agent.collect_policy), [buffer.add_batch], max_steps=2)
    with pytest.raises((TypeError, ValueError)) as caught:
        driver.run(env.reset())
    (mismatch,) = sb.explain(caught.value)
    assert (mismatch.path, mismatch.kind) == ((), "wrong record")
    assert "agent.collect_data_spec" in mismatch.fix


@pytest.mark.parametrize("graph", [False, True])
def test_stock_buffer_filled_by_the_wrong_policy(graph):
    env = sb.to_tf_env("CartPole-v1")
    agent = make_agent(PPO, env)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 1)
    found = explained(lambda: collect(env, agent.policy, buffer, 1, graph))
    assert found == [(("policy_info",), "empty policy_info")]


def test_stock_buffer_with_other_rows_or_dtypes(agent):
    buffer, spec = TFUniformReplayBuffer(agent.collect_data_spec, 4), agent.collect_data_spec
    assert explained(lambda: buffer.add_batch(zeros(spec, 3))) == [((), "batch size")]
    wide = zeros(spec, 4)._replace(reward=tf.zeros(4, tf.float64))
    assert explained(lambda: buffer.add_batch(wide)) == [(("reward",), "dtype")]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_train(agent, wrap):
    train, good = wrap(agent.train), zeros(agent.collect_data_spec, 4, 2)
    assert explained(lambda: train(zeros(agent.collect_data_spec, 4))) == [((), "outer axis")]
    assert explained(lambda: train(zeros(agent.collect_data_spec, 4, 3))) == [((), "outer axis")]
    assert explained(lambda: train(zeros(agent.time_step_spec, 4, 2))) == [((), "wrong record")]
    assert explained(lambda: train(good._replace(action=tf.zeros([4, 2])))) == [
        (("action",), "dtype")
    ]


def test_policy(agent):
    step = zeros(agent.time_step_spec, 1)
    pair = step._replace(observation=(step.observation, {}))
    assert explained(lambda: agent.policy.action(pair)) == [(("observation",), "reset result")]
    wide = step._replace(observation=tf.zeros([1, 5]))
    assert [kind for _, kind in explained(lambda: agent.policy.action(wide))] == ["shape"]


def test_validate_py_environment():
    env = FourArraysEnv()
    observe = env._observe
    env._observe = lambda: {**observe(), "c": -np.ones(21)}
    assert explained(lambda: validate_py_environment(env)) == [(("observation", "c"), "bound")]


@pytest.mark.parametrize("library", [tf.nest, tree])
def test_nest_libraries(library):
    left, right = {"fuel": 1, "speed": (1, 2)}, {"feul": 1.5, "speed": (1,)}
    expected = [(("fuel",), "misspelt key"), (("speed",), "length")]
    assert explained(lambda: library.assert_same_structure(left, right)) == expected
    assert explained(lambda: library.map_structure(max, left, right)) == expected


def test_other_errors_give_none():
    assert explained(lambda: int("x")) is None
    assert explained(lambda: tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))) is None
    assert sb.explain(ValueError("never raised")) is None
    assert sb.explain("ZeroDivisionError: division by zero") is None
    assert explained(lambda: tf.keras.layers.Dense(2)(tf.ones(3))) is None
    assert explained(lambda: [0 for _, _, _, _ in [range(5)]]) is None


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake_is_named_from_its_error_and_from_its_text_and_the_fix_works(name):
    run, words, shows_in_text = MISTAKES[name]
    with pytest.raises(Exception) as caught:  # noqa: PT011
        run(fixed=False)
    pasted = "".join(traceback.format_exception(caught.value))
    found = sb.explain(caught.value)
    assert re.search(words, str(found), re.DOTALL), (found, pasted[-900:])
    assert len(found) == 1
    if shows_in_text:
        assert re.search(words, str(sb.explain(pasted)), re.DOTALL), sb.explain(pasted)
    run(fixed=True)


def test_our_own_refusal_from_a_running_graph():
    env = sb.to_tf_env("CartPole-v1")
    env.reset()
    assert explained(lambda: tf.function(env.step)(tf.constant([5]))) == [(("action",), "bound")]


def test_every_known_error_is_found_by_its_own_words():
    for known in known_errors():
        for words in known.says:
            text = re.sub(r"…|\{\w+\}", "7", words)
            assert dataclasses.replace(known, context="").match(text, text).kind == known.kind
