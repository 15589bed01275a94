import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as s
from tf_agents import specs

import specbridge as sb
from tests.support.envs import Tokens
from tests.support.spaces import (
    FIXED,
    MAX_ITEMS,
    SHARED,
    VARIABLE,
    assert_same_space,
    assert_same_value,
    random_space,
)


def assert_same_spec(actual, expected):
    tf.nest.assert_same_structure(actual, expected)
    for own, other in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert (type(own), own.shape, own.dtype) == (type(other), other.shape, other.dtype)
        if hasattr(other, "minimum"):
            np.testing.assert_array_equal(own.minimum, other.minimum)
            np.testing.assert_array_equal(own.maximum, other.maximum)


@pytest.mark.parametrize("convert", [sb.to_array_spec, sb.to_tf_spec])
@pytest.mark.parametrize("name", FIXED)
def test_space_comes_back_equal(name, convert):
    assert_same_space(sb.to_gym_space(convert(FIXED[name])), FIXED[name])
    assert not sb.diff(FIXED[name], convert(FIXED[name]))


@pytest.mark.parametrize("name", SHARED)
def test_space_that_shares_a_spec_comes_back_with_the_same_values(name):
    space = SHARED[name]
    back = sb.to_gym_space(sb.to_array_spec(space))
    assert {np.asarray(back.sample()).tobytes() for _ in range(1500)} == {
        space.sample().tobytes() for _ in range(1500)
    }


@pytest.mark.parametrize(
    ("space", "shape", "dtype", "low", "high"),
    [
        (s.Discrete(3, start=-1), (), np.int64, -1, 1),
        (s.MultiDiscrete([2, 5], start=[1, 1]), (2,), np.int64, [1, 1], [2, 5]),
        (s.MultiBinary(2), (2,), np.int8, 0, 1),
        (s.Box(0, np.inf, (2,)), (2,), np.float32, 0, np.finfo("f4").max),
    ],
)
def test_bounds_are_inclusive_and_of_one_shape(space, shape, dtype, low, high):
    spec = sb.to_array_spec(space)
    assert (spec.shape, spec.dtype) == (shape, dtype)
    assert_same_value((spec.minimum, spec.maximum), (dtype(low), dtype(high)))


@pytest.mark.parametrize(
    "spec",
    [
        specs.ArraySpec((2,), np.float32),
        specs.ArraySpec((), np.int32),
        specs.ArraySpec((2,), np.uint8),
        specs.ArraySpec((2,), bool),
        specs.BoundedArraySpec((2,), np.float64, minimum=0),
        specs.BoundedArraySpec((), np.int64),
        specs.BoundedArraySpec((), np.int8, -100, 100),
        specs.BoundedArraySpec((2, 2), np.int64, 0, [1, 5]),
    ],
    ids=repr,
)
def test_spec_comes_back_exactly(spec):
    back = sb.to_array_spec(sb.to_gym_space(spec))
    assert back == spec
    assert type(back) is type(spec)


@pytest.mark.parametrize("seed", range(80))
def test_generated_spaces_survive_every_round_trip(seed):
    random = np.random.default_rng(seed)
    fixed = random_space(random)
    assert_same_space(sb.to_gym_space(sb.to_tf_spec(fixed)), fixed)

    space = random_space(random, variable=2)
    spec, codec = sb.to_array_spec(space, max_items=MAX_ITEMS), sb.codec(space, max_items=MAX_ITEMS)
    assert_same_spec(sb.to_array_spec(sb.to_gym_space(spec)), spec)
    assert not sb.diff(space, spec)
    space.seed(seed)
    for value in (space.sample() for _ in range(3)):
        encoded = codec.encode(value)
        assert specs.array_spec.check_arrays_nest(encoded, spec)
        assert_same_value(codec.decode(encoded), value)
        assert not sb.diff(space, value)
        assert not sb.diff(space, encoded)


@pytest.mark.parametrize("name", VARIABLE)
def test_variable_space_loses_nothing(name):
    space, codec = VARIABLE[name], sb.codec(VARIABLE[name], max_items=MAX_ITEMS)
    space.seed(1)
    for value in (space.sample() for _ in range(20)):
        as_tensors = tf.nest.map_structure(tf.constant, codec.encode(value))
        assert_same_value(codec.decode(as_tensors), value)


