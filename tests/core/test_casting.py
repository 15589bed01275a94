import numpy as np
import pytest
from gymnasium import spaces as s

import specbridge as sb
from tests.support.spaces import assert_same_value

BYTES, FLOATS = s.Box(0, 255, (3,), np.uint8), s.Box(-1, 1, (3,))


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (FLOATS, np.array([0.1, 0.2, 0.3]), np.float32([0.1, 0.2, 0.3])),
        (FLOATS, [[5], [np.inf], [-np.inf]], np.float32([5, np.inf, -np.inf])),
        (FLOATS, np.array([1, 2.5, 3], object), np.float32([1, 2.5, 3])),
        (BYTES, [0.0, 255.0, True], np.uint8([0, 255, 1])),
        (s.Discrete(3), np.float32([[2]]), np.int64(2)),
        (s.Box(0, 1, (1,), bool), 1, np.array([True])),
        (s.Box(0, 1, (1,), np.int64), 2**62 + 1, np.int64([2**62 + 1])),
    ],
)
def test_cast_that_keeps_the_value_is_made(space, value, expected):
    assert_same_value(sb.codec(space).encode(value), expected)


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (BYTES, [0.7, 300, -1], "0.7 at index [0]"),
        (BYTES, [0, 300, 1], "300 at index [1]"),
        (BYTES, [0, 1, -1], "-1 at index [2]"),
        (BYTES, [0, np.nan, 1], "nan at index [1]"),
        (FLOATS, [0, 1e39, 0], "1e+39 at index [1]"),
        (FLOATS, np.float32([0, 0, np.nan]), "nan at index [2]"),
        (FLOATS, ["1", "2", "3"], "dtype"),
        (FLOATS, [1j, 0, 0], "complex"),
        (FLOATS, None, "None"),
        (FLOATS, [[1, 2], [3]], "ragged"),
        (s.Box(0, 1, (2, 3)), np.zeros((3, 2)), "shape (2, 3), found shape (3, 2)"),
        (s.Box(0, 1, (), np.float16), 70_000, "70000"),
        (s.Box(0, 1, (), np.int64), 2.0**63, "whole number"),
        (s.Box(0, 1, (), np.int64), 2**70, "whole number"),
        (s.Discrete(3), 3, "0..2, found 3"),
        (s.MultiDiscrete([2, 9]), [5, 5], "0..1, found 5 at index [0]"),
        (s.MultiBinary(40), [2] * 40, "0..1, found 2"),
    ],
)
def test_any_other_is_refused_with_path_and_value(space, value, words):
    with pytest.raises(sb.SpecMismatchError) as caught:
        sb.codec(s.Dict(x=space)).encode({"x": value})
    (mismatch,) = caught.value.diff
    assert mismatch.path == ("x",)
    assert words in str(caught.value)


@pytest.mark.parametrize("target", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_integer_casts_agree_with_python_arithmetic(target):
    codec = sb.codec(s.Box(0, 1, (2,), target))
    low, high = (0, 1) if target == "?" else (np.iinfo(target).min, np.iinfo(target).max)
    for source in ["i1", "i8", "u1", "u8"]:
        for number in {np.iinfo(source).min, np.iinfo(source).max, 0, 1, 127}:
            value = np.array([0, number], source)
            if low <= number <= high:
                assert codec.encode(value).tolist() == [0, number]
            else:
                with pytest.raises(sb.SpecMismatchError):
                    codec.encode(value)
