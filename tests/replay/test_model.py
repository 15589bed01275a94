"""Every variant of local buffer against the naive list model."""

import numpy as np
import pytest
import tensorflow as tf

import specbridge as sb
from tests.support.replay import DEPTH, ListModel, Stream, as_rows, dqn, make_env


def assert_serves(buffer, expected, length):
    if not expected:
        with pytest.raises(sb.NotEnoughDataError):
            buffer.sample(1, length)
        return
    experience, info = buffer.get_next(25 * len(expected), length)
    assert set(as_rows(experience)) == expected
    np.testing.assert_allclose(info.probabilities, 1 / len(expected), rtol=1e-6)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("frame_stack", [None, DEPTH])
@pytest.mark.parametrize("factory", [sb.make_replay_buffer, sb.make_prioritized_buffer])
def test_buffer_agrees_with_a_list(factory, frame_stack, seed, tmp_path):
    random = np.random.default_rng(seed)
    num_envs, rows, length = [1, 3][seed % 2], int(random.integers(5, 14)), [2, 3, 5][seed % 3]

    def make():
        capacity = rows * num_envs + num_envs // 2
        return factory(
            dqn(length), make_env(num_envs), capacity=capacity, frame_stack=frame_stack, seed=seed
        )

    buffer, model, stream = make(), ListModel(num_envs, rows), Stream(num_envs, seed)
    is_after_gap = False
    for event in random.choice(
        ["add", "retry", "lose", "reset", "clear", "restore"],
        120,
        p=[0.82, 0.04, 0.04, 0.04, 0.02, 0.04],
    ):
        if event == "reset":
            stream.reset()
        elif event == "clear":
            buffer.clear()
            model = ListModel(num_envs, rows)
        elif event == "restore":
            path = tf.train.Checkpoint(buffer=buffer).write(str(tmp_path / "state"))
            buffer = make()
            tf.train.Checkpoint(buffer=buffer).read(path).assert_consumed()
        else:
            frame = stream.next()
            if event != "add":
                with pytest.raises(sb.SpecMismatchError):
                    buffer.add_batch(frame._replace(discount=frame.discount * np.nan))
            if event != "lose":
                buffer.add_batch(frame)
                model.add(frame, is_after_gap)
            is_after_gap = event == "lose"
        if random.random() < 0.5:
            assert as_rows(buffer.gather_all()) == [tuple(own) for own in model.frames]
            assert buffer.num_frames() == sum(map(len, model.frames))
            assert [as_rows(episode)[0] for episode in buffer.episodes()] == model.episodes()
            assert_serves(buffer, model.windows(length), length)
            if factory is sb.make_replay_buffer:
                assert_serves(buffer, model.windows(4, is_transition=False), 4)
