import json
import pathlib
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces as s
from tf_agents.policies import PolicySaver
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.train.triggers import PolicySavedModelTrigger

import specbridge as sb
from tests.encoding.test_fitting import ACTIONS
from tests.encoding.test_masks import MaskedEnv
from tests.support.agents import DQN, PPO, SAC, make_agent
from tests.support.envs import SamplingEnv
from tests.support.spaces import MAX_ITEMS, assert_same_value, random_space

HERE = pathlib.Path(__file__).parent
CASES = [(cls, space) for cls in (DQN, PPO, SAC) for space in ACTIONS[cls].values()]
SPACE, SHIFTED = s.Dict(speed=s.Box(0, 9, ()), gear=s.Discrete(3, start=1)), s.Discrete(3, start=-1)
ROWS = {"speed": np.float32([0, 8, 1, 3, 0.5, 0]), "gear": np.int64([1, 2, 3, 1, 2, 3])}


def scrambled(cls, env, seed=0, **options):
    """A greedy policy whose actions vary."""
    policy, random = make_agent(cls, env, **options).policy, np.random.default_rng(seed)
    for variable in policy.trainable_variables:
        variable.assign(
            random.normal(size=variable.shape) / np.sqrt(variable.shape[0])
            if variable.shape.rank > 1
            else variable * 0
        )
    return GreedyPolicy(policy) if cls is SAC else policy


def play(policy, env, steps):
    time_step, state = env.reset(), policy.get_initial_state(1)
    for _ in range(steps):
        action, state, _ = policy.action(time_step, state)
        time_step = env.step(action)


def stacked(values):
    return tf.nest.map_structure(lambda *rows: np.stack(rows), *values)


def by_name(nest, root=()):
    names = {
        ".".join(map(str, root + path)).replace(" ", "_"): x
        for path, x in tree.flatten_with_path(nest)
    }
    return {name or "observation": x for name, x in names.items()}


def serve(path, inputs, signature="serving_default"):
    model = tf.saved_model.load(str(path))
    outputs = model.signatures[signature](**{name: tf.constant(x) for name, x in inputs.items()})
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def assert_close(actual, expected):
    assert not sb.diff(expected, actual)
    tree.map_structure(lambda a, e: np.testing.assert_allclose(a, e, atol=1e-5), actual, expected)


@pytest.mark.parametrize("seed", range(len(CASES)))
def test_adapter_predict_gym_policy_and_saved_model_agree(seed, tmp_path):
    cls, action_space = CASES[seed]
    space = random_space(np.random.default_rng(seed), variable=seed % 2)
    source = SamplingEnv(space, action_space, length=None)
    env = sb.to_tf_env(source, for_agent=cls, max_items=MAX_ITEMS)
    policy = scrambled(cls, env, seed)
    play(policy, env, 6)
    given, expected = source.given[:-1], stacked(source.received)
    sb.save_policy(policy, tmp_path, env=env)
    for own, options in [
        (policy, {"env": env}),
        (tmp_path, {}),
        (tf.saved_model.load(str(tmp_path)), {}),
    ]:
        assert_close(sb.predict(own, given, **options), expected)
        actions = list(map(sb.to_gym_policy(own, **options), given))
        assert all(action in action_space for action in actions)
        assert_close(stacked(actions), expected)
    inputs = by_name(sb.to_batch(given, space, max_items=MAX_ITEMS))
    assert_close(serve(tmp_path, inputs), by_name(expected, ("action",)))


@pytest.fixture(scope="module")
def shifted():
    env = sb.to_tf_env(SamplingEnv(SPACE, SHIFTED), for_agent=DQN)
    policy = scrambled(DQN, env, 3)
    assert len(set(sb.predict(policy, ROWS, env=env))) > 1
    return policy, env


@pytest.mark.parametrize(
    ("cls", "space", "action_space", "options"),
    [
        (DQN, SPACE, s.MultiDiscrete([2, 3], start=[-1, 4]), {}),
        (
            DQN,
            s.Dict(eye=s.Box(0, 255, (2, 24, 24), np.uint8), n=s.MultiDiscrete([3, 99])),
            SHIFTED,
            {"preprocess": True},
        ),
        (
            PPO,
            s.Tuple([s.Box(0, 1, (2,), np.float64), s.MultiBinary(2)]),
            s.Dict(a=SHIFTED, b=s.MultiBinary(2)),
            {},
        ),
        (SAC, SPACE, s.Box(-0.1, 0.3, (2, 2), np.float64), {}),
    ],
)
def test_converts_to_tflite_with_built_in_operations(cls, space, action_space, options, tmp_path):
    env = sb.to_tf_env(SamplingEnv(space, action_space), for_agent=cls, keep_images=True)
    sb.save_policy(scrambled(cls, env, **options), tmp_path, env=env)
    space.seed(0)
    inputs = by_name(stacked([space.sample() for _ in range(5)]))
    lite = tf.lite.Interpreter(
        model_content=tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    )
    assert_close(lite.get_signature_runner()(**inputs), serve(tmp_path, inputs))


