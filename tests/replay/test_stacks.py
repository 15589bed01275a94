import os
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from gymnasium.wrappers import FrameStackObservation
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver

import specbridge as sb
from tests.support.agents import DQN, collect, make_agent
from tests.support.envs import SamplingEnv
from tests.support.spaces import assert_same_value

FRAME = s.Box(3, 255, (5, 5), np.uint8)


@pytest.mark.parametrize(
    "padding", ["reset", "zero", np.full((5, 5), 9, np.uint8)], ids=["reset", "zero", "custom"]
)
def test_stacks_are_rebuilt_exactly(padding):
    makers = [
        lambda n=n: FrameStackObservation(SamplingEnv(FRAME, length=n), 4, padding_type=padding)
        for n in (1, 6)
    ]
    env = sb.to_tf_env(gym.vector.SyncVectorEnv(makers), for_agent=DQN, seed=0)
    agent = make_agent(DQN, env)
    plain, stacked = (
        sb.make_replay_buffer(agent, env, capacity=14, frame_stack=k, seed=0) for k in (None, 4)
    )
    driver = DynamicStepDriver(
        env, agent.collect_policy, [plain.add_batch, stacked.add_batch], num_steps=4
    )
    for _ in range(8):
        driver.run()
        assert_same_value(stacked.gather_all(), plain.gather_all())
        assert_same_value(stacked.sample(8), plain.sample(8))
    assert np.isfinite(agent.train(stacked.sample(8)).loss)


def test_observations_that_are_no_stacks_are_refused():
    source = SamplingEnv(s.Box(0, 255, (4, 5), np.uint8))
    env = sb.to_tf_env(source)
    agent = make_agent(DQN, env)
    with pytest.raises(sb.SpecMismatchError, match="first axis of 3 frames"):
        sb.make_replay_buffer(agent, env, frame_stack=3)
    buffer = sb.make_replay_buffer(agent, env, frame_stack=4)
    with pytest.raises(
        sb.SpecMismatchError, match="(?s)moved on by one frame.*FrameStackObservation"
    ):
        collect(env, agent.collect_policy, buffer, 2)
    assert_same_value(buffer.gather_all().observation[0], np.array(source.given[:1]))


def test_four_frames_take_the_memory_of_one():
    source = SamplingEnv(s.Box(0, 255, (84, 84), np.uint8))
    env = sb.to_tf_env(FrameStackObservation(source, 4, padding_type="zero"))
    agent = make_agent(DQN, env)
    tracemalloc.start()
    buffer = sb.make_replay_buffer(agent, env, capacity=5000, frame_stack=4)
    collect(env, agent.collect_policy, buffer, 20)
    buffer.sample(1)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 7056 < used / 5000 < 1.1 * 7056


class LastAxisStack(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(FrameStackObservation(env, 4))
        self.observation_space = s.Box(
            0, 255, self.observation(self.env.observation_space.low).shape, np.uint8
        )

    def observation(self, stack):
        return np.concatenate([np.atleast_3d(frame) for frame in stack], axis=2)


def beside_a_vector(env):
    space = s.Dict(pixels=env.observation_space, speed=s.Box(0, 1, (4,)))
    return gym.wrappers.TransformObservation(
        env, lambda x: {"pixels": x, "speed": space["speed"].sample()}, space
    )


def stacked(space):
    return FrameStackObservation(SamplingEnv(space, length=9), 4)


PICTURE, COLOURED = s.Box(0, 255, (30, 30), np.uint8), s.Box(0, 255, (30, 30, 3), np.uint8)
STACKS = {
    "colour": lambda: stacked(COLOURED),
    "last axis": lambda: LastAxisStack(SamplingEnv(PICTURE)),
    "colour on the last axis": lambda: LastAxisStack(SamplingEnv(COLOURED)),
    "vectors": lambda: stacked(s.Box(0, 1, (500,))),
    "dict": lambda: stacked(s.Dict(a=s.Discrete(3), b=PICTURE, c=PICTURE)),
    "within a dict": lambda: beside_a_vector(stacked(PICTURE)),
}


@pytest.mark.parametrize(
    "options", [{}, {"for_agent": DQN}, {"for_agent": DQN, "keep_images": True}], ids=str
)
@pytest.mark.parametrize("name", STACKS)
def test_each_frame_is_stored_once_wherever_the_stack_is(name, options, tmp_path):
    env = sb.to_tf_env(STACKS[name](), **options)
    agent = make_agent(DQN, env, combine=True)
    buffers = [sb.make_replay_buffer(agent, env, capacity=60, frame_stack=k) for k in (None, 4)]
    sb.make_driver(env, agent.collect_policy, [b.add_batch for b in buffers], num_steps=80).run()
    assert_same_value(buffers[1].gather_all(), buffers[0].gather_all())
    paths = [tf.train.Checkpoint(buffer=b).write(f"{tmp_path}/{i}") for i, b in enumerate(buffers)]
    plain, once = (os.path.getsize(f"{path}.data-00000-of-00001") for path in paths)
    assert once < 0.33 * plain
