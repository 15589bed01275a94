"""A stream of frames that name themselves, and a naive list model of a buffer."""

import functools
import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from tf_agents.trajectories import Trajectory

import specbridge as sb
from tests.support.agents import DQN, make_agent
from tests.support.envs import SamplingEnv

FIRST, MID, LAST = range(3)
DEPTH = 3


def make_env(num_envs):
    space = spaces.Box(-1e6, 1e6, (DEPTH, 1))
    return sb.to_py_env(gym.vector.SyncVectorEnv([lambda: SamplingEnv(space)] * num_envs))


@functools.cache
def dqn(length):
    return make_agent(DQN, make_env(1), n_step_update=length - 1)


_agents = {}


def dqn_for(env, length):
    """One agent for each spec, since building one takes longer than most tests."""
    key = str(env.time_step_spec()), length
    if key not in _agents:
        _agents[key] = make_agent(DQN, env, n_step_update=length - 1)
    return _agents[key]


class Stream:
    """Each observation is a stack of serial numbers, and each reward repeats the newest."""

    def __init__(self, num_envs, seed, end_chance=0.25):
        self.random, self.end_chance = np.random.default_rng(seed), end_chance
        self.types, self.stacks = [FIRST] * num_envs, [None] * num_envs
        self.serial = 0

    def reset(self):
        self.types = [FIRST] * len(self.types)

    def next(self):
        frames = [self._frame(env) for env in range(len(self.types))]
        step_type, stack, next_type, discount = map(np.array, zip(*frames, strict=True))
        stack = np.float32(stack)[..., None]
        action = np.int64(stack[:, -1, 0]) % 2
        return Trajectory(
            np.int32(step_type),
            stack,
            action,
            (),
            np.int32(next_type),
            stack[:, -1, 0],
            np.float32(discount),
        )

    def _frame(self, env):
        self.serial += 1
        step_type, discount = self.types[env], 1
        if step_type == FIRST:
            padding = [self.serial, 0, -7, -self.serial][self.random.integers(4)]
            self.stacks[env] = [padding] * DEPTH
        self.stacks[env] = [*self.stacks[env][1:], self.serial]
        self.types[env] = FIRST if step_type == LAST else MID
        if step_type != LAST and self.random.random() < self.end_chance:
            self.types[env], discount = LAST, self.random.integers(2)
        return step_type, self.stacks[env], self.types[env], discount


def as_rows(trajectory):
    """A [batch, time] trajectory as a list of tuples of plain frames."""
    fields = [np.asarray(field).tolist() for field in trajectory if not isinstance(field, tuple)]
    return [
        tuple((kind, str(stack), *rest) for kind, stack, *rest in zip(*row, strict=True))
        for row in zip(*fields, strict=True)
    ]


class ListModel:
    def __init__(self, num_envs, rows):
        self.frames, self.rows = [[] for _ in range(num_envs)], rows
        self.after_gap = set()

    def add(self, trajectory, after_gap=False):
        columns = as_rows([field[:, None] for field in trajectory if not isinstance(field, tuple)])
        for own, (frame,) in zip(self.frames, columns, strict=True):
            own[:] = [*own, frame][-self.rows :]
            if after_gap:
                self.after_gap.add(frame)

    def follows(self, before, after):
        return after[0] == before[3] and after not in self.after_gap

    def is_sound(self, window, is_transition):
        if is_transition and window[0][0] == LAST:
            return False
        for i, (before, after) in enumerate(itertools.pairwise(window)):
            terminated = before[3] == LAST and before[5] == 0
            if not self.follows(before, after) and not (terminated and after[0] != MID):
                return False
            if (
                is_transition
                and before[0] == LAST
                and (window[i - 1][3], window[i - 1][5]) != (LAST, 0)
            ):
                return False
        return True

    def windows(self, length, is_transition=True):
        every = (
            tuple(own[i : i + length]) for own in self.frames for i in range(len(own) - length + 1)
        )
        return {window for window in every if self.is_sound(window, is_transition)}

    def episodes(self):
        found = []
        records_idle = any(frame[0] == LAST for own in self.frames for frame in own)
        for env, own in enumerate(self.frames):
            for start in (i for i, frame in enumerate(own) if frame[0] == FIRST):
                end = start
                while (
                    own[end][3] != LAST
                    and end + 1 < len(own)
                    and self.follows(own[end], own[end + 1])
                ):
                    end += 1
                is_newest = end + 1 == len(own)
                if own[end][3] == LAST and not (is_newest and records_idle):
                    closed = not is_newest and self.follows(own[end], own[end + 1])
                    found.append((end, env, tuple(own[start : end + 1 + closed])))
        return [episode for *_, episode in sorted(found)]
