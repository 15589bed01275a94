"""A catalogue of awkward spaces, a generator of nested ones, and exact comparisons."""

import numpy as np
from gymnasium import spaces as s

F32, F64 = np.float32, np.float64

FIXED = {
    **{
        f"box-{np.dtype(dtype).name}": s.Box(0, 100, (2, 3), dtype)
        for dtype in ["f2", "f4", "f8", "i1", "i2", "i4", "u1", "u2", "u4", "u8"]
    },
    "box-bool": s.Box(0, 1, (3,), bool),
    "box-scalar": s.Box(-1, 1, (), F32),
    "box-infinite": s.Box(-np.inf, np.inf, (2,), F64),
    "box-per-element": s.Box(F32([-np.inf, 0, 1e6]), F32([3, np.inf, 1e6 + 5])),
    "box-one-bound-varies": s.Box(F32([0, 0]), F32([1, 2])),
    "box-whole-uint8-scalar": s.Box(0, 255, (), np.uint8),
    "discrete": s.Discrete(5),
    "discrete-start": s.Discrete(3, start=-1),
    "discrete-int32": s.Discrete(4, start=7, dtype=np.int32),
    "multi-discrete": s.MultiDiscrete([2, 3, 5]),
    "multi-discrete-2d": s.MultiDiscrete([[2, 3], [4, 5]], start=[[-1, 0], [1, 2]]),
    "multi-binary": s.MultiBinary(4),
    "multi-binary-2d": s.MultiBinary([2, 3]),
    "tuple": s.Tuple([s.Discrete(3), s.Box(0, 1, (2,))]),
    "dict-unsorted": s.Dict([("z z", s.Discrete(2)), ("a", s.Dict(b=s.Box(0, 1, (1,))))]),
}
# These share their spec with a space of another class, which is what comes back.
SHARED = {
    "box-int64": s.Box(-3, 3, (2,), np.int64),
    "box-int-scalar": s.Box(2, 5, (), np.int32),
    "multi-discrete-int32": s.MultiDiscrete([2, 3], np.int32),
}
VARIABLE = {
    "text": s.Text(6, min_length=0, charset="abé✓ "),
    "sequence": s.Sequence(s.Discrete(4, start=2)),
    "sequence-stacked": s.Sequence(s.Dict(a=s.Box(1, 2, (2,)), b=s.Discrete(3)), stack=True),
    "sequence-of-sequences": s.Sequence(s.Sequence(s.Text(3))),
    "graph": s.Graph(s.Box(0, 1, (2,)), s.Discrete(3)),
    "graph-without-edges": s.Graph(s.Discrete(3), None),
    "one-of": s.OneOf([s.Discrete(2), s.Text(3), s.Box(1, 2, (2,))]),
}
MAX_ITEMS = 96


def random_space(random, depth=3, variable=0):
    """A nested space, with at most `variable` levels of variable size."""
    kinds = (
        ["leaf"]
        + ["dict", "tuple"] * (depth > 0)
        + ["sequence", "one-of", "other"] * (variable > 0)
    )
    kind = random.choice(kinds)
    if kind == "leaf":
        return FIXED[random.choice(list(FIXED))]
    if kind == "other":
        return VARIABLE[random.choice(["text", "graph", "graph-without-edges"])]
    if kind == "sequence":
        stack = bool(random.integers(2))
        return s.Sequence(
            random_space(random, depth - 1, 0 if stack else variable - 1), stack=stack
        )
    members = [
        random_space(random, depth - 1, variable - (kind == "one-of"))
        for _ in range(random.integers(1, 4))
    ]
    if kind == "dict":
        return s.Dict(
            list(zip(random.permutation(["pos", "fuel", "k3"]).tolist(), members, strict=False))
        )
    return s.Tuple(members) if kind == "tuple" else s.OneOf(members)


def assert_same_value(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same_value(actual[key], expected[key])
    elif isinstance(expected, tuple):
        assert type(actual) is type(expected)
        for own, other in zip(actual, expected, strict=True):
            assert_same_value(own, other)
    elif expected is None or isinstance(expected, str):
        assert actual == expected
    else:
        np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def assert_same_space(actual, expected):
    """`==` on a Box is approximate, so bounds are compared too."""
    assert actual == expected
    if isinstance(expected, s.Box):
        assert_same_value((actual.low, actual.high), (expected.low, expected.high))
    elif isinstance(expected, s.Dict | s.Tuple):
        for key in expected.keys() if isinstance(expected, s.Dict) else range(len(expected)):
            assert_same_space(actual[key], expected[key])
