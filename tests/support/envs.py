"""Small real environments."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class SamplingEnv(gym.Env):
    """Observes random members of a space, and records what it gave and what it received."""

    def __init__(self, observation_space=None, action_space=None, length=5, truncates=False):
        default = spaces.Box(-1, 1, (3,))
        self.observation_space = copy.deepcopy(
            default if observation_space is None else observation_space
        )
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.observation_space.seed(0)
        self.length, self.truncates = length, truncates
        self.given, self.received = [], []

    def observe(self):
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        self.given.append(self.observe())
        return self.given[-1], {}

    def step(self, action):
        self.time += 1
        self.received.append(action)
        self.given.append(self.observe())
        ends = self.time == self.length
        return self.given[-1], 1.0, ends and not self.truncates, ends and self.truncates, {}


class ScriptedEnv(SamplingEnv):
    """Observes `script(time)`, whether or not that is in its space."""

    def __init__(self, observation_space, script, **options):
        super().__init__(observation_space, **options)
        self.observe = lambda: script(self.time)


def reusing_env():
    """Changes one array in place. It is 64-byte aligned, so that TensorFlow would share it."""
    raw = np.zeros(32, np.float32)
    array = raw[-raw.ctypes.data % 64 // 4 :][:1]

    def script(time):
        array[0] = time
        return array

    return ScriptedEnv(spaces.Box(0, 9, (1,)), script)


class Tokens(spaces.Space):
    """Lists of three tokens, though it declares a scalar."""

    def __init__(self):
        super().__init__((), np.int64)

    def sample(self, mask=None):
        return self.np_random.integers(50_000, size=3).tolist()

    def contains(self, value):
        return isinstance(value, list)


class TokenEnv(SamplingEnv):
    """Its reset returns what a step does."""

    def __init__(self):
        super().__init__(Tokens())

    def reset(self, **options):
        observation, info = super().reset(**options)
        return observation, 0.0, False, False, info


def old_gym_env():
    """A CartPole of the old gym package, cut off after 4 steps."""
    import gym as old_gym

    return old_gym.wrappers.TimeLimit(old_gym.make("CartPole-v1").unwrapped, 4)


class CountingEnv(gym.Env):
    """Observes [name, episode, step], and keeps its own record of every transition."""

    observation_space, action_space = spaces.Box(0, 1e6, (3,)), spaces.Discrete(2)

    def __init__(self, name=0, length=1000, truncates=False):
        self.name, self.length, self.truncates = name, length, truncates
        self.episode, self.time, self.raises = -1, 0, None
        self.led_to = {}

    def observe(self):
        return np.float32([self.name, self.episode, self.time])

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        before, self.time = tuple(self.observe()), self.time + 1
        self.led_to[before] = int(action), tuple(self.observe())
        if self.raises:
            error, self.raises = self.raises, None
            raise error
        ends = self.time >= self.length
        return self.observe(), 1.0, ends and not self.truncates, ends and self.truncates, {}


def counting_vector(rows, **options):
    return gym.vector.SyncVectorEnv([lambda i=i: CountingEnv(i, **options) for i in range(rows)])
