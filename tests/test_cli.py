import json
import pathlib
import subprocess
import sys

import pytest

from specbridge.cli import main

ROOT = pathlib.Path(__file__).parent.parent


def test_check_sound(capsys):
    assert main(["check", "CartPole-v1"]) == 0
    assert capsys.readouterr().out == "no problems in 200 steps\n"


def test_check_problems_of_a_callable_as_json(capsys):
    assert main(["check", "tests.support.envs:TokenEnv", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [(m["path"], m["step"]) for m in report["mismatches"]] == [
        (["reset()"], 0),
        (["observation"], 0),
    ]


def test_spec_as_text(capsys):
    assert main(["spec", "gymnasium.envs:Blackjack-v1"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "observation",
        "  [0]  shape ()  int64  0..31",
        "  [1]  shape ()  int64  0..10",
        "  [2]  shape ()  int64  0..1",
        "action  shape ()  int64  0..1",
    ]


def test_spec_as_strict_json(capsys):
    assert main(["spec", "CartPole-v1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert report["action"] == {"shape": [], "dtype": "int64", "minimum": 0, "maximum": 1}
    assert report["observation"]["maximum"][:2] == [pytest.approx(4.8), None]


@pytest.mark.parametrize(
    "name",
    [
        "json:dumps",
        "Ant-v2",
        "Nope-v0",
        "CartPole-v9",
        "no_such_module:x",
        "json:nothing",
        "time:time",
        "a/b.py:x",
        "",
    ],
)
def test_bad_name_gets_one_line(name, capsys):
    assert main(["check", name]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_as_a_module_with_bad_usage():
    assert (
        subprocess.run([sys.executable, "-m", "specbridge", "frob"], capture_output=True).returncode
        == 2
    )


def test_gymnasium_work_imports_no_tensorflow_old_gym_or_pandas():
    script = """
import sys, gymnasium, specbridge as sb, specbridge.cli
space = gymnasium.spaces.Discrete(2)
sb.codec(space).encode(1), sb.diff(space, 5), sb.to_batch([0, 1], space), sb.explain(ValueError())
specbridge.cli.main(["check", "CartPole-v1"]), specbridge.cli.main(["spec", "CartPole-v1"])
assert not {"tensorflow", "gym", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.parametrize(
    ("name", "agent", "status", "ending"),
    [
        ("CartPole-v1", "dqn", 0, 'fits as it is.\nenv = specbridge.to_tf_env("CartPole-v1")'),
        (
            "Blackjack-v1",
            "PPO",
            0,
            'env = specbridge.to_tf_env("Blackjack-v1", for_agent=PPOAgent)',
        ),
        (
            "tests.encoding.test_masks:MaskedEnv",
            "dqn",
            0,
            "for_agent=DqnAgent, action_mask='action_masks')",
        ),
        ("Pendulum-v1", "dqn", 1, "use PPO or REINFORCE, or SAC, TD3 or DDPG"),
    ],
)
def test_check_says_whether_an_agent_fits(name, agent, status, ending, capsys):
    assert main(["check", name, "--agent", agent, "--steps", "0"]) == status
    assert capsys.readouterr().out.endswith(f"{ending}\n")


@pytest.mark.parametrize(
    ("last_line", "status", "words"),
    [
        ("pass", 0, ""),
        ("sys.exit(7)", 7, ""),
        ("1 / 0", 1, "ZeroDivisionError: division by zero\n\nspecbridge: this error is none"),
        ("tree.map_structure(max, dict(fuel=1), dict(feul=1))", 1, "rename 'feul' to 'fuel'"),
    ],
)
def test_explain_runs_a_script_unchanged(last_line, status, words, tmp_path):
    (tmp_path / "neighbour.py").write_text("")
    (tmp_path / "a.py").write_text(
        f"import neighbour, sys, tree\nprint(__name__, sys.argv[1:])\n{last_line}"
    )
    command = [sys.executable, "-m", "specbridge", "explain", tmp_path / "a.py", "--json", "-h"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stdout) == (status, "__main__ ['--json', '-h']\n")
    assert words in result.stderr
    assert "runpy" not in result.stderr
