"""PPO with an action mask, on a game that raises an error for an illegal move."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import gymnasium as gym
import numpy as np
import tensorflow as tf
from _training import train_until
from gymnasium import spaces
from tf_agents.agents import PPOClipAgent
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.mask_splitter_network import MaskSplitterNetwork
from tf_agents.networks.value_network import ValueNetwork


class Cards(gym.Env):
    """Eight cards lie face up. Take three of them, each once, and score their values."""

    observation_space, action_space = spaces.Box(-1, 1, (8,)), spaces.Discrete(8)

    def action_masks(self):
        return self.is_free

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values, self.is_free = self.np_random.uniform(-1, 1, 8), np.ones(8, bool)
        return self.values, {}

    def step(self, action):
        if not self.is_free[action]:
            raise RuntimeError(f"Card {action} has already been taken.")
        self.is_free[action] = False
        return self.values, self.values[action], self.is_free.sum() == 5, False, {}


tf.keras.utils.set_random_seed(0)
options = {"for_agent": PPOClipAgent, "action_mask": "action_masks"}
env = sb.to_tf_env(gym.vector.SyncVectorEnv([Cards] * 16), seed=0, **options)
inputs = env.network_observation_spec()
actor = ActorDistributionNetwork(inputs, env.action_spec(), fc_layer_params=(64,))
agent = PPOClipAgent(
    env.time_step_spec(),
    env.action_spec(),
    optimizer=tf.keras.optimizers.Adam(1e-2),
    actor_net=MaskSplitterNetwork(env.mask_splitter, actor, passthrough_mask=True),
    value_net=MaskSplitterNetwork(env.mask_splitter, ValueNetwork(inputs, fc_layer_params=(64,))),
    normalize_observations=False,  # It would normalise the mask too.
    importance_ratio_clipping=0.2,
    num_epochs=5,
)
buffer = sb.make_replay_buffer(agent, env)
driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=2048)


@tf.function
def train_round():
    driver.run()
    agent.train(buffer.gather_all())
    buffer.clear()


# Random legal moves earn 0, and the best play 1.67.
train_until(1.5, train_round, agent.policy, sb.to_tf_env(Cards(), seed=99, **options), episodes=200)
