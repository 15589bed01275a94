import contextlib
import pathlib
import socket
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import specbridge as sb
from tests.support.agents import DQN, PPO, collect, make_agent
from tests.support.envs import SamplingEnv
from tests.support.replay import ListModel, Stream, as_rows, dqn, make_env

ROOT = pathlib.Path(__file__).parent.parent.parent


@pytest.fixture
def serve():
    reverb, servers = pytest.importorskip("reverb"), []

    def start(table):
        servers.append(reverb.Server([table]))
        return f"localhost:{servers[-1].port}"

    yield start
    for server in servers:
        server.stop()


def child(script, *arguments):
    command = [
        sys.executable,
        "-c",
        f"import specbridge as sb, sys\n{script}",
        *map(str, arguments),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


@pytest.mark.parametrize(
    ("num_envs", "length", "seed"), [(1, 2, 0), (4, 2, 1), (4, 4, 2), (2, 3, 3)]
)
def test_table_holds_the_windows_of_the_list_model(serve, num_envs, length, seed):
    address = serve(sb.make_reverb_table(dqn(length)))
    buffer = sb.make_reverb_buffer(dqn(length), make_env(num_envs), address)
    model, stream, is_after_gap = ListModel(num_envs, 100), Stream(num_envs, seed), False
    for event in np.random.default_rng(seed).choice(
        ["add", "lose", "reset"], 25, p=[0.8, 0.1, 0.1]
    ):
        if event == "reset":
            stream.reset()
        frame = stream.next()
        if event == "lose":
            with pytest.raises(sb.SpecMismatchError):
                buffer.add_batch(frame._replace(discount=frame.discount * np.nan))
        else:
            buffer.add_batch(frame)
            model.add(frame, is_after_gap)
        is_after_gap = event == "lose"
    expected = model.windows(length)
    assert buffer.num_frames() == len(expected)
    assert set(as_rows(buffer.sample(25 * len(expected)))) == expected
    buffer.clear()
    assert buffer.num_frames() == 0


def test_graphs_and_datasets(serve):
    env = sb.to_tf_env("CartPole-v1")
    agent = make_agent(PPO, env)
    buffer = sb.make_reverb_buffer(agent, env, serve(sb.make_reverb_table(agent, num_steps=5)))
    collect(env, agent.collect_policy, buffer, 30, graph=True)
    experience, info = next(iter(buffer.as_dataset(8).prefetch(1)))
    assert (experience.reward.shape, info.ids.shape) == ((8, 5), (8,))
    assert np.isfinite(tf.function(lambda: agent.train(buffer.sample(8)))().loss)


def test_table_that_does_not_fit(serve):
    other = make_agent(DQN, sb.to_py_env("CartPole-v1"))
    for agent, path in [(other, ("observation",)), (dqn(3), ())]:
        with pytest.raises(sb.SpecMismatchError, match="make_reverb_table") as caught:
            sb.make_reverb_buffer(dqn(2), make_env(1), serve(sb.make_reverb_table(agent)))
        assert [m.path for m in caught.value.diff] == [path]
    with pytest.raises(ValueError, match=r"Pass one of \['mine'\]"):
        sb.make_reverb_buffer(dqn(2), make_env(1), serve(sb.make_reverb_table(dqn(2), name="mine")))


def test_empty_table_and_unreachable_server(serve):
    buffer = sb.make_reverb_buffer(
        dqn(2), make_env(1), serve(sb.make_reverb_table(dqn(2))), timeout=1
    )
    with pytest.raises(sb.NotEnoughDataError, match="0 windows after 1 s"):
        next(iter(buffer.as_dataset(4)))
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # Held, so that nothing else answers there.
        with pytest.raises(ConnectionError, match="within 1 s"):
            sb.make_reverb_buffer(
                dqn(2), make_env(1), f"127.0.0.1:{ours.getsockname()[1]}", timeout=1
            )


def test_server_that_dies_gives_errors_and_lets_the_client_exit(serve):
    server = child("""
import reverb
from tests.support.replay import dqn
server = reverb.Server([sb.make_reverb_table(dqn(2))])
print(server.port, flush=True)
input()
""")
    client = child("""
import pytest
from tests.support.replay import Stream, dqn, make_env
agent, stream = dqn(2), Stream(1, 0, end_chance=0)
buffer = sb.make_reverb_buffer(agent, make_env(1), f"localhost:{input()}", timeout=1)
for _ in range(3):
    buffer.add_batch(stream.next())
print(len(buffer.sample(2).reward), flush=True)
input()
pytest.raises(ConnectionError, buffer.add_batch, stream.next())
pytest.raises(ConnectionError, buffer.sample, 2)
""")
    try:
        print(server.stdout.readline().strip(), file=client.stdin, flush=True)
        assert client.stdout.readline() == "2\n"
        server.kill(), server.wait()
        client.communicate("\n", timeout=60)
        assert client.returncode == 0
    finally:
        server.kill(), client.kill()


def test_two_collectors_and_a_learner_with_one_collector_killed(serve):
    address = serve(sb.make_reverb_table(dqn(2)))
    script = """
from tests.support.replay import Stream, dqn, make_env
buffer, stream = sb.make_reverb_buffer(dqn(2), make_env(2), sys.argv[1]), Stream(2, 0, end_chance=0)
stream.serial = int(sys.argv[2])
for step in range(int(sys.argv[3])):
    buffer.add_batch(stream.next())
    if step == 50:
        print("under way", flush=True)
        input()
"""
    survivor, victim = child(script, address, 0, 200), child(script, address, 500_000, 100_000)
    try:
        assert survivor.stdout.readline() == victim.stdout.readline() == "under way\n"
        print(file=victim.stdin, flush=True)
        learner = sb.make_reverb_buffer(dqn(2), make_env(2), address)
        assert np.isfinite(dqn(2).train(learner.sample(16)).loss)
        victim.kill()
        survivor.communicate("\n", timeout=60)
    finally:
        survivor.kill(), victim.kill()
    assert survivor.returncode == 0
    windows = learner.sample(3000)
    assert (np.diff(windows.reward) == 2).all()
    assert (windows.observation[:, :, -1, 0] == windows.reward).all()
    assert 300 < windows.reward[windows.reward < 500_000].max() < windows.reward.max()
    assert np.isfinite(dqn(2).train(windows).loss)


def test_missing_extra_gets_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "reverb", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[reverb\]"'):
        sb.make_reverb_table(dqn(2))


def table_like(reverb, rate_limiter, length=2, **options):
    signature = tf.nest.map_structure(
        lambda s: tf.TensorSpec((length, *s.shape), s.dtype), dqn(2).collect_data_spec
    )
    fifo = reverb.selectors.Fifo
    return reverb.Table(
        "specbridge", fifo(), fifo(), 1000, rate_limiter, signature=signature, **options
    )


def connected(address, steps):
    buffer = sb.make_reverb_buffer(dqn(2), make_env(1), address, timeout=1)
    stream = Stream(1, 0, end_chance=0)
    for _ in range(steps):
        buffer.add_batch(stream.next())
    return buffer, stream


@pytest.mark.parametrize("kind", ["queue", "least size"])
def test_too_few_items_for_the_rate_limiter_consumes_none(serve, kind):
    import reverb

    limiter = (
        reverb.rate_limiters.Queue(50) if kind == "queue" else reverb.rate_limiters.MinSize(12)
    )
    buffer, stream = connected(serve(table_like(reverb, limiter, max_times_sampled=1)), 4)
    with pytest.raises(sb.NotEnoughDataError, match="has 3 windows"):
        buffer.sample(8)
    for _ in range(20):
        buffer.add_batch(stream.next())
    assert buffer.num_frames() == 23
    assert buffer.sample(8).reward[:, 0].tolist() == list(range(1, 9))


def test_step_that_timed_out_and_is_sent_again_is_stored_once(serve):
    import reverb

    buffer, stream = connected(
        serve(table_like(reverb, reverb.rate_limiters.Queue(3), max_times_sampled=1)), 4
    )
    step = stream.next()
    for _ in range(2):
        with pytest.raises(ConnectionError, match="rate limiter"):
            buffer.add_batch(step)
    rewards = buffer.sample(3).reward.tolist()
    buffer.add_batch(step), buffer.add_batch(stream.next())
    assert rewards + buffer.sample(2).reward.tolist() == [[i, i + 1] for i in range(1, 6)]
    assert buffer.num_frames() == 0


def test_server_that_restarts_gets_the_step_once(serve):
    import reverb

    first = reverb.Server([sb.make_reverb_table(dqn(2))])
    buffer, stream = connected(f"localhost:{first.port}", 3)
    first.stop()
    step = stream.next()
    with pytest.raises(ConnectionError):
        buffer.add_batch(step)
    second = reverb.Server([sb.make_reverb_table(dqn(2))], port=first.port)
    for _ in range(30):  # gRPC takes its time to connect again.
        with contextlib.suppress(ConnectionError):
            buffer.add_batch(step)
            break
    buffer.add_batch(stream.next())
    assert buffer.num_frames() == 2
    assert np.unique(buffer.sample(50).reward, axis=0).tolist() == [[3, 4], [4, 5]]
    second.stop()


def test_open_time_axis_with_windows_of_another_length(serve):
    import reverb

    address = serve(table_like(reverb, reverb.rate_limiters.MinSize(1), length=None))
    writer, stream = sb.make_reverb_buffer(dqn(3), make_env(1), address), Stream(1, 0, end_chance=0)
    for _ in range(5):
        writer.add_batch(stream.next())
    with pytest.raises(sb.SpecMismatchError, match="windows of 2 steps, found windows of 3"):
        connected(address, 0)[0].sample(4, 2)


def test_single_steps_of_images(serve):
    source = SamplingEnv(gym.spaces.Box(0, 255, (200, 200, 3), np.uint8), length=None)
    env = sb.to_tf_env(source)
    agent = make_agent(DQN, env)
    buffer = sb.make_reverb_buffer(agent, env, serve(sb.make_reverb_table(agent)))
    collect(env, agent.collect_policy, buffer, 2)
    for _ in range(20):
        np.testing.assert_array_equal(buffer.get_next(4)[0].observation, [source.given[0]] * 4)