def test_runs_with_tensorflow_alone_and_marks_bad_rows(shifted, tmp_path):
    sb.save_policy(shifted[0], tmp_path, env=shifted[1])
    script = """
import sys
sys.modules.update(specbridge=None, tf_agents=None, gymnasium=None, tensorflow_probability=None)
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
inputs = dict(speed=tf.constant([8, 8, 8, float("nan")]), gear=tf.constant([2, 0, 4, 2], "int64"))
print(model.signatures["serving_default"](**inputs)["action"].numpy().tolist())
"""
    output = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, check=True
    ).stdout
    assert json.loads(output) == [sb.predict(tmp_path, ROWS)[1], *[-(2**63)] * 3]


def test_recurrent_state_is_an_input_and_is_carried_row_by_row(tmp_path):
    source = SamplingEnv(SPACE, s.Discrete(9, start=5), length=None)
    env = sb.to_tf_env(source, for_agent=DQN)
    policy = scrambled(DQN, env, recurrent=True)
    play(policy, env, 12)
    given, expected = source.given[:-1], source.received
    assert sb.predict(policy, given, env=env, episode=False).tolist() != expected
    sb.save_policy(policy, tmp_path, env=env)
    assert sb.predict(tmp_path, given, episode=True).tolist() == expected

    signatures = (model := tf.saved_model.load(str(tmp_path))).signatures
    state, served = signatures["initial_state"](batch_size=tf.constant(1)), []
    for observation in given:
        state = signatures["serving_default"](
            **tree.map_structure(tf.constant, stacked([observation])), **state
        )
        served.append(state.pop("action")[0])
    assert served == expected

    act = sb.to_gym_policy(model)
    assert list(map(act, given)) == expected
    act.reset()
    rows = [act(stacked([given[t], given[t]])) for t in range(6)]
    act.reset([False, True])
    rows += [act(stacked([given[6 + t], given[t]])) for t in range(6)]
    assert np.transpose(rows).tolist() == [expected, expected[:6] * 2]


@pytest.mark.parametrize("cls", [DQN, PPO])
def test_masks_and_scores(cls, tmp_path):
    env = sb.to_tf_env(MaskedEnv((4,), "end to end", "info"), for_agent=cls, action_mask="legal")
    policy = scrambled(cls, env, **({"normalize_observations": False} if cls is PPO else {}))
    sb.save_policy(policy, tmp_path, env=env)
    rows = {
        "observation": np.random.default_rng(0).random((4, 3), "f"),
        "legal": 1 - np.eye(4, dtype="i"),
    }
    actions, scores = sb.predict(policy, rows, env=env, with_scores=True)
    assert_same_value(sb.predict(tmp_path, rows, with_scores=True), (actions, scores))
    assert_same_value(serve(tmp_path, rows)["action"], actions)
    assert (scores.argmax(axis=1) == actions).all()
    assert (scores.diagonal() == (-np.inf if cls is DQN else 0)).all()
    if cls is DQN:
        naive = policy.wrapped_policy._q_network(tf.constant(rows["observation"]))[0].numpy()
        np.testing.assert_allclose(scores[rows["legal"] == 1], naive[rows["legal"] == 1], rtol=1e-5)
    else:
        np.testing.assert_allclose(scores.sum(axis=1), 1, rtol=1e-5)

    act = sb.to_gym_policy(tmp_path)
    plain = gym.vector.SyncVectorEnv([lambda: MaskedEnv((4,), "end to end", "info")] * 2)
    observation, info = plain.reset()
    for _ in range(20):
        observation, *_, info = plain.step(act(observation, info))
    with pytest.raises(sb.SpecMismatchError, match=r"act\(observation, info\)"):
        act(observation)


def test_policy_without_scores_says_so():
    env = sb.to_tf_env("Pendulum-v1")
    with pytest.raises(ValueError, match="no score for each action"):
        sb.predict(make_agent(SAC, env), [0, 0, 0], with_scores=True)


def test_gym_policy_sees_the_current_weights():
    env = sb.to_tf_env("CartPole-v1")
    policy = scrambled(DQN, env)
    act = sb.to_gym_policy(policy, env="CartPole-v1")
    for action in (0, 1, 0):
        policy.trainable_variables[-1].assign(np.eye(2)[action] * 99)
        assert act(np.zeros(4)) == action


