import numpy as np
import pytest
import tensorflow as tf

import specbridge as sb
from tests.replay.test_neighbours import Interrupt
from tests.support.agents import DQN, collect, make_agent
from tests.support.replay import Stream, dqn, make_env


def filled(steps, num_envs=1, **options):
    """With no episode's end, the windows have the ids 0, 1, 2 and so on."""
    buffer = sb.make_prioritized_buffer(dqn(2), make_env(num_envs), seed=0, **options)
    stream = Stream(num_envs, 0, end_chance=0)
    for _ in range(steps):
        buffer.add_batch(stream.next())
    return buffer, stream


def probabilities(buffer):
    info = buffer.get_next(500, 2)[1]
    return dict(zip(info.ids.numpy().tolist(), info.probabilities.numpy().tolist(), strict=True))


@pytest.mark.parametrize("capacity", [1000, 5000, 100_000], ids=["one level", "two", "three"])
@pytest.mark.parametrize("alpha", [0, 0.6, 1])
def test_distribution(alpha, capacity):
    buffer, _ = filled(101, num_envs=6, alpha=alpha, capacity=capacity)
    priorities = np.random.default_rng(0).uniform(0.2, 5, 600) * (np.arange(600) % 7 > 0)
    buffer.update_priorities(np.arange(600), priorities)
    expected = priorities**alpha / (priorities**alpha).sum()
    experience, info = buffer.get_next(200_000, 2)
    np.testing.assert_array_equal(experience.reward[:, 0], info.ids + 1)
    np.testing.assert_allclose(info.probabilities, expected[info.ids], rtol=1e-5)
    counts = np.bincount(info.ids, minlength=600)[expected > 0]
    means = 200_000 * expected[expected > 0]
    assert counts.sum() == 200_000
    chi_squared = ((counts - means) ** 2 / means).sum()
    assert abs(chi_squared - len(means)) < 4 * np.sqrt(2 * len(means))


def test_new_windows_enter_at_the_highest_priority_so_far():
    buffer, stream = filled(3, alpha=1)
    buffer.update_priorities([0], [6])
    buffer.update_priorities([0], [3])
    buffer.add_batch(stream.next())
    assert probabilities(buffer) == pytest.approx({0: 0.3, 1: 0.1, 2: 0.6})


def test_update_of_an_overwritten_row_is_ignored():
    buffer, _ = filled(6, capacity=3)
    buffer.update_priorities([0, 1, 5, -1], [100] * 4)
    assert probabilities(buffer) == {3: 0.5, 4: 0.5}


@pytest.mark.parametrize("priorities", [[9, -1], [9, np.nan], [9, np.inf], [9], [[9, 9], [9, 9]]])
def test_bad_priorities_are_refused_whole(priorities):
    buffer, _ = filled(3)
    with pytest.raises(sb.SpecMismatchError, match="priorities"):
        buffer.update_priorities([0, 1], priorities)
    assert probabilities(buffer) == {0: 0.5, 1: 0.5}


def test_other_window_lengths_and_all_zero_priorities():
    buffer, _ = filled(3)
    with pytest.raises(ValueError, match="num_steps=3 to make_prioritized_buffer"):
        buffer.sample(1, 3)
    buffer.update_priorities([0, 1], [0, 0])
    with pytest.raises(sb.NotEnoughDataError, match="Every priority is 0"):
        buffer.sample(1)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_training_with_weights_and_updates(wrap):
    env = sb.to_tf_env("CartPole-v1")
    agent = make_agent(DQN, env)
    buffer = sb.make_prioritized_buffer(agent, env, alpha=1, seed=0)
    collect(env, agent.collect_policy, buffer, 6)
    batches = iter(buffer.as_dataset(256))

    @wrap
    def learn(beta):
        experience, info = next(batches)
        weights = buffer.importance_weights(info, beta)
        errors = tf.abs(agent.train(experience, weights).extra.td_error) + 0.01
        buffer.update_priorities(info.ids, errors)
        return info, weights, errors

    first, _, errors = learn(tf.constant(0.4))
    second, weights, _ = learn(tf.constant(0.4))
    priority = dict(zip(first.ids.numpy(), errors.numpy(), strict=True))
    expected = np.array([priority[i] for i in second.ids.numpy()]) / sum(priority.values())
    np.testing.assert_allclose(second.probabilities, expected, rtol=1e-4)
    naive = (len(priority) * expected) ** -0.4
    np.testing.assert_allclose(weights, naive / naive.max(), rtol=1e-4)


def test_interrupt_at_any_line_leaves_the_priorities_sound():
    for line in range(1, 130):
        buffer, stream = filled(12, alpha=1, capacity=5000)
        buffer.sample(1)
        buffer.update_priorities(np.arange(11), [1e-9] * 10 + [1])
        buffer.add_batch(stream.next())
        with Interrupt(line):
            buffer.sample(1)
        assert probabilities(buffer) == pytest.approx({10: 0.5, 11: 0.5})
