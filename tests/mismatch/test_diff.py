import collections
import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces as s
from tf_agents import specs, trajectories
from tf_agents.utils import nest_utils

import specbridge as sb
from tests.support.spaces import random_space

BOX = s.Box(-1, 1, (3,))
ZEROS = np.zeros(3, np.float32)
PAIR = s.Dict(fuel=BOX, speed=BOX)
TIME_STEP = trajectories.time_step_spec(sb.to_tf_spec(PAIR))
TRAJECTORY = trajectories.from_transition(
    TIME_STEP, trajectories.PolicyStep(sb.to_tf_spec(s.Discrete(2)), (), ()), TIME_STEP
)
WITH_INFO = TRAJECTORY._replace(policy_info={"logits": tf.TensorSpec([2])})


def zeros(spec, *outer):
    return tf.nest.map_structure(
        lambda x: np.zeros((*outer, *x.shape), x.dtype.as_numpy_dtype), spec
    )


BOTH = zeros(TIME_STEP.observation)
ONE_CAUSE = {
    "extra axis": (PAIR, {**BOTH, "fuel": ZEROS[None]}, ("fuel",), "outer axis", "extra leading"),
    "scalar": (s.Box(0, 1, (1,)), np.float32(0), (), "shape", "(1,), found shape () (a scalar)"),
    "dtype": (BOX, np.zeros(3), (), "dtype", "expected float32, found float64"),
    "bound": (BOX, np.float32([0, 7, 0]), (), "bound", "-1.0..1.0, found 7.0 at index [1]"),
    "nan": (BOX, np.float32([0, 0, np.nan]), (), "bound", "-1.0..1.0, found nan at index [2]"),
    "near bound": (s.Box(0, 1e6), s.Box(0, 1e6 + 5), (), "bound", "1000005"),
    "value first": (np.float32([0, 7, 0]), BOX, (), "bound", "7.0"),
    "fraction": (s.Discrete(3), 1.5, (), "dtype", "Python float"),
    "overflow": (s.Box(0, 255, (), np.uint8), 300, (), "dtype", "int 300"),
    "no value": (BOX, None, (), "no value", "pass a value"),
    "list": ((BOX,), [ZEROS], (), "container", "use a tuple here, not a list"),
    "length": ((BOX,), (ZEROS, ZEROS), (), "length", "1 entries"),
    "missing": (PAIR, {"fuel": ZEROS}, ("speed",), "missing key", "add 'speed'"),
    "extra": (PAIR, {**BOTH, 7: 0}, (7,), "extra key", "remove 7"),
    "misspelt": (PAIR, {"feul": ZEROS, "speed": ZEROS}, ("fuel",), "misspelt key", "rename 'feul'"),
    "case": (PAIR, {"fuel": ZEROS, "Speed ": ZEROS}, ("speed",), "misspelt key", "'Speed '"),
    "f1": (TRAJECTORY, TIME_STEP, (), "wrong record", "agent.collect_data_spec"),
    "f1 reversed": (TIME_STEP, zeros(TRAJECTORY), (), "wrong record", "agent.collect_data_spec"),
    "policy step": (BOX, trajectories.PolicyStep(ZEROS), (), "wrong record", ".action"),
    "f2": (BOX, (ZEROS, {}), (), "reset result", "(observation, info) pair"),
    "f2 in a tuple": (s.Tuple([BOX, PAIR]), ((ZEROS, BOTH), {}), (), "reset result", "unpack"),
    "step": (PAIR, (BOTH, 1.0, False, False, {}), (), "step result", "env.step"),
    "f3": (s.Space((), np.int64), [1, 2], (), "declared shape", "register_space"),
    "f4": ((s.Discrete(2),) * 52, np.zeros(52, int), (), "array for nest", "split"),
    "nest": (s.MultiDiscrete([2] * 52), (s.Discrete(2),) * 52, (), "nest for array", "asarray"),
    "info": (WITH_INFO, zeros(TRAJECTORY), ("policy_info",), "empty policy_info", "collect_policy"),
    "none": (
        TRAJECTORY,
        TRAJECTORY._replace(policy_info=None),
        ("policy_info",),
        "none for empty",
        "()",
    ),
    "ragged": (BOX, [[1], [1, 2]], (), "ragged", "pad"),
    "objects": (BOX, np.array([[1], [1, 2]], object), (), "ragged", "pad"),
    "object dtype": (BOX, ZEROS.astype(object), (), "dtype", "pass numbers"),
    "batched": (TRAJECTORY, zeros(TRAJECTORY, 8), (), "outer axis", "outer_rank=1"),
    "subtree": (
        TIME_STEP,
        zeros(TIME_STEP)._replace(observation=zeros(TIME_STEP.observation, 1)),
        ("observation",),
        "outer axis",
        "all 2 leaves",
    ),
    "text": (s.Dict(t=s.Text(2)), {"t": "abc"}, ("t",), "length", "max_length"),
    "in a sequence": (s.Sequence(BOX), (ZEROS, ZEROS + 2), ("items",), "bound", "[1, 0]"),
}


