import itertools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s

import specbridge as sb
from tests.support.agents import (
    C51,
    CQL,
    DDPG,
    DDQN,
    DQN,
    PPO,
    REINFORCE,
    SAC,
    TD3,
    collect,
    make_agent,
)
from tests.support.envs import SamplingEnv, ScriptedEnv
from tests.support.spaces import FIXED, VARIABLE, assert_same_value

IMAGE = s.Box(0, 255, (6, 6, 3), np.uint8)
STACK = s.Box(0, 255, (4, 36, 36), np.uint8)
OBSERVATIONS = {
    "vector": s.Box(-1, 1, (3,), np.float64),
    "discrete": s.Discrete(5, start=2),
    "image": IMAGE,
    "stack": STACK,
    "camera and vector": s.Dict(camera=STACK, speed=s.Box(-1, 1, (2,))),
    "nest": s.Dict(cards=s.MultiDiscrete([3] * 52), more=s.Tuple([s.MultiBinary(2), IMAGE])),
    "variable": s.Dict(text=VARIABLE["text"], items=s.Sequence(s.Box(0, 1, (2,)))),
}
DISCRETE = {
    "discrete": s.Discrete(3, start=-1),
    "multi-discrete": s.MultiDiscrete([2, 3, 5]),
    "multi-binary": s.MultiBinary([2, 2]),
    "shape-1": s.Box(1, 3, (1,), np.int32),
    "nest": s.Dict(a=s.Discrete(2), b=s.Tuple([s.MultiDiscrete([2, 2], start=[5, -5])])),
}
CONTINUOUS = {
    "box": s.Box(-0.1, 0.1, (2,)),
    "float64": s.Box(-0.1, 0.3, (2, 2), np.float64),
    "boxes": s.Dict(a=s.Box(0, 1, (2,)), b=s.Box(5, 6, ())),
}
MIXED = {"mixed": s.Tuple([s.MultiDiscrete([2, 3]), s.Box(0, 1, (1,))])}
ACTIONS = {
    **dict.fromkeys([DQN, DDQN, C51], DISCRETE),
    **dict.fromkeys([PPO, REINFORCE], DISCRETE | CONTINUOUS | MIXED),
    **dict.fromkeys([SAC, CQL, TD3, DDPG], CONTINUOUS),
}
# Each agent meets every kind of observation and every kind of action that it can take.
MATRIX = [
    pytest.param(cls, OBSERVATIONS[o], actions[a], id=f"{cls.__name__}-{o}-{a}")
    for cls, actions in ACTIONS.items()
    for _, o, a in zip(
        range(max(len(actions), len(OBSERVATIONS))),
        itertools.cycle(OBSERVATIONS),
        itertools.cycle(actions),
    )
]


@pytest.mark.parametrize(("cls", "observation_space", "action_space"), MATRIX)
def test_agent_collects_and_trains(cls, observation_space, action_space):
    source = SamplingEnv(observation_space, action_space)
    keeps = observation_space is OBSERVATIONS["camera and vector"]
    env = sb.to_tf_env(source, for_agent=cls, max_items=60, keep_images=keeps)
    options = {"normalize_observations": False} if keeps and cls is PPO else {}
    agent = make_agent(cls, env, preprocess="255" in str(observation_space), **options)
    buffer = sb.make_replay_buffer(agent, env, capacity=50)
    collect(env, agent.collect_policy, buffer, 12)
    assert np.isfinite(agent.train(buffer.sample(4, agent.train_sequence_length or 7)).loss)
    if agent.train_sequence_length is None:
        assert np.isfinite(agent.train(next(buffer.episodes())).loss)
    assert len(source.received) == 12
    assert all(action in action_space for action in source.received)


@pytest.mark.parametrize("cls", [DQN, PPO])
@pytest.mark.parametrize("name", DISCRETE)
def test_every_action_is_reached_once_alone_and_in_a_batch(cls, name):
    space = DISCRETE[name]
    source = SamplingEnv(action_space=space, length=None)
    env = sb.to_py_env(source, for_agent=cls)
    env.reset()
    spec = env.action_spec()
    choices = list(itertools.product(*(range(leaf.maximum + 1) for leaf in tf.nest.flatten(spec))))
    for choice in choices:
        env.step(tf.nest.pack_sequence_as(spec, list(choice)))
    space.seed(0)
    assert len(set(map(str, source.received))) == len(choices)
    assert set(map(str, source.received)) == {str(space.sample()) for _ in range(1000)}

    vector = gym.vector.SyncVectorEnv([lambda: SamplingEnv(action_space=space)] * len(choices))
    batched = sb.to_py_env(vector, for_agent=cls)
    batched.reset()
    batched.step(tf.nest.pack_sequence_as(spec, list(np.transpose(choices))))
    assert_same_value(tuple(row.received[0] for row in vector.envs), tuple(source.received))


def test_nested_boxes_are_one_vector():
    source = SamplingEnv(action_space=CONTINUOUS["boxes"])
    env = sb.to_py_env(source, for_agent=SAC)
    env.reset(), env.step([0.25, 0.5, 9])
    assert_same_value(source.received[0], {"a": np.float32([0.25, 0.5]), "b": np.float32(6)})