@pytest.mark.parametrize("edges", [None, np.zeros(0, np.int64)])
def test_no_edges_and_empty_edges_stay_apart(edges):
    links = None if edges is None else np.zeros((0, 2), np.int32)
    value = s.GraphInstance(np.ones((2, 2), np.float32), edges, links)
    codec = sb.codec(VARIABLE["graph"], max_items=3)
    assert_same_value(codec.decode(codec.encode(value)), value)


def test_names_are_paths_that_tensorflow_accepts():
    space = s.Dict({"a b": s.Discrete(2), "a_b": s.Discrete(2), "t": s.Tuple([s.Discrete(2)])})
    names = [spec.name for spec in tf.nest.flatten(sb.to_tf_spec(space, name="obs"))]
    assert names == ["obs/a_b", "obs/a_b-2", "obs/t/0"]
    assert type(sb.to_tf_spec(space)) is dict


def test_max_items_by_path():
    space = s.Dict(a=s.Sequence(s.Discrete(2)), g=VARIABLE["graph"])
    spec = sb.to_array_spec(space, max_items={("a",): 3, "g": 4, "g.edges": 9})
    shapes = spec["a"]["items"].shape, spec["g"]["nodes"].shape, spec["g"]["edge_links"].shape
    assert shapes == ((3,), (4, 2), (9, 2))
    with pytest.raises(sb.UnsupportedSpaceError, match=r"\['g'\].*max_items"):
        sb.to_array_spec(space, max_items={"a": 3})
    with pytest.raises(ValueError, match="max_items names 'b'"):
        sb.to_array_spec(space, max_items={"a": 3, "g": 3, "b": 3})


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("sequence", (2, 2, 2, 2), "at most 3 items, found 4"),
        ("sequence", (2, 9), r"\[1\]  bound: expected a value in 2..5, found 9"),
        ("text", "aaaaaaa", "0 to 6 characters, found 7"),
        ("text", "ax", r"'x' at index \[1\]"),
        ("one-of", (3, 0), "0..2, found 3"),
        ("graph", s.GraphInstance(np.ones((2, 2)), [0], [[0, 2]]), "edge_links.*0..1, found 2"),
    ],
)
def test_a_value_is_refused_and_never_cut(name, value, words):
    with pytest.raises(sb.SpecMismatchError, match=words):
        sb.codec(VARIABLE[name], max_items=3).encode(value)


def test_unsupported_space_is_named_by_its_path():
    with pytest.raises(sb.UnsupportedSpaceError, match=r"\['a'\]\[1\].*register_space"):
        sb.to_tf_spec(s.Dict(a=s.Tuple([s.Discrete(2), s.Space()])))
    with pytest.raises(sb.UnsupportedSpaceError, match=r"\['a'\].*not fixed"):
        sb.to_gym_space({"a": tf.TensorSpec([None])})


def test_unregistered_space_with_a_shape_is_unbounded():
    assert_same_spec(sb.to_array_spec(s.Space((2,), np.float32)), specs.ArraySpec((2,), np.float32))


def test_registered_tokens_are_one_vector():
    class Registered(Tokens):
        pass

    sb.register_space(
        Registered, lambda _: s.Box(0, 49_999, (3,), np.int64), decode=np.ndarray.tolist
    )
    space = s.Dict(tokens=Registered())
    assert sb.to_array_spec(space) == {"tokens": specs.BoundedArraySpec((3,), np.int64, 0, 49_999)}
    assert sb.codec(space).decode(sb.codec(space).encode({"tokens": [5, 6, 7]})) == {
        "tokens": [5, 6, 7]
    }
    assert not sb.diff(space, {"tokens": [5, 6, 7]})
    assert sb.to_batch([[1, 2, 3], [4, 5, 6]], Registered()).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert sb.to_batch([1, 2, 3], Registered()).tolist() == [[1, 2, 3]]


def test_old_gym_spaces():
    from gym import spaces as old

    def build(m):
        return m.Dict(
            a=m.Box(0, 1, (2,)),
            b=m.Tuple([m.Discrete(3), m.MultiDiscrete([2, 3]), m.MultiBinary(2)]),
        )

    assert_same_spec(sb.to_array_spec(build(old)), sb.to_array_spec(build(s)))
