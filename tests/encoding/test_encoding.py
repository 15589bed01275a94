import copy
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, wrappers

import specbridge as sb
from tests.encoding.test_fitting import ACTIONS
from tests.support.agents import DQN, PPO, SAC, make_agent
from tests.support.envs import SamplingEnv
from tests.support.spaces import FIXED, MAX_ITEMS, VARIABLE, assert_same_value, random_space

CASES = [(cls, space) for cls in (DQN, PPO, SAC) for space in ACTIONS[cls].values()]


def stacked(values):
    return tf.nest.map_structure(lambda *rows: np.stack(rows), *values)


@pytest.mark.parametrize("seed", range(len(CASES) * 2))
def test_encoding_alone_does_what_its_adapter_does(seed):
    cls, action_space = CASES[seed // 2]
    space = random_space(np.random.default_rng(seed), variable=1)
    options = {"for_agent": cls if seed % 2 else None, "max_items": MAX_ITEMS}
    source = SamplingEnv(space, action_space, length=None)
    env = sb.to_py_env(source, **options)
    encoding = pickle.loads(pickle.dumps(sb.make_encoding(space, action_space, **options)))
    assert encoding == env.encoding
    assert hash(encoding) == hash(env.encoding)
    assert encoding.time_step_spec() == env.time_step_spec()

    choices = sb.to_gym_space(env.action_spec())
    choices.seed(seed)
    actions = [choices.sample() for _ in range(4)]
    shown = [env.reset().observation] + [env.step(action).observation for action in actions]
    assert_same_value(encoding.encode(source.given), stacked(shown))
    assert_same_value(encoding.decode(stacked(actions)), stacked(source.received))
    assert_same_value(encoding.encode_actions(source.received), stacked(actions))


def test_encodings_differ_in_a_bound_and_cannot_be_changed():
    near, far = (sb.make_encoding(s.Box(0, high), s.Discrete(2)) for high in (1e6, 1e6 + 5))
    assert near != far
    with pytest.raises(AttributeError):
        near.mask_key = "mask"


def test_named_columns_and_actions_out_of_range():
    space = s.Dict(speed=s.Box(0, 9, ()), gear=s.Discrete(2))
    encoding = sb.make_encoding(space, s.Box(1, 2, (2,), np.int32), for_agent=DQN)
    frame = pd.DataFrame({"speed": [7], "gear": [1]})
    assert encoding.encode(frame).tolist() == [[0, 1, 7]]
    assert encoding.encode_actions(pd.DataFrame({"action_1": [1], "action_0": [2]})).tolist() == [2]
    with pytest.raises(sb.SpecMismatchError, match="action  bound"):
        encoding.encode_actions([[1, 3]])


@pytest.mark.parametrize(
    "between",
    [
        lambda env: env,
        lambda env: wrappers.RunStats(wrappers.TimeLimit(env, 9)),
        lambda env: BatchedPyEnvironment([env]),
        TFPyEnvironment,
    ],
    ids=["nothing", "wrappers", "batch", "tf"],
)
def test_stacked_adapters_compose(between):
    source = SamplingEnv(s.Discrete(4, start=2), s.Discrete(3, start=10))
    env = sb.to_tf_env(between(sb.to_py_env(source)), for_agent=DQN)
    agent = make_agent(DQN, env)
    env.step(agent.policy.action(env.reset()).action)
    assert sb.predict(agent, source.given[0], env=env).tolist() == source.received
    assert env.encoding.decode([2]).tolist() == [12]


def test_encoding_is_not_found_under_a_wrapper_that_changes_values():
    env = wrappers.ActionOffsetWrapper(sb.to_py_env(SamplingEnv()))
    with pytest.raises(TypeError, match="ActionOffsetWrapper"):
        sb.predict(make_agent(DQN, env), np.zeros(3), env=env)


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("clone", [copy.deepcopy, pickled])
@pytest.mark.parametrize(
    "adapt",
    [sb.to_py_env, sb.to_tf_env, lambda env: sb.to_py_env(sb.to_py_env(env), for_agent=DQN)],
)
@pytest.mark.parametrize("steps", [1, 2], ids=["mid", "last"])
def test_a_copy_goes_on_as_the_original_does(clone, adapt, steps):
    env = adapt(gym.make("CartPole-v1", max_episode_steps=2))
    env.reset()
    for _ in range(steps):
        env.step(0)
    twin = clone(env)
    for _ in range(4):
        assert_same_value(twin.step(1), env.step(1))


def test_codecs_pickle():
    space = s.Dict({**FIXED, **VARIABLE}, seed=0)
    codec, value = sb.codec(space, max_items=MAX_ITEMS), space.sample()
    assert_same_value(pickled(codec).decode(copy.deepcopy(codec).encode(value)), value)