def test_an_element_with_one_value_is_kept_from_the_agent():
    source = SamplingEnv(action_space=s.Box(np.float32([2, 0]), np.float32([2, 1])))
    env = sb.to_py_env(source, for_agent=SAC)
    env.reset(), env.step([0.5])
    assert_same_value(source.received[0], np.float32([2, 0.5]))


@pytest.mark.parametrize("rows", [0, 3])
def test_flat_observation_is_gymnasiums_flatten(rows):
    space = s.Dict({name: space for name, space in FIXED.items() if name != "dict-unsorted"})
    sources = [SamplingEnv(space) for _ in range(rows or 1)]
    source = gym.vector.SyncVectorEnv([lambda e=e: e for e in sources]) if rows else sources[0]
    shown = sb.to_py_env(source, for_agent=PPO, seed=0).reset().observation
    expected = np.float32([s.flatten(space, e.given[0]) for e in sources])
    assert_same_value(shown, expected if rows else expected[0])


@pytest.mark.parametrize(
    ("cls", "dtype"), [(DQN, np.uint8), (PPO, np.float32), (REINFORCE, np.float32)]
)
def test_lone_image_keeps_its_shape(cls, dtype):
    source = SamplingEnv(s.Dict(image=IMAGE))
    shown = sb.to_py_env(source, for_agent=type("Subclass", (cls,), {})).reset().observation
    assert_same_value(shown, source.given[0]["image"].astype(dtype))


@pytest.mark.parametrize(
    ("cls", "observation_space", "action_space", "words"),
    [
        (DQN, None, CONTINUOUS["box"], "use PPO or REINFORCE, or SAC, TD3 or DDPG"),
        (SAC, None, s.Discrete(2), "use PPO or REINFORCE, or DQN"),
        (TD3, None, MIXED["mixed"], "use PPO or REINFORCE$"),
        (DQN, None, s.MultiBinary(20_000), "at most 100,000 actions"),
        (PPO, None, s.Discrete(10**12), "at most 100,000 actions"),
        (DQN, s.Dict(id=s.Discrete(10**12)), None, r"observation\['id'\].*100,000 one-hot"),
    ],
)
def test_impossible_pair_is_refused(cls, observation_space, action_space, words):
    with pytest.raises(sb.SpecMismatchError, match=words):
        sb.to_py_env(SamplingEnv(observation_space, action_space), for_agent=cls)


def test_for_agent_takes_a_class():
    with pytest.raises(TypeError, match="agent class"):
        sb.to_py_env("CartPole-v1", for_agent="dqn")


@pytest.mark.parametrize("rows", [0, 2])
def test_masked_dqn_takes_no_illegal_action_in_taxi(rows):
    name = next(name for name in gym.registry if name.startswith("Taxi"))
    source = gym.make_vec(name, rows) if rows else name
    env = sb.to_tf_env(source, for_agent=DQN, action_mask="action_mask", seed=0)
    agent = make_agent(DQN, env, epsilon_greedy=0.5)
    buffer = sb.make_replay_buffer(agent, env)
    collect(env, agent.collect_policy, buffer, 150, graph=True)
    frames, taxi = buffer.gather_all(), gym.make(name).unwrapped
    states = np.argmax(frames.observation["observation"], axis=-1).ravel()
    assert all(
        taxi.action_mask(state)[a] for state, a in zip(states, np.ravel(frames.action), strict=True)
    )
    assert np.isfinite(agent.train(buffer.sample(8)).loss)


@pytest.mark.parametrize(("length", "is_refused"), [(1, False), (5, True)])
def test_all_zero_mask_is_refused_only_in_mid_episode(length, is_refused):
    space = s.Dict(legal=s.MultiBinary(2), x=s.Discrete(3))
    source = ScriptedEnv(space, lambda t: {"legal": [0, 1 - t], "x": 2}, length=length)
    env = sb.to_py_env(source, for_agent=DQN, action_mask="legal")
    assert_same_value(
        env.mask_splitter(env.reset().observation), (np.float32([0, 0, 1]), np.int32([0, 1]))
    )
    if is_refused:
        with pytest.raises(sb.SpecMismatchError, match=r"observation\['legal'\].*all-zero"):
            env.step(1)
    else:
        assert env.step(1).is_last()


def test_mask_that_is_nowhere():
    with pytest.raises(sb.SpecMismatchError, match="'mask'.*missing key"):
        sb.to_py_env("CartPole-v1", action_mask="mask").reset()


@pytest.mark.parametrize("cls", ACTIONS)
def test_whole_range_of_uint8_builds_and_trains_from_converted_specs(cls):
    image, action = s.Box(0, 255, (4, 4, 1), np.uint8), next(iter(ACTIONS[cls].values()))
    env = sb.to_tf_env(SamplingEnv(image, action))
    assert env.observation_spec() == sb.to_tf_spec(image, name="observation")
    assert not sb.diff(image, sb.to_tf_spec(image))
    agent = make_agent(
        cls, env, preprocess=True, **({"normalize_observations": False} if cls is PPO else {})
    )
    buffer = sb.make_replay_buffer(agent, env)
    collect(env, agent.collect_policy, buffer, 8)
    assert np.isfinite(agent.train(buffer.sample(4, agent.train_sequence_length or 7)).loss)
