import gc
import tracemalloc
import weakref

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents.policies import PolicySaver, PyTFEagerPolicy, policy_loader
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories import PolicyStep
from tf_agents.trajectories import time_step as ts

import specbridge as sb
from tests.support.agents import DQN, PPO, SAC, make_agent
from tests.support.envs import SamplingEnv
from tests.support.spaces import assert_same_value

ROWS = np.random.default_rng(0).normal(size=(25, 4)) * 3


def by_hand(policy, rows):
    step = ts.restart(tf.constant(rows, tf.float32), len(rows))
    return policy.action(step, policy.get_initial_state(len(rows))).action.numpy()


def cart_pole(cls, **options):
    """An agent whose weights make its actions on ROWS vary."""
    agent = make_agent(cls, sb.to_tf_env(SamplingEnv(s.Box(-9, 9, (4,)), s.Discrete(5))), **options)
    random = np.random.default_rng(1)
    for variable in agent.policy.trainable_variables:
        variable.assign(random.normal(size=variable.shape))
    assert len(set(by_hand(agent.policy, ROWS))) > 1
    return agent


@pytest.fixture(scope="module")
def agent():
    return cart_pole(DQN)


def test_every_form_gives_the_same_actions():
    ppo = make_agent(PPO, sb.to_tf_env("CartPole-v1"))
    for form in (pd.DataFrame(ROWS), ROWS, ROWS.tolist(), {"obs": ROWS}):
        assert_same_value(sb.predict(ppo.policy, form), by_hand(ppo.policy, ROWS))


def test_agents_wrappers_chunks_and_sizes(agent):
    expected = by_hand(agent.policy, ROWS)
    for policy in (agent, PyTFEagerPolicy(agent.policy)):
        assert_same_value(sb.predict(policy, ROWS, batch_size=7), expected)
    assert_same_value(sb.predict(agent, ROWS[3]), expected[3:4])
    assert_same_value(sb.predict(agent, ROWS[:0]), expected[:0])


def test_plain_py_policy():
    class Lean(PyPolicy):
        def _action(self, time_step, policy_state):
            return PolicyStep(np.int64(1 if time_step.observation[2] > 0 else 0))

    env = sb.to_py_env("CartPole-v1")
    assert_same_value(
        sb.predict(Lean(env.time_step_spec(), env.action_spec()), ROWS), np.int64(ROWS[:, 2] > 0)
    )


def from_example(example):
    zeros = tf.zeros_like(example["x"][:, 0])
    return ts.TimeStep(tf.cast(zeros, tf.int32), zeros, zeros + 1, example["x"]), ()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 1},
        {"batch_size": 4},
        {"use_nest_path_signatures": False},
        {"input_fn_and_spec": (from_example, {"x": tf.TensorSpec([4], name="x")})},
    ],
    ids=["any batch", "batch 1", "batch 4", "own names", "input function"],
)
def test_saved_policy_however_it_was_exported(agent, options, tmp_path):
    PolicySaver(agent.policy, **options).save(str(tmp_path))
    expected, rows = by_hand(agent.policy, ROWS), {"x": ROWS}
    loaded = [] if options else [policy_loader.load(str(tmp_path))]
    for policy in (tmp_path, str(tmp_path), tf.saved_model.load(str(tmp_path)), *loaded):
        assert_same_value(sb.predict(policy, rows), expected)
        assert_same_value(sb.predict(policy, {"x": ROWS[0]}), expected[:1])


def test_repeated_calls_see_new_weights_without_tracing_again(tmp_path):
    agent, traces = cart_pole(DQN), []
    action = agent.policy._action_fn
    agent.policy._action_fn = lambda **arguments: traces.append(1) or action(**arguments)
    results = []
    for _ in range(2):
        PolicySaver(agent.policy).save(str(tmp_path))
        results.append(by_hand(agent.policy, ROWS))
        traces.clear()
        for count in (25, 1, 9):
            assert_same_value(sb.predict(agent, ROWS[:count]), results[-1][:count])
        assert len(traces) == (len(results) == 1)
        assert_same_value(sb.predict(tmp_path, ROWS), results[-1])
        for variable in agent.policy.trainable_variables:
            variable.assign(-variable)
    assert (results[0] != results[1]).any()


