"""Saves a policy, and asks it for the action in each row of a log. Needs `pip install pandas`."""

import _quiet  # noqa: F401

import specbridge as sb

# isort: split
import io
import tempfile

import pandas as pd
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork

LOG = """time,position,velocity,angle,spin
09:00,0.02,-0.31,0.04,0.62
09:01,,,,
09:02,-0.40,1.20,-0.11,-1.35
"""

env = sb.to_tf_env("CartPole-v1")
network = QNetwork(env.observation_spec(), env.action_spec())
agent = DqnAgent(env.time_step_spec(), env.action_spec(), network, tf.keras.optimizers.Adam())
log = pd.read_csv(io.StringIO(LOG), index_col="time")

with tempfile.TemporaryDirectory() as folder:
    sb.save_policy(agent, folder, env=env)
    actions, index = sb.predict(folder, log, with_index=True)
print(log.assign(action=pd.Series(actions, index)))
