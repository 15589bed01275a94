import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from gymnasium.wrappers import FrameStackObservation
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver

import specbridge as sb
from tests.support.agents import DQN, PPO, SAC, collect, make_agent
from tests.support.envs import SamplingEnv
from tests.support.spaces import FIXED, MAX_ITEMS, VARIABLE, assert_same_value


def pixels(*shape):
    return s.Box(0, 255, shape, np.uint8)


def naive_channels_last(stack):
    return np.concatenate([np.atleast_3d(frame) for frame in stack], axis=2)


@pytest.mark.parametrize(
    ("shape", "shown"),
    [
        ((4, 84, 84), naive_channels_last),
        ((2, 30, 40, 3), naive_channels_last),
        ((84, 84), np.atleast_3d),
        *((shape, np.asarray) for shape in [(84, 84, 4), (2, 6, 7), (17, 19, 19), (8, 8, 12)]),
    ],
)
def test_images_are_channels_last_and_boards_are_left_alone(shape, shown):
    source = SamplingEnv(pixels(*shape))
    assert_same_value(
        sb.to_py_env(source, for_agent=DQN).reset().observation, shown(source.given[0])
    )


@pytest.mark.parametrize("mode", [None, gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.parametrize("frame", [(5, 5), (5, 5, 3)])
def test_a_wrapper_tells_the_axis_of_a_small_stack(frame, mode):
    def make():
        stacked = FrameStackObservation(SamplingEnv(pixels(*frame)), 5)
        return stacked

    plain = make()
    plain.reset(seed=0)
    with sb.to_py_env(mode([make]) if mode else make(), for_agent=DQN, seed=0) as env:
        env.reset()
        shown = env.step([0]).observation
    assert_same_value(shown[0] if mode else shown, naive_channels_last(plain.step(0)[0]))


def test_keep_images_leaves_each_image_beside_one_vector():
    space = s.Dict(eyes=s.Dict(left=pixels(4, 30, 30)), gear=s.Discrete(2), speed=s.Box(0, 1, (2,)))
    source = SamplingEnv(space)
    shown = sb.to_py_env(source, for_agent=PPO, keep_images=True).reset().observation
    given = source.given[0]
    vector = np.float32([*np.eye(2)[given["gear"]], *given["speed"]])
    assert_same_value(
        shown, {"eyes_left": naive_channels_last(given["eyes"]["left"]), "vector": vector}
    )
    assert sb.to_py_env(source, for_agent=PPO).observation_spec().shape == (3604,)


def q_network(env):
    return QNetwork(env.network_observation_spec(), env.action_spec(), **sb.make_preprocessing(env))


@pytest.mark.parametrize("fitted", [None, DQN])
@pytest.mark.parametrize("shape", [(7, 7, 3), (35, 60), (36, 36, 1), (4, 84, 84), (210, 160, 3)])
def test_encoder_suits_the_size_and_scales_by_the_bounds(shape, fitted):
    outputs = []
    for high in (255, 5):
        tf.keras.utils.set_random_seed(0)
        env = sb.to_tf_env(SamplingEnv(s.Box(0, high, shape, np.uint8)), for_agent=fitted)
        network = q_network(env)
        outputs.append(network(tf.fill([1, *env.observation_spec().shape], np.uint8(high)))[0])
    np.testing.assert_allclose(*outputs, rtol=1e-4, atol=1e-6)
    kernels = [v.shape for v in network.variables if v.shape.rank == 4]
    assert kernels[0][2] == (4 if shape[0] == 4 else shape[2] if len(shape) == 3 else 1)
    assert sum(v.shape.num_elements() for v in network.variables) < 2_500_000


def test_padding_and_masks_have_no_effect_but_content_has():
    space = s.Dict(
        words=s.Sequence(s.Text(3)), legal=s.MultiBinary(2), id=s.Discrete(10**5, start=7)
    )
    env = sb.to_tf_env(SamplingEnv(space), max_items=3, action_mask="legal")
    network = QNetwork(env.observation_spec(), env.action_spec(), **sb.make_preprocessing(env))
    clean = env.encoding.encode([{"words": ("ab", "c"), "legal": [1, 1], "id": 9}])

    def values(change):
        rows = tf.nest.map_structure(np.copy, clean)
        change(rows, rows["observation"]["words"]["items"])
        return network(tf.nest.map_structure(tf.constant, rows))[0].numpy().tolist()

    expected = values(lambda *_: None)
    assert values(lambda _, items: items["characters"].put([2, 4, 5, 6, 7], 9)) == expected
    assert values(lambda _, items: items["length"].put(2, 3)) == expected
    assert values(lambda rows, _: rows["action_mask"].put(0, 0)) == expected
    assert values(lambda _, items: items["characters"].put(3, 9)) != expected
    assert values(lambda rows, _: rows["observation"]["id"].put(0, 10)) != expected


@pytest.mark.parametrize(("fitted", "recurrent"), [(None, False), (DQN, False), (None, True)])
def test_every_space_trains_copies_and_saves(fitted, recurrent, tmp_path):
    spaces = {name: space for name, space in (FIXED | VARIABLE).items() if name != "dict-unsorted"}
    del spaces["sequence-of-sequences"]  # With one-hot characters it is past the limit of size.
    source = SamplingEnv(s.Dict(spaces))
    env = sb.to_tf_env(source, for_agent=fitted, max_items=MAX_ITEMS)
    agent = make_agent(DQN, env, preprocess=True, recurrent=recurrent)
    buffer = sb.make_replay_buffer(agent, env, capacity=20)
    collect(env, agent.collect_policy, buffer, 6)
    assert np.isfinite(agent.train(buffer.sample(3, 2)).loss)
    own, target = (
        {v.ref() for v in net.variables} for net in (agent._q_network, agent._target_q_network)
    )
    assert len(own) == len(target)
    assert not own & target
    PolicySaver(agent.policy).save(str(tmp_path))
    live, saved = (sb.predict(p, source.given, env=env, episode=True) for p in (agent, tmp_path))
    assert_same_value(saved, live)


def test_fitted_and_unfitted_networks_read_the_same():
    space = s.Dict(a=s.MultiDiscrete([2, 70], start=[3, -1]), b=pixels(4, 30, 30), c=s.Text(4))
    outputs = []
    for options in ({}, {"for_agent": DQN}):
        tf.keras.utils.set_random_seed(0)
        env = sb.to_tf_env(SamplingEnv(space), seed=1, **options)
        outputs.append(q_network(env)(env.reset().observation)[0])
    np.testing.assert_allclose(*outputs, rtol=1e-5)


def test_critic_reads_the_action():
    env = sb.to_tf_env(SamplingEnv(pixels(7, 7, 3), s.Box(-1, 1, (2,))), for_agent=SAC)
    critic = make_agent(SAC, env, preprocess=True)._critic_network_1
    observation = env.reset().observation
    assert critic((observation, tf.ones([1, 2])))[0] != critic((observation, -tf.ones([1, 2])))[0]


def test_minigrids_refusal_gives_a_line_that_works():
    pytest.importorskip("minigrid")
    names = {"env": gym.make("MiniGrid-Empty-5x5-v0"), "gymnasium": gym}
    with pytest.raises(sb.UnsupportedSpaceError) as caught:
        sb.to_py_env(names["env"])
    exec(str(caught.value).partition("drop it with ")[2].partition(", or ")[0], names)
    assert set(sb.to_py_env(names["env"]).reset().observation) == {"direction", "image"}


@pytest.mark.parametrize("rows", [0, 2])
def test_dqn_trains_on_atari_frames(rows):
    ale = pytest.importorskip("ale_py")
    if rows:
        source = ale.AtariVectorEnv("pong", rows)
    else:
        grey = gym.make("ALE/Pong-v5", obs_type="grayscale")
        source = FrameStackObservation(grey, 4)
    env = sb.to_tf_env(source, for_agent=DQN, seed=0)
    assert env.observation_spec().shape == ((84, 84, 4) if rows else (210, 160, 4))
    agent = make_agent(DQN, env, preprocess=True)
    plain, stacked = (
        sb.make_replay_buffer(agent, env, capacity=40, frame_stack=k) for k in (None, 4)
    )
    sb.make_driver(
        env, agent.collect_policy, [plain.add_batch, stacked.add_batch], num_steps=60
    ).run()
    assert_same_value(stacked.gather_all(), plain.gather_all())
    before = agent._q_network.variables[0].numpy()
    assert np.isfinite(agent.train(stacked.sample(4)).loss)
    assert (agent._q_network.variables[0].numpy() != before).any()
