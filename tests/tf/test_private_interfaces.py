"""Each private interface of TensorFlow that we use, by what would go wrong without it."""

import pathlib
import re
import threading

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver

import specbridge as sb
from specbridge._tf.functions import compile_flat
from specbridge._tf.graph import call_python, unconverted
from specbridge._tf.tensors import to_tensor
from tests.support.agents import DQN, make_agent


def test_private_modules_are_imported_in_one_package():
    for file in pathlib.Path(sb.__file__).parent.rglob("*.py"):
        if file.parent.name != "_tf":
            assert not re.search(r"tensorflow\.python|__internal__\.", file.read_text()), file


def test_tensor_outlives_the_aligned_array_that_it_may_share():
    memory = np.ones(2**20, np.float32)
    start = -memory.ctypes.data % 64 // 4
    tensor = to_tensor(memory[start : start + 4096])
    del memory
    np.zeros(2**20, np.float32).fill(2)
    assert tensor.numpy().tolist() == [1] * 4096


def test_interrupt_while_a_tensor_is_made_stays_one(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(context.Context, "_handle", property(interrupt))
        to_tensor(np.ones(3))


def test_call_after_a_driver_waits_for_it():
    """Without the ordering token, nothing in the graph ties the count to the driver's loop."""
    env = sb.to_tf_env("CartPole-v1")
    agent = make_agent(DQN, env)
    buffer = sb.make_replay_buffer(agent, env)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=200)

    @tf.function
    def collect_and_count():
        driver.run()
        return buffer.num_frames()

    assert collect_and_count() >= 200


def test_callback_outlives_its_last_reference():
    function = tf.function(lambda: call_python(lambda: [np.int64(7)], (), [((), np.int64)])[0])
    assert function() == function() == 7


def test_thread_keeps_its_python_state_between_calls():
    local, counts = threading.local(), {}

    def count():
        local.calls = getattr(local, "calls", 0) + 1
        counts[threading.get_ident()] = local.calls
        return []

    function = tf.function(lambda: call_python(count))
    for _ in range(50):
        function()
    assert sum(counts.values()) == 50


def collatz_steps(number):
    def step(n, steps):
        return tf.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return tf.while_loop(lambda n, _: n > 1, step, (number, 0))[1]


@pytest.mark.parametrize("has_loop", [False, True])
@pytest.mark.parametrize("inner", ["plain", "function", "traced earlier", "within a branch"])
def test_loops_and_branches_give_their_result_on_any_executor(inner, has_loop):
    steps = collatz_steps if inner == "plain" else tf.function(collatz_steps)
    if inner == "traced earlier":
        steps(tf.constant(1))

    def function(n):
        return [tf.cond(n > 0, lambda: steps(n), lambda: n) if "branch" in inner else steps(n)]

    call = compile_flat(function, [tf.TensorSpec((), tf.int32)], has_loop)
    for run in (call, tf.function(call)):
        assert [int(run([tf.constant(n)])[0]) for n in (1, 6, 27)] == [0, 8, 111]
    assert steps(tf.constant(7)) == 16


def test_compiled_function_keeps_its_effects_in_order_and_its_checks():
    total = tf.Variable(1.0)

    def function(x):
        tf.debugging.assert_positive(x)
        total.assign_add(x)
        total.assign(total * 2)
        return []

    call = compile_flat(function, [tf.TensorSpec(())])
    with tf.GradientTape() as tape:
        tape.watch(total)
        call([tf.constant(2.0)]), call([tf.constant(1.0)])
    assert total == 14
    with pytest.raises(tf.errors.InvalidArgumentError, match="x > 0"):
        call([tf.constant(-1.0)])


def test_autograph_leaves_a_marked_function_alone():
    @unconverted
    def branch(x):
        return 1 if x > 0 else 0

    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        tf.function(lambda x: branch(x))(tf.constant(1))


def test_refusal_keeps_its_type_through_autograph():
    env = sb.to_tf_env("CartPole-v1")
    with pytest.raises(sb.SpecMismatchError):
        tf.function(lambda action: env.step(action))(tf.zeros([3], tf.int64))


def test_plain_graphs_and_functions_share_an_adapter():
    env = sb.to_tf_env("CartPole-v1")
    for _ in range(2):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            assert session.run(env.reset()).step_type == 0
        assert tf.function(env.step)(tf.constant([0])).step_type == 1
