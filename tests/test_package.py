import ast
import os
import pathlib
import subprocess
import sys

import pytest

import specbridge as sb

PACKAGE = pathlib.Path(sb.__file__).parent
LAYERS = [
    "_core",
    "_tf",
    "convert",
    "mismatch",
    "batch",
    "encoding",
    "envs",
    "replay",
    "policies",
    "cli",
]


def python(script):
    environment = {
        name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"
    }
    command = [sys.executable, "-c", script]
    return subprocess.run(
        command, env=environment, cwd=PACKAGE.parent, capture_output=True, text=True
    )


def test_every_public_name_loads():
    assert [getattr(sb, name).__name__ for name in sb.__all__] == sb.__all__


def test_imports_point_one_way():
    for file in PACKAGE.rglob("[!_]*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("specbridge."):
                other = node.module.split(".")[1]
                assert LAYERS.index(other) <= LAYERS.index(own), (file, node.module)


def test_importing_specbridge_first_is_enough_and_normal_use_is_quiet():
    result = python("""
import specbridge as sb
from tests.support.agents import DQN, collect, make_agent, tf
env = sb.to_tf_env("CartPole-v1")
env.reset()
agent = make_agent(DQN, env)
buffer = sb.make_replay_buffer(agent, env)
collect(env, agent.collect_policy, buffer, 5, graph=True)
tf.function(lambda: agent.train(buffer.sample(2)))()
buffer.gather_all(), buffer.get_next(), next(iter(buffer.as_dataset())), sb.predict(agent, [0] * 4)
""")
    assert result.returncode == 0, result.stderr
    assert "specbridge" not in result.stderr
    assert "AutoGraph could not" not in result.stderr


def test_without_tf_agents_the_error_gives_the_line_and_the_rest_works():
    result = python("""
import sys
sys.modules["tf_agents"] = None
import specbridge as sb
assert not sb.check_env("CartPole-v1")
sb.to_tf_env("CartPole-v1")
""")
    assert result.stderr.endswith("pip install --no-deps tf-agents==0.19.0\n")


def test_a_notebook_kernel_trains_saves_loads_and_explains(tmp_path):
    pytest.importorskip("ipykernel")
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    cell = f"""
import {"tensorflow" if sys.version_info < (3, 12) else "specbridge"}
import ale_py, minigrid, pandas, specbridge as sb
from gymnasium import spaces
from tf_agents.policies import PolicySaver
from tests.support.agents import PPO, collect, make_agent
from tests.support.envs import SamplingEnv
env = sb.to_tf_env(SamplingEnv(spaces.Box(0, 1, (2,))))
agent = make_agent(PPO, env, recurrent=True)
buffer = sb.make_replay_buffer(agent, env)
collect(env, agent.collect_policy, buffer, 9)
agent.train(buffer.gather_all())
PolicySaver(agent.policy).save({str(tmp_path)!r})
len(sb.predict({str(tmp_path)!r}, dict(x=[[0, 1]] * 3), episode=True))
"""
    failing = "import tree; tree.map_structure(max, dict(fuel=1), dict(feul=1))"
    cells = list(map(nbformat.v4.new_code_cell, [cell, "%load_ext specbridge", failing]))
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.execute(notebook, cwd=str(PACKAGE.parent), allow_errors=True)
    assert notebook.cells[0].outputs[-1].data["text/plain"] == "3"
    assert "rename 'feul' to 'fuel'" in notebook.cells[2].outputs[-1].data["text/plain"]


@pytest.mark.parametrize("then", ["pass", "os.environ['TF_USE_LEGACY_KERAS'] = '1'"])
def test_importing_tensorflow_first(then):
    result = python(
        f"import os, tensorflow; {then}; import specbridge; specbridge.to_tf_env('CartPole-v1')"
    )
    if sys.version_info < (3, 12):
        assert result.returncode == 0, result.stderr
    else:
        assert "import specbridge before tensorflow" in result.stderr
