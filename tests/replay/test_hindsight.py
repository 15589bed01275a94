import collections

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s

import specbridge as sb
from tests.replay.test_logs import play
from tests.support.agents import DQN, PPO, make_agent

LAST = 2


class Walk(gym.Env):
    """Achieves 100 * episode + 10 * name + step, and never the goal 0 that it desires."""

    action_space = s.Discrete(2)

    def __init__(self, name=0, goal=None):
        goal = goal or s.Box(0, 999, (1,), np.float64)
        self.observation_space = s.Dict(
            observation=s.Box(0, 1, (2,)), achieved_goal=goal, desired_goal=goal
        )
        self.name, self.episode = name, 0

    def observe(self):
        goals = {
            "achieved_goal": 100 * self.episode + 10 * self.name + self.time,
            "desired_goal": 0,
        }
        space = self.observation_space["achieved_goal"]
        return {"observation": np.ones(2, "f")} | {
            k: np.full(space.shape, v, space.dtype) for k, v in goals.items()
        }

    def reset(self, **_):
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), -1.0, False, self.time == 3 + self.name, {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).reshape(
            np.shape(achieved)[
                : np.ndim(achieved) - len(self.observation_space["achieved_goal"].shape)
            ]
        ) - 1.0


class EndingWalk(Walk):
    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) == 0)  # One answer, even for a batch.


def filled(source, fitted=DQN, steps=40, length=2, **options):
    env = sb.to_tf_env(source, for_agent=fitted)
    agent = make_agent(DQN, env, combine=not fitted, n_step_update=length - 1)
    buffer = sb.make_hindsight_buffer(agent, env, seed=0, **options)
    sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=steps).run()
    return env, agent, buffer


def goals(observation):
    if isinstance(observation, dict):
        return (np.asarray(observation[key])[..., 0] for key in ("achieved_goal", "desired_goal"))
    if observation.shape[-1] > 4:
        return (np.argmax(observation[..., start : start + 1000], -1) for start in (0, 1000))
    return np.asarray(observation)[..., 0], np.asarray(observation)[..., 1]


@pytest.mark.parametrize("length", [2, 3])
@pytest.mark.parametrize(
    ("make", "fitted"),
    [
        (Walk, None),
        (EndingWalk, DQN),
        (lambda: EndingWalk(goal=s.Discrete(1000)), DQN),
        (lambda: gym.vector.SyncVectorEnv([lambda i=i: EndingWalk(i) for i in range(3)]), DQN),
    ],
    ids=["dict", "flat", "one-hot", "vector"],
)
def test_samples_agree_with_a_naive_model(make, fitted, length, tmp_path):
    env, agent, saved = filled(make(), fitted, 23, length, capacity=21)
    buffer = sb.make_hindsight_buffer(agent, env, capacity=21)
    tf.train.Checkpoint(buffer=buffer).read(
        tf.train.Checkpoint(buffer=saved).write(f"{tmp_path}/state")
    )
    stored = set(next(iter(goals(buffer.gather_all().observation))).ravel())
    windows = tf.function(buffer.sample)(6000)
    achieved, desired = goals(windows.observation)
    assert (desired == desired[:, :1]).all()
    assert np.mean(desired != 0) == pytest.approx(0.8, abs=0.03)
    reached = achieved[:, 1:] == desired[:, 1:]
    assert np.array_equal(windows.reward[:, :-1], reached - 1.0)
    assert np.array_equal(windows.discount[:, :-1], ~reached if fitted else np.ones_like(reached))
    for start in set(achieved[:, 0]):
        counts = collections.Counter(desired[(achieved[:, 0] == start) & (desired[:, 0] != 0), 0])
        assert set(counts) == {
            goal for goal in stored if goal > start and goal // 10 == start // 10
        }
        assert max(counts.values()) < 2 * min(counts.values())
    assert np.isfinite(agent.train(windows).loss)


def test_logged_episodes_and_workers_in_other_processes():
    env, _, buffer = filled(gym.vector.AsyncVectorEnv([Walk] * 2), steps=2, relabel=1)
    buffer.add_episodes([play(Walk(2))])
    achieved, desired = goals(buffer.sample(999).observation)
    assert set(zip(achieved[:, 0], desired[:, 0], strict=True)) == {
        (a, d) for a in range(120, 125) for d in range(a + 1, 126)
    }
    env.close()


def test_what_cannot_be_relabelled_is_refused():
    class Costly(Walk):
        def compute_reward(self, achieved, desired, info):
            return super().compute_reward(achieved, desired, info) - info.get("effort", 0)

    with pytest.raises(sb.SpecMismatchError, match=r"(?s)info\['effort'\].*compute_reward="):
        filled(Costly())
    assert filled(Costly(), compute_reward=Walk().compute_reward)[2].sample(1)
    with pytest.raises(sb.SpecMismatchError, match="-1 from compute_reward, where -5 was stored"):
        filled(gym.wrappers.TransformReward(Walk(), lambda reward: 5 * reward))[2].sample(9)
    with pytest.raises(sb.SpecMismatchError, match="achieved_goal"):
        filled("CartPole-v1", compute_reward=Walk().compute_reward)
    env = sb.to_py_env(Walk(), for_agent=PPO)
    with pytest.raises(ValueError, match="an agent that bootstraps"):
        sb.make_hindsight_buffer(make_agent(PPO, env), env)


def test_stacked_goals_need_a_reward_function_of_their_own():
    class Summing(Walk):
        def compute_reward(self, achieved, desired, info):
            return (achieved == desired).all(axis=-1) - 1.0

    env = sb.to_py_env(gym.wrappers.FrameStackObservation(Summing(), 2), for_agent=DQN)
    agent = make_agent(DQN, env)
    with pytest.raises(sb.SpecMismatchError, match="2 from compute_reward"):
        sb.make_hindsight_buffer(agent, env)
    sb.make_hindsight_buffer(agent, env, compute_reward=lambda a, d, _: (a == d).all() - 1.0)
