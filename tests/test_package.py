import ast
import os
import pathlib
import subprocess
import sys

import pytest

import specbridge as sb

PACKAGE = pathlib.Path(sb.__file__).parent
LAYERS = {
    "runtime": 0,
    "convert": 1,
    "mismatch": 2,
    "envs": 3,
    "replay": 4,
    "inference": 4,
    "cli": 5,
}


def python(script):
    environment = {
        name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"
    }
    command = [sys.executable, "-c", script]
    return subprocess.run(
        command, env=environment, cwd=PACKAGE.parent, capture_output=True, text=True
    )


def test_type_checkers_see_the_names_that_load():
    nodes = ast.walk(ast.parse((PACKAGE / "__init__.py").read_text()))
    declared = {
        n.names[0].asname: n.module
        for n in nodes
        if isinstance(n, ast.ImportFrom) and n.names[0].asname
    }
    assert declared == {name: getattr(sb, name).__module__ for name in sb.__all__}


def test_imports_point_one_way():
    for file in PACKAGE.rglob("[!_]*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("specbridge."):
                other = node.module.split(".")[1]
                assert other == own or LAYERS[other] < LAYERS[own], (file, node.module)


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


@pytest.mark.parametrize("then", ["pass", "os.environ['TF_USE_LEGACY_KERAS'] = '1'"])
def test_importing_tensorflow_first(then):
    result = python(
        f"import os, tensorflow; {then}; import specbridge; specbridge.to_tf_env('CartPole-v1')"
    )
    if sys.version_info < (3, 12):
        assert result.returncode == 0, result.stderr
    else:
        assert "import specbridge before tensorflow" in result.stderr