@pytest.mark.parametrize("name", ONE_CAUSE)
def test_one_cause_is_one_short_mismatch(name):
    expected, actual, path, kind, words = ONE_CAUSE[name]
    found = sb.diff(expected, actual)
    assert [(m.path, m.kind) for m in found.mismatches] == [(path, kind)]
    assert words in str(found)
    assert found.mismatches[0].fix
    assert len(str(found)) < 400


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (PAIR, collections.OrderedDict(speed=ZEROS, fuel=tf.zeros(3))),
        (
            specs.BoundedArraySpec((), "f4", -np.inf, 1),
            specs.BoundedTensorSpec((), "float32", -np.inf, 1),
        ),
        (s.Discrete(3), 2),
        (s.Box(0, 0.1, ()), 0.1),
        (s.Tuple([BOX, PAIR]), (ZEROS, BOTH)),
        (tf.TensorSpec([None, 3]), ZEROS[None]),
        (tf.TensorSpec([], tf.string), tf.constant("a")),
        ({"a": ZEROS}, {"a": ZEROS + 1}),
    ],
)
def test_matching_things_give_an_empty_diff(expected, actual):
    assert len(sb.diff(expected, actual)) == 0
    assert str(sb.diff(expected, actual)) == "no mismatches"


def test_containers_that_a_module_has_wrapped_match():
    module = tf.Module()
    module.spec = WITH_INFO
    assert not sb.diff(module.spec, zeros(WITH_INFO))


def test_outer_axes():
    assert not sb.diff(TRAJECTORY, zeros(TRAJECTORY, 4, 2), outer_rank=2)
    (time,) = sb.diff(TRAJECTORY, zeros(TRAJECTORY, 4), outer_rank=2)
    assert (time.path, time.kind) == ((), "outer axis")
    assert "time axis is missing" in time.fix
    (batch,) = sb.diff(TRAJECTORY, zeros(TRAJECTORY), outer_rank=1)
    assert "batch axis is missing" in batch.fix
    (odd,) = sb.diff(TRAJECTORY, zeros(TRAJECTORY, 4)._replace(reward=ZEROS), outer_rank=1)
    assert (odd.path, odd.kind) == (("reward",), "batch size")


def test_minigrid_reset_pair():
    wrappers = pytest.importorskip("minigrid.wrappers")
    env = wrappers.ImgObsWrapper(gym.make("MiniGrid-LavaCrossingS9N1-v0"))
    assert [m.kind for m in sb.diff(env.observation_space, env.reset())] == ["reset result"]


def test_the_message_and_the_error():
    actual = zeros(TIME_STEP)._replace(observation={"speed": np.zeros(3), "feul": ZEROS})
    with pytest.raises(ValueError, match="2 mismatches") as caught:
        sb.assert_matches(TIME_STEP, actual)
    assert str(caught.value).splitlines() == [
        "2 mismatches:",
        "  observation['fuel']   missing key; found 'feul' instead",
        "      fix: rename 'feul' to 'fuel'",
        "  observation['speed']  dtype: expected float32, found float64",
        "      fix: cast with .astype(np.float32), or declare the space as float64",
    ]
    assert pickle.loads(pickle.dumps(caught.value)).diff == caught.value.diff
    with pytest.raises(dataclasses.FrozenInstanceError):
        caught.value.diff.mismatches[0].fix = ""


def test_html_escapes_keys():
    page = sb.diff({"<script>": BOX}, {"<img src=x>": ZEROS})._repr_html_()
    assert "<table" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<img" not in page


def test_many_misspelt_keys_are_all_paired_and_few_are_shown():
    found = sb.diff(
        {f"sensor_{i}": BOX for i in range(500)}, {f"snesor_{i}": ZEROS for i in range(500)}
    )
    assert [m.fix for m in found] == [f"rename 'snesor_{i}' to 'sensor_{i}'" for i in range(500)]
    assert len(str(found).splitlines()) < 20
    assert "492 more" in str(found)


def test_cycles_depth_and_size_are_refused():
    cycle, deep, wide = {}, 0, (0,)
    cycle["a"] = cycle
    for _ in range(5000):
        deep = (deep,)
    for _ in range(50):
        wide = (wide, wide)
    for nest, words in [(cycle, "contains itself"), (deep, "64 levels"), (wide, "2,000,000")]:
        with pytest.raises(ValueError, match=words):
            sb.diff(BOX, nest)


def damage(leaf, kind):
    if kind == "dtype":
        return leaf.astype(np.complex64)
    return (
        np.zeros((*leaf.shape, 7) if leaf.shape else (), leaf.dtype)
        if kind == "shape" and leaf.shape
        else {"x": leaf}
    )


@pytest.mark.parametrize("seed", range(60))
def test_diff_finds_exactly_the_damaged_paths(seed):
    random = np.random.default_rng(seed)
    space = s.Dict({key: random_space(random) for key in ("left", "middle", "right")}, seed=seed)
    spec, value = sb.to_array_spec(space), sb.codec(space).encode(space.sample())
    assert not sb.diff(spec, value)
    assert specs.array_spec.check_arrays_nest(value, spec)
    nest_utils.assert_matching_dtypes_and_inner_shapes(value, specs.from_spec(spec), "", "", "")

    paths = [path for path, _ in tree.flatten_with_path(value)]
    kinds = {
        path: random.choice(["dtype", "shape", "nest"]) for path in paths if random.random() < 0.4
    }
    damaged = tree.map_structure_with_path(
        lambda p, x: damage(x, kinds[p]) if p in kinds else x, value
    )
    expected = set(kinds)
    if seed % 2:
        del damaged["middle"]
        expected = {path for path in expected if path[0] != "middle"} | {("middle",)}
    assert sorted(m.path for m in sb.diff(spec, damaged)) == sorted(expected)
