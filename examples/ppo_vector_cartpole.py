"""PPO on 16 CartPoles at once."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import gymnasium as gym
import tensorflow as tf
from _training import train_until
from tf_agents.agents import PPOClipAgent
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork

tf.keras.utils.set_random_seed(0)
env = sb.to_tf_env(gym.make_vec("CartPole-v1", 16), for_agent=PPOClipAgent, seed=0)
agent = PPOClipAgent(
    env.time_step_spec(),
    env.action_spec(),
    optimizer=tf.keras.optimizers.Adam(3e-3),
    actor_net=ActorDistributionNetwork(
        env.observation_spec(), env.action_spec(), fc_layer_params=(64,)
    ),
    value_net=ValueNetwork(env.observation_spec(), fc_layer_params=(64,)),
    importance_ratio_clipping=0.2,
    use_gae=True,
    num_epochs=5,
)
buffer = sb.make_replay_buffer(agent, env)
driver = sb.make_driver(env, agent.collect_policy, [buffer.add_batch], num_steps=2048)


@tf.function
def train_round():
    driver.run()
    agent.train(buffer.gather_all())
    buffer.clear()


train_until(
    400, train_round, agent.policy, sb.to_tf_env("CartPole-v1", for_agent=PPOClipAgent, seed=99)
)
