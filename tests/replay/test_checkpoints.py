import pathlib
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from gymnasium.wrappers import FrameStackObservation
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.utils.common import Checkpointer

import specbridge as sb
from tests.replay.test_neighbours import record
from tests.support.agents import DQN, make_agent
from tests.support.envs import SamplingEnv, ScriptedEnv
from tests.support.replay import DEPTH, ListModel, Stream, as_rows, dqn, make_env
from tests.support.spaces import assert_same_value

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
        (lambda: make(capacity=16), "room for 18 steps, found 16.*\n.*at least 18"),
        (lambda: other_spec(s.Box(0, 1, (2,))), "observation +shape"),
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


@pytest.mark.parametrize("source", [*VARIANTS, "version 1"])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("num_envs", "capacity"), [(2, 50), (3, 21)])
def test_checkpoint_restores_into_any_buffer_with_room(
    source, variant, num_envs, capacity, tmp_path
):
    saved, model = make(source if source in VARIANTS else "prioritized"), ListModel(2, 10)
    run(saved, frames(15)), [model.add(frame) for frame in frames(15)]
    path = save(saved, tmp_path) if source in VARIANTS else str(HERE / "version_1/prioritized")
    factory, options = VARIANTS[variant]
    buffer = factory(
        dqn(2), make_env(num_envs), capacity=capacity, directory=tmp_path / "disk", **options
    )
    tf.train.Checkpoint(buffer=buffer).read(path).assert_consumed()
    assert set(as_rows(buffer.sample(20_000))) == model.windows(2)
    if source != "uniform" and variant == "prioritized":
        infos = [b.get_next(20_000, 2)[1] for b in (buffer, saved)]
        ours, theirs = (
            dict(zip(i.ids.numpy(), i.probabilities.numpy(), strict=True)) for i in infos
        )
        assert ours == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("name", "shape", "depth", "frame_stack"),
    [
        ("grey", (4, 5), 0, None),
        ("cube", (3, 3), 3, None),
        ("stack", (4, 5), 3, 3),
        ("colour", (4, 5, 3), 2, 2),
    ],
)
def test_version_1_images_are_turned_channels_last(name, shape, depth, frame_stack):
    """Version 1 saved the observations of images.npz, as it showed them. Never remake the files."""
    source = SamplingEnv(s.Box(0, 255, shape, np.uint8))
    env = sb.to_py_env(FrameStackObservation(source, depth) if depth else source, for_agent=DQN)
    restored = sb.make_replay_buffer(make_agent(DQN, env), env, capacity=9, frame_stack=frame_stack)
    tf.train.Checkpoint(buffer=restored).read(str(HERE / "version_1" / name)).assert_consumed()
    given = np.load(HERE / "version_1/images.npz")[name]
    turned = [
        np.concatenate([np.atleast_3d(f) for f in (image if depth else [image])], 2)
        for image in given
    ]
    assert_same_value(restored.gather_all().observation[0], np.array(turned))


def large(**options):
    env = sb.to_py_env(
        ScriptedEnv(
            s.Box(0, 255, (1000, 1000), np.uint8),
            lambda t: np.full((1000, 1000), t, np.uint8),
            length=None,
        )
    )
    env.reset()
    return env, sb.make_replay_buffer(
        make_agent(DQN, env, preprocess=True), env, capacity=80, **options
    )


def corners(buffer):
    return buffer.gather_all().observation[0, :, -1, -1].numpy().tolist()


def test_large_buffer_is_saved_without_a_copy(tmp_path):
    (env, buffer), (_, other) = large(), large()
    record(env, buffer, 100)
    tracemalloc.start()
    path = save(buffer, tmp_path)
    record(env, buffer, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8_000_000
    tf.train.Checkpoint(buffer=other).read(path)
    assert corners(other) == list(range(20, 100))


def test_asynchronous_save_is_a_snapshot(tmp_path):
    (env, buffer), (_, other) = large(), large()
    checkpoint = tf.train.Checkpoint(buffer=buffer)
    options = tf.train.CheckpointOptions(enable_async=True)
    record(env, buffer, 1)
    for start in (0, 31):
        record(env, buffer, 30)
        path = checkpoint.save(str(tmp_path / "state"), options)
        buffer.clear(), record(env, buffer, 1)
        checkpoint.sync()
        tf.train.Checkpoint(buffer=other).restore(path)
        assert corners(other) == list(range(start, start + 31))