def test_predict_does_not_keep_a_policy_alive():
    policy = cart_pole(DQN).policy
    sb.predict(policy, ROWS)
    reference = weakref.ref(policy)
    del policy
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "saved", [None, {}, {"batch_size": 2}], ids=["live", "saved", "fixed batch"]
)
def test_recurrent_policy(saved, tmp_path):
    live = policy = cart_pole(DQN, recurrent=True).policy
    if saved is not None:
        PolicySaver(live, **saved).save(str(policy := tmp_path))
    state, carried = live.get_initial_state(1), []
    for row in tf.constant(ROWS[:, None], tf.float32):
        action, state, _ = live.action(
            ts.transition(row, tf.zeros(1)) if carried else ts.restart(row, 1), state
        )
        carried.append(int(action[0]))
    assert sb.predict(policy, ROWS, episode=True, batch_size=10).tolist() == carried
    assert (
        sb.predict(policy, ROWS, episode=False).tolist() == by_hand(live, ROWS).tolist() != carried
    )
    with pytest.raises(ValueError, match="recurrent. Pass episode=True"):
        sb.predict(policy, ROWS)


@pytest.mark.parametrize(
    ("cls", "action_space"),
    [(DQN, s.MultiDiscrete([2, 3], start=[-1, 4])), (SAC, s.Dict(a=s.Box(0, 1, (2,), np.float64)))],
)
def test_env_gives_raw_observations_and_actions(cls, action_space):
    source = SamplingEnv(
        s.Dict(n=s.Discrete(4, start=3), word=s.Text(3)), action_space, length=None
    )
    env = sb.to_tf_env(source, for_agent=cls)
    policy = make_agent(cls, env).policy
    policy = policy if cls is DQN else GreedyPolicy(policy)
    step = env.reset()
    for _ in range(6):
        step = env.step(policy.action(step).action)
    expected = tf.nest.map_structure(lambda *rows: np.stack(rows), *source.received)
    for form in (source.given[:-1], pd.DataFrame(source.given[:-1])):
        actions = sb.predict(policy, form, env=env)
        assert not sb.diff(expected, actions)
        np.testing.assert_allclose(tf.nest.flatten(actions), tf.nest.flatten(expected), atol=1e-6)
    with pytest.raises(sb.SpecMismatchError, match="not adapted as it was in training"):
        sb.predict(policy, source.given, env=sb.to_py_env(source))


def test_mask_from_info_is_a_column():
    env = sb.to_tf_env(
        next(n for n in gym.registry if n.startswith("Taxi")),
        for_agent=DQN,
        action_mask="action_mask",
    )
    rows = {"observation": range(6), "action_mask": np.eye(6)}
    assert sb.predict(make_agent(DQN, env), rows, env=env).tolist() == list(range(6))


def test_index_tells_which_row_an_action_belongs_to(agent):
    frame = pd.DataFrame(ROWS[:2], index=["a", "c"]).reindex(["a", "b", "c"])
    actions, index = sb.predict(agent, frame, with_index=True)
    assert list(index) == ["a", "c"]
    assert_same_value(actions, by_hand(agent.policy, ROWS[:2]))
    frame.loc["c", 2] = None
    with pytest.raises(sb.SpecMismatchError, match=r"\[2\]  empty cell.*row 'c'"):
        sb.predict(agent, frame, batch_size=1)


def test_extra_memory_is_bounded_and_nothing_is_printed(agent, capsys):
    frame = pd.DataFrame(np.ones((1_000_000, 4)))
    sb.predict(agent, ROWS)
    tracemalloc.start()
    actions = sb.predict(agent, frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - actions.nbytes < 2_000_000
    assert capsys.readouterr() == ("", "")


def test_what_is_no_policy(tmp_path):
    with pytest.raises(FileNotFoundError, match="PolicySaver"):
        sb.predict(tmp_path, ROWS)
    with pytest.raises(TypeError, match="Expected a TFPolicy"):
        sb.predict(ROWS, ROWS)
