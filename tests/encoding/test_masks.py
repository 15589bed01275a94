import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces as s

import specbridge as sb
from tests.support.agents import DQN, PPO, REINFORCE, collect, make_agent
from tests.support.envs import SamplingEnv

FORMS = {
    "tuple": tuple,
    "end to end": np.concatenate,
    "joint": lambda parts: np.outer(*parts).ravel(),
    "joint grid": lambda parts: np.outer(*parts),
}


class MaskedEnv(SamplingEnv):
    """Forbids one value of each part, by the time, and fails on an illegal action."""

    def __init__(self, counts=(3, 4), form="tuple", where="method"):
        super().__init__(
            action_space=s.MultiDiscrete(counts) if len(counts) > 1 else s.Discrete(*counts)
        )
        self.counts, self.form, self.where, self.time = counts, FORMS[form], where, 0
        if where == "observation":
            mask = self.action_masks()
            flags = (
                s.Tuple(map(s.MultiBinary, counts))
                if form == "tuple"
                else s.MultiBinary(mask.shape)
            )
            self.observation_space = s.Dict(x=self.observation_space, legal=flags)

    def parts(self):
        return [np.arange(count) != self.time % count for count in self.counts]

    def action_masks(self):
        return self.form(self.parts())

    def told(self, observation, *rest):
        if self.where == "observation":
            observation = observation | {"legal": self.action_masks()}
        return (
            observation,
            *rest[:-1],
            {"legal": self.action_masks()} if self.where == "info" else {},
        )

    def reset(self, **options):
        return self.told(*super().reset(**options))

    def step(self, action):
        assert all(part[a] for part, a in zip(self.parts(), np.ravel(action), strict=True))
        return self.told(*super().step(action))


SOURCES = {
    "observation": "legal",
    "info": "legal",
    "method": "action_masks",
    "function": lambda env: env.unwrapped.action_masks(),
}


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("where", SOURCES)
@pytest.mark.parametrize("form", FORMS)
def test_exactly_the_legal_actions_are_open(form, where, rows):
    def make():
        return gym.wrappers.TimeLimit(MaskedEnv(form=form, where=where), 9)

    source = gym.vector.SyncVectorEnv([make] * rows) if rows else make()
    env = sb.to_py_env(source, for_agent=DQN, action_mask=SOURCES[where])
    mask = np.reshape(env.reset().observation["action_mask"], (-1, 12))[-1]
    assert env.encoding.decode(np.flatnonzero(mask)).tolist() == list(
        map(list, itertools.product([1, 2], [1, 2, 3]))
    )


def test_the_method_itself_gives_the_mask_and_follows_a_copy():
    source = MaskedEnv((4,), "end to end", "method")
    env = sb.to_py_env(source, for_agent=DQN, action_mask=source.action_masks)
    assert env.reset().observation["action_mask"].tolist() == [0, 1, 1, 1]
    assert copy.deepcopy(env).step(1).observation["action_mask"].tolist() == [1, 0, 1, 1]


def test_method_of_workers_in_other_processes():
    with sb.to_py_env(
        gym.vector.AsyncVectorEnv([MaskedEnv] * 2), for_agent=DQN, action_mask="action_masks"
    ) as env:
        assert env.reset().observation["action_mask"].sum(axis=1).tolist() == [6, 6]


@pytest.mark.parametrize("where", ["observation", "info"])
def test_length_that_fits_both_readings_is_refused_and_both_fixes_work(where):
    def first_mask(form):
        env = sb.to_py_env(MaskedEnv((2, 2), form, where), for_agent=DQN, action_mask="legal")
        return env.reset().observation["action_mask"].tolist()

    with pytest.raises(
        sb.SpecMismatchError, match=r"(?s)ambiguous.*tuple of 2 arrays.*shape \(2, 2\)"
    ):
        first_mask("end to end")
    assert first_mask("tuple") == first_mask("joint grid") == [0, 0, 0, 1]


@pytest.mark.parametrize("counts", [(4,), (3, 4)])
@pytest.mark.parametrize("cls", [DQN, PPO, REINFORCE])
def test_agents_take_no_illegal_action(cls, counts):
    env = sb.to_tf_env(MaskedEnv(counts, "end to end"), for_agent=cls, action_mask="action_masks")
    agent = make_agent(cls, env, **({"normalize_observations": False} if cls is PPO else {}))
    buffer = sb.make_replay_buffer(agent, env)
    for _ in range(2):
        collect(env, agent.collect_policy, buffer, 60, graph=True)
        assert np.isfinite(
            agent.train(buffer.sample(4, 2) if cls is DQN else buffer.gather_all()).loss
        )


def test_ppo_that_would_normalise_a_mask_is_refused():
    env = sb.to_tf_env(MaskedEnv(), for_agent=PPO, action_mask="action_masks")
    with pytest.raises(
        sb.SpecMismatchError, match="(?s)normalise the action mask.*normalize_observations=False"
    ):
        sb.make_replay_buffer(make_agent(PPO, env), env)


@pytest.mark.parametrize("graph", [False, True])
def test_boltzmann_exploration_on_an_all_zero_mask_at_the_end(graph):
    env = sb.to_tf_env(
        SamplingEnv(length=2), for_agent=DQN, action_mask=lambda e: np.full(2, e.time < 2)
    )
    agent = make_agent(DQN, env, epsilon_greedy=None, boltzmann_temperature=0.1)
    buffer = sb.make_replay_buffer(agent, env)
    collect(env, agent.collect_policy, buffer, 8, graph)
    assert buffer.num_frames() == 11