def test_policy_of_an_encoding_is_refused_without_it(shifted, tmp_path):
    policy, env = shifted
    PolicySaver(policy).save(str(tmp_path))
    wrapper = SavedModelPyTFEagerPolicy(str(tmp_path), load_specs_from_pbtxt=True)
    expected = sb.predict(policy, ROWS, env=env)
    for own in (policy, tmp_path, wrapper):
        with pytest.raises(ValueError, match="env=.*encoded=True"):
            sb.predict(own, env.encoding.encode(ROWS))
        assert_same_value(sb.predict(own, env.encoding.encode(ROWS), encoded=True), expected + 1)
        assert_same_value(sb.predict(own, ROWS, env=env.encoding), expected)


def test_wrapper_of_a_saved_model_checks_discrete_values(tmp_path):
    PolicySaver(make_agent(DQN, sb.to_tf_env("FrozenLake-v1")).policy).save(str(tmp_path))
    with pytest.raises(sb.SpecMismatchError, match="0..15, found 16"):
        sb.predict(SavedModelPyTFEagerPolicy(str(tmp_path), load_specs_from_pbtxt=True), [16])


def test_folders_of_a_trigger_give_the_trained_weights(tmp_path):
    step = tf.Variable(0, dtype=tf.int64)
    agent = make_agent(
        DQN, sb.to_tf_env(SamplingEnv(action_space=s.Discrete(3))), train_step_counter=step
    )
    trigger = PolicySavedModelTrigger(str(tmp_path), agent, step, interval=1)
    for action in (1, 2):
        agent.policy.trainable_variables[-1].assign(np.eye(3)[action] * 99)
        trigger(step.assign_add(5).numpy())
        for folder in (tmp_path, tmp_path / "greedy_policy", tmp_path / "policy"):
            assert sb.predict(folder, np.zeros(3)).tolist() == [action]
    assert sb.predict(
        tmp_path / "checkpoints/policy_checkpoint_0000000005", np.zeros(3)
    ).tolist() == [1]


def test_saving_again_replaces_the_model_and_keeps_other_files(shifted, tmp_path):
    policy, env = shifted
    sb.save_policy(scrambled(DQN, env, 4), tmp_path / "policy", env=env)
    (tmp_path / "policy/notes.txt").write_text("mine")
    sb.save_policy(policy, tmp_path / "policy", env=env)
    assert_same_value(sb.predict(tmp_path / "policy", ROWS), sb.predict(policy, ROWS, env=env))
    assert (tmp_path / "policy/notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]
    with pytest.raises(FileExistsError):
        sb.save_policy(policy, tmp_path, env=env)


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on file size")
def test_killed_save_leaves_the_earlier_policy(shifted, tmp_path):
    sb.save_policy(shifted[0], tmp_path / "policy", env=shifted[1])
    before = {file: file.read_bytes() for file in (tmp_path / "policy").rglob("*.*")}
    script = """
import specbridge as sb, resource, signal, sys
from tests.support.agents import DQN, make_agent
agent = make_agent(DQN, env := sb.to_tf_env("CartPole-v1"))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
sb.save_policy(agent, sys.argv[1], env=env)
"""
    child = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "policy"],
        cwd=HERE.parent.parent,
        capture_output=True,
    )
    assert child.returncode == -signal.SIGXFSZ, child.stderr
    assert {file: file.read_bytes() for file in (tmp_path / "policy").rglob("*.*")} == before


def test_registered_space_needs_its_registration_or_takes_the_standard_one(tmp_path):
    class Compass(s.Space):
        pass

    sb.register_space(
        Compass, lambda _: s.Discrete(4), encode="NESW".index, decode="NESW".__getitem__
    )
    encoding = sb.make_encoding(Compass(), Compass(), for_agent=DQN)
    sb.save_policy(scrambled(DQN, encoding), tmp_path / "here", env=encoding)
    letters = sb.predict(tmp_path / "here", list("NESW"))
    file = (tmp_path / "here").rename(tmp_path / "elsewhere") / "encoding.json"
    file.write_text(file.read_text().replace("Compass", "Unknown"))
    assert sb.predict(file.parent, range(4)).tolist() == list(map("NESW".index, letters))


def test_version_1_opens():
    """The folder holds a masked DQN that takes gear - 2 where that is legal. Never remake it."""
    rows = {"observation": ROWS, "legal": [[1, 1, 1]] * 5 + [[0, 1, 0]]}
    assert sb.predict(HERE / "version_1", rows).tolist() == [-1, 0, 1, -1, 0, 0]
    assert serve(HERE / "version_1", {**ROWS, "legal": np.int32(rows["legal"])})[
        "action"
    ].tolist() == [-1, 0, 1, -1, 0, 0]
