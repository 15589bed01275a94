import gc
import pathlib
import subprocess
import sys

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import specbridge as sb
from specbridge.replay.memory import memory_limit
from tests.replay.test_buffer import filled
from tests.support.agents import DQN, make_agent
from tests.support.replay import as_rows

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's own files and limits")


@on_linux
def test_scratch_files_hold_the_same_steps_and_go_with_the_buffer(tmp_path):
    def mapped():
        return [m for m in psutil.Process().memory_maps() if str(tmp_path) in m.path]

    buffer = filled(capacity=12, seed=0, directory=tmp_path / "steps")
    assert as_rows(buffer.sample(9)) == as_rows(filled(capacity=12, seed=0).sample(9))
    assert mapped()
    del buffer
    gc.collect()
    assert not mapped()
    assert not list((tmp_path / "steps").iterdir())


@on_linux
def test_buffer_several_times_larger_than_a_cap_on_memory(tmp_path):
    script = """
import specbridge as sb, numpy as np, psutil, resource, sys, pytest
from gymnasium import spaces
from tests.replay.test_neighbours import record
from tests.support.agents import DQN, make_agent
from tests.support.envs import ScriptedEnv
def script(time):
    env.wrapped_env().given.clear()
    return np.full((500, 500), time % 250, np.uint8)
env = sb.to_py_env(ScriptedEnv(spaces.Box(0, 255, (500, 500), np.uint8), script, length=None))
agent = make_agent(DQN, env, preprocess=True)
cap = psutil.Process().memory_info().data + 100_000_000
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
pytest.raises(MemoryError, sb.make_replay_buffer, agent, env, capacity=2000)
buffer = sb.make_replay_buffer(agent, env, capacity=2000, directory=sys.argv[1])
env.reset()
for _ in range(5):
    record(env, buffer, 500)
    corners = buffer.sample(16).observation[:, :, -1, -1].astype(int)
    assert (np.diff(corners) % 250 == 1).all()
"""
    subprocess.run(
        [sys.executable, "-c", script, tmp_path], cwd=pathlib.Path(__file__).parents[2], check=True
    )


def test_capacity_that_the_disk_cannot_hold(tmp_path):
    encoding = sb.make_encoding(spaces.Box(0, 255, (999, 999), np.uint8), spaces.Discrete(2))
    with pytest.raises(ValueError, match="GB free in"):
        sb.make_replay_buffer(
            make_agent(DQN, encoding, preprocess=True), encoding, capacity=2e7, directory=tmp_path
        )


@on_linux
@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_limit_counts(file, tmp_path):
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text("max\n")
    assert memory_limit(tmp_path) == psutil.virtual_memory().total
    (tmp_path / file).write_text("123456\n")
    assert memory_limit(tmp_path) == 123_456
