import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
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
