import pathlib
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.utils.common import Checkpointer

import specbridge as sb
from tests.support.agents import DQN, make_agent
from tests.support.envs import SamplingEnv
from tests.support.replay import DEPTH, ListModel, Stream, as_rows, dqn, make_env

HERE = pathlib.Path(__file__).parent
VARIANTS = {
    "uniform": (sb.make_replay_buffer, {}),
    "prioritized": (sb.make_prioritized_buffer, {"frame_stack": DEPTH}),
}


def make(variant="uniform", **options):
    factory, defaults = VARIANTS[variant]
    return factory(dqn(2), make_env(2), **{"capacity": 20, "seed": 0, **defaults, **options})


def run(buffer, frames):
    samples = []
    for frame in frames:
        buffer.add_batch(frame)
        if buffer.num_frames() > 6:
            experience, info = buffer.get_next(4, 2)
            samples.append((as_rows(experience), info.probabilities.numpy().tolist()))
            if isinstance(buffer, sb.PrioritizedBuffer):
                buffer.update_priorities(info.ids, experience.reward[:, 0])
    return samples


def frames(count):
    stream = Stream(2, 0)
    return [stream.next() for _ in range(count)]


def save(buffer, folder):
    return tf.train.Checkpoint(buffer=buffer).write(str(folder / "state"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_resumed_run_samples_what_an_unbroken_one_would(variant, tmp_path):
    early, late = frames(30)[:15], frames(30)[15:]
    unbroken = make(variant)
    run(unbroken, early)
    Checkpointer(str(tmp_path), buffer=unbroken).save(1)
    expected = run(unbroken, late[:8])
    for resumed in (make(variant, seed=99), unbroken):
        Checkpointer(str(tmp_path), buffer=resumed).initialize_or_restore().assert_consumed()
        assert run(resumed, late[:8]) == expected


def test_no_window_joins_a_rolled_back_buffer_to_an_environment_that_went_on(tmp_path):
    buffer, stream = make(), Stream(2, 0, end_chance=0)
    run(buffer, [stream.next() for _ in range(3)])
    path = save(buffer, tmp_path)
    run(buffer, [stream.next() for _ in range(3)])
    tf.train.Checkpoint(buffer=buffer).read(path)
    run(buffer, [stream.next() for _ in range(3)])
    assert (np.diff(buffer.sample(200).reward) == 2).all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_version_1_opens_whole(variant):
    """The files hold what `run` made of `frames(15)` under version 1. Never remake them."""
    buffer, model, fresh = make(variant, seed=99), ListModel(2, 10), make(variant)
    tf.train.Checkpoint(buffer=buffer).read(str(HERE / "version_1" / variant)).assert_consumed()
    for frame in frames(15):
        model.add(frame)
    assert as_rows(buffer.gather_all()) == [tuple(own) for own in model.frames]
    run(fresh, frames(15))
    assert run(buffer, frames(20)[15:]) == run(fresh, frames(20)[15:])


def test_only_filled_rows_are_written_and_a_graph_writes_the_current_ones(tmp_path):
    buffer, other = make(capacity=1_000_000), make(capacity=1_000_000)
    checkpoint = tf.train.Checkpoint(buffer=buffer)
    write = tf.function(lambda: checkpoint.write(str(tmp_path / "state")))
    write()
    run(buffer, frames(5))
    write()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 5000
    tf.train.Checkpoint(buffer=other).read(str(tmp_path / "state"))
    assert as_rows(other.gather_all()) == as_rows(buffer.gather_all())


def other_spec(observation_space=None, actions=2):
    env = sb.to_py_env(
        SamplingEnv(observation_space or s.Box(-1e6, 1e6, (DEPTH, 1)), s.Discrete(actions))
    )
    return sb.make_replay_buffer(make_agent(DQN, env), env, capacity=20)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (lambda: make(capacity=40), "capacity  setting: expected 40, found 20"),
        (lambda: make("prioritized"), "expected prioritized, found uniform"),
        (lambda: other_spec(s.Box(0, 1, (2,))), r"(?s)num_envs.*observation +shape"),
    ],
)
def test_checkpoint_that_does_not_fit_is_refused(target, words, tmp_path):
    source, buffer = make(), target()
    run(source, frames(9))
    path = save(source, tmp_path)
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(sb.SpecMismatchError, match=words):
        tf.train.Checkpoint(buffer=buffer).read(path)
    assert buffer.num_frames() == 0
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == files


def test_actions_that_the_agent_lacks_are_refused(tmp_path):
    source = other_spec(actions=3)
    source.add_batch(Stream(1, 0).next()._replace(action=2))
    with pytest.raises(sb.SpecMismatchError, match="action  bound"):
        tf.train.Checkpoint(buffer=other_spec()).read(save(source, tmp_path))


def test_damaged_or_stock_checkpoint_leaves_the_buffer_as_it_was(tmp_path):
    buffer = make()
    run(buffer, frames(9))
    path, before = save(buffer, tmp_path), as_rows(buffer.gather_all())
    (data,) = tmp_path.glob("*.data-*")
    data.write_bytes(b"\xff" * 50 + data.read_bytes()[50:])
    with pytest.raises(tf.errors.OpError):
        tf.train.Checkpoint(buffer=buffer).read(path)
    with pytest.raises(ValueError, match="holds a TFUniformReplayBuffer"):
        tf.train.Checkpoint(buffer=buffer).read(
            save(TFUniformReplayBuffer(buffer.data_spec, 2), tmp_path)
        )
    assert as_rows(buffer.gather_all()) == before


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on file size")
def test_process_killed_in_mid_save_leaves_the_previous_checkpoint(tmp_path):
    """The kernel kills the child as its second, larger checkpoint passes the limit on file size."""
    script = """
import resource, signal, sys
from tests.replay.test_checkpoints import Checkpointer, frames, make, run
buffer = make(capacity=2000)
checkpointer = Checkpointer(sys.argv[1], max_to_keep=1, buffer=buffer)
run(buffer, frames(9))
checkpointer.save(1)
run(buffer, frames(500)[9:])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
checkpointer.save(2)
"""
    command = [sys.executable, "-c", f"import specbridge{script}", str(tmp_path)]
    child = subprocess.run(command, cwd=HERE.parent.parent, capture_output=True)
    assert child.returncode == -signal.SIGXFSZ, child.stderr
    buffer, expected = make(capacity=2000), make(capacity=2000)
    Checkpointer(str(tmp_path), buffer=buffer)
    run(expected, frames(9))
    assert as_rows(buffer.gather_all()) == as_rows(expected.gather_all())
