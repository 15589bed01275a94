import csv
import io

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces as s

import specbridge as sb
from tests.support.spaces import MAX_ITEMS, assert_same_value, random_space

BOX = s.Box(-9, 9, (3,))
ROWS = np.float32([[0.5, 1, 2], [3, 4.25, 5]])
NEST = s.Dict(fuel=s.Discrete(5), pos=s.Box(0, 99, (11,)), arm=s.Dict(angle=s.Box(0, 9, ())))
POS = np.arange(22, dtype=np.float32).reshape(2, 11)
NESTED = {"fuel": np.int64([1, 4]), "pos": POS, "arm": {"angle": np.float32([0.5, 2])}}
FLAT = {"fuel": [1, 4], "arm.angle": [0.5, 2], **{f"pos_{i}": POS[:, i] for i in range(11)}}
RECORDS = [
    {"fuel": 1, "pos": POS[0], "arm": {"angle": 0.5}},
    {"fuel": 4, "pos": POS[1], "arm": {"angle": 2}},
]
PAIR = s.Dict(fuel=s.Discrete(5), speed=s.Box(0, 9, ()))


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    file.seek(0)
    return np.load(file)


BOX_FORMS = {
    "float64": lambda: ROWS.astype(float),
    "lists": ROWS.tolist,
    "arrays": lambda: list(ROWS),
    "tuples": lambda: tuple(map(tuple, ROWS)),
    "tensor": lambda: tf.constant(ROWS),
    "tensors": lambda: tf.unstack(ROWS),
    "frame": lambda: pd.DataFrame(ROWS),
    "named": lambda: pd.DataFrame(ROWS, columns=list("zyx")),
    "numbered": lambda: pd.DataFrame(ROWS, columns=["o8", "o9", "o10"])[["o10", "o8", "o9"]],
    "nullable": lambda: pd.DataFrame(ROWS).convert_dtypes(),
    "series": lambda: pd.Series(list(ROWS)),
    "one column": lambda: pd.DataFrame({"state": list(ROWS)}),
    "columns": lambda: dict(zip("abc", ROWS.T, strict=True)),
    "records": lambda: pd.DataFrame(ROWS, columns=list("abc")).to_dict("records"),
    "structured": lambda: pd.DataFrame(ROWS, columns=list("abc")).to_records(index=False),
    "npz": lambda: npz(arr_0=ROWS),
    "strings": lambda: ROWS.astype(str),
    "csv module": lambda: list(csv.reader(["0.5, 1,2", "", ",,", "3,4.25,5e0"])),
    "empty rows": lambda: read("a,b,c\n,,\n0.5,1,2\n , ,\n3,4.25,5\n,,\n"),
    "trailing commas": lambda: read("a,b,c,\n0.5,1,2,\n3,4.25,5,\n"),
}
NEST_FORMS = {
    "nest": lambda: NESTED,
    "records": lambda: RECORDS,
    "records with gaps": lambda: [
        {},
        RECORDS[0],
        None,
        {k.upper(): v for k, v in RECORDS[1].items()},
    ],
    "flat": lambda: FLAT,
    "frame of cells": lambda: pd.DataFrame(RECORDS),
    "series": lambda: pd.Series(RECORDS),
    "untidy": lambda: (
        pd.DataFrame(FLAT).sort_index(axis=1).rename(columns=lambda c: f" {c.upper()} ")
    ),
    "strings": lambda: pd.DataFrame(FLAT).astype(str),
    "reindexed": lambda: pd.DataFrame(FLAT).reindex([7, 0, 8, 1]),
    "npz": lambda: npz(**FLAT),
    "tensors": lambda: tf.nest.map_structure(tf.constant, NESTED),
}


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"obs": x}], ids=["bare", "wrapped"])
class TestEveryForm:
    @pytest.mark.parametrize("form", BOX_FORMS)
    def test_box(self, form, wrap):
        assert_same_value(sb.to_batch(wrap(BOX_FORMS[form]()), BOX), ROWS)

    @pytest.mark.parametrize("form", NEST_FORMS)
    def test_dict(self, form, wrap):
        assert_same_value(sb.to_batch(wrap(NEST_FORMS[form]()), NEST), NESTED)
        assert_same_value(sb.to_batch(wrap(NEST_FORMS[form]()), sb.to_tf_spec(NEST)), NESTED)


TWO = s.Tuple([s.Discrete(9), s.Discrete(9)])


@pytest.mark.parametrize(
    ("space", "data", "expected"),
    [
        (BOX, ROWS[0], ROWS[:1]),
        (BOX, pd.DataFrame(ROWS, columns=list("abc")).iloc[0], ROWS[:1]),
        (BOX, pd.DataFrame(ROWS).iloc[0], ROWS[:1]),
        (BOX, np.eye(3), np.eye(3, dtype="f4")),
        (BOX, [], ROWS[:0]),
        (s.Box(0, 1, (3, 3)), np.eye(3), np.eye(3, dtype="f4")[None]),
        (s.Box(0, 9, (1,)), [1, 2], np.float32([[1], [2]])),
        (s.Discrete(3), 2, np.int64([2])),
        (s.Discrete(3), pd.Series([2, None, 1]), np.int64([2, 1])),
        (s.Box(0, 2**62, (), np.int64), [str(2**60 + 1)], np.int64([2**60 + 1])),
        (PAIR, {"speed": 1.5, "fuel": 2}, {"fuel": np.int64([2]), "speed": np.float32([1.5])}),
        (
            PAIR,
            pd.Series({"speed": 1.5, "fuel": 2}),
            {"fuel": np.int64([2]), "speed": np.float32([1.5])},
        ),
        (s.Dict(obs=BOX), {"obs": ROWS}, {"obs": ROWS}),
        (s.Dict(x=BOX, X=BOX), {"X": ROWS, "x": -ROWS}, {"x": -ROWS, "X": ROWS}),
        (TWO, [1, 2], (np.int64([1]), np.int64([2]))),
        (TWO, (1, 2), (np.int64([1]), np.int64([2]))),
        (TWO, [(1, 2), (3, 4)], (np.int64([1, 3]), np.int64([2, 4]))),
        (TWO, np.array([(1, 2), (3, 4)]), (np.int64([1, 3]), np.int64([2, 4]))),
        (TWO, (np.array([1, 3]), np.array([2, 4])), (np.int64([1, 3]), np.int64([2, 4]))),
        (TWO, read("sum,card\n1,2\n3,4"), (np.int64([1, 3]), np.int64([2, 4]))),
    ],
)
def test_rank_and_type_decide_the_reading(space, data, expected):
    assert_same_value(sb.to_batch(data, space), expected)


@pytest.mark.parametrize("seed", range(60))
def test_list_of_generated_observations_is_their_stack(seed):
    space = random_space(np.random.default_rng(seed), variable=1)
    space.seed(seed)
    values = [space.sample() for _ in range(1 + seed % 3)]
    codec = sb.codec(space, max_items=MAX_ITEMS)
    expected = tf.nest.map_structure(lambda *rows: np.stack(rows), *map(codec.encode, values))
    assert_same_value(sb.to_batch(values, space, max_items=MAX_ITEMS), expected)


@pytest.mark.parametrize(
    ("space", "data", "path", "kind", "words"),
    [
        (PAIR, read("fuel\n1"), ("speed",), "missing column", "add a column"),
        (PAIR, read("fuel,speed,note\n1,2,3"), ("note",), "extra column", "drop"),
        (PAIR, read("feul,speed\n1,2"), ("fuel",), "misspelt key", "rename 'feul'"),
        (PAIR, read("fuel,speed,fuel\n1,2,3"), ("fuel.1",), "repeated column", "second 'fuel'"),
        (PAIR, read("fuel,speed,FUEL\n1,2,3"), ("FUEL",), "repeated column", "second 'fuel'"),
        (BOX, pd.DataFrame(ROWS, columns=list("aab")), ("a",), "repeated column", "second 'a'"),
        (BOX, read("a,b,a\n1,2,3"), ("a.1",), "repeated column", "second 'a'"),
        (PAIR, read(",fuel,speed\n0,1,2"), ("Unnamed: 0",), "index column", "index_col=0"),
        (BOX, read(",a,b\n0,1,2"), ("Unnamed: 0",), "index column", "index=False"),
        (BOX, pd.DataFrame(ROWS[:, :2]).reset_index(), ("index",), "index column", "index"),
        (BOX, read("a,b\n1,2"), (), "missing column", "3 columns, found 2"),
        (NEST, pd.DataFrame(FLAT).drop(columns="pos_4"), ("pos",), "missing column", "numbered 4"),
        (NEST, pd.DataFrame(FLAT).assign(pos_11=0), ("pos_11",), "extra column", "0 to 10"),
        (
            PAIR,
            read("t,fuel,speed\nx,1,2\nw,,\ny,1,", index_col=0),
            ("speed",),
            "empty cell",
            "row 'y'",
        ),
        (PAIR, [{"fuel": 1, "speed": 1}, {"fuel": 1}], ("speed",), "empty cell", "row 1"),
        (PAIR, read("fuel,speed\n1,2\n1,fast"), ("speed",), "not a number", "'fast' in row 1"),
        (PAIR, read('fuel,speed\n1,"2,5"'), ("speed",), "not a number", "decimal="),
        (PAIR, read("fuel,speed\n1,2\n7,2"), ("fuel",), "bound", "7 in row 1"),
        (PAIR, read("fuel,speed\n1.5,2"), ("fuel",), "value", "1.5 in row 0"),
        (PAIR, {"fuel": [1, 2], "speed": [1]}, ("speed",), "ragged", "2 rows"),
        (BOX, [[1, 2, 3], [1, 2]], (), "ragged", "row 1"),
        (BOX, [[1, 2, 3], [1, None, 3]], (), "empty cell", "[1] in row 1"),
        (BOX, np.full((2, 3), np.nan), (), "bound", "nan at index [0] in row 0"),
        (BOX, ROWS.T[:, :1], (), "shape", "one observation of shape (3, 1), or 3 of shape (1,)"),
        (BOX, (ROWS[0], {}), (), "reset result", "unpack"),
        (TWO, [[1, 2, 3], [4, 5, 6]], (), "ragged", "a list of 3 in row 0"),
        (TWO, ((1, 2), (3, 4)), (), "ambiguous", "each part, or 2 observations"),
        (PAIR, ROWS[:, :2], (), "array for nest", "name the columns"),
        (PAIR, read("fuel;speed\n1;2,5"), ("fuel;speed",), "wrong separator", 'sep=";"'),
        (BOX, read("a\tb\tc\n1\t2\t3"), ("a\tb\tc",), "wrong separator", r'sep="\t"'),
        (BOX, read("a b c\n1 2 3"), ("a b c",), "wrong separator", "sep="),
        (BOX, read("Run 1,,\na,b,c\n1,2,3"), ("Run 1",), "title row", "skiprows"),
        (PAIR, read("Run 1\nfuel,speed\n1,2"), ("Run 1",), "title row", "skiprows"),
        (BOX, read("0.5,0.5,2\n1,2,3"), ("0.5",), "no header", "header=None"),
    ],
)
def test_refusal_names_the_column_the_row_and_the_cause(space, data, path, kind, words):
    with pytest.raises(sb.SpecMismatchError) as caught:
        sb.to_batch(data, space)
    assert [(m.path, m.kind) for m in caught.value.diff] == [(path, kind)]
    assert words in str(caught.value)


def test_result_is_a_copy_and_cycles_are_refused():
    assert not np.shares_memory(sb.to_batch(ROWS, BOX), ROWS)
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="contains itself"):
        sb.to_batch(cycle, BOX)


def named_columns(value, name=()):
    """A nest of batches as a column for each element, named by its path."""
    if isinstance(value, dict | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from named_columns(member, (*name, key))
    else:
        for index in np.ndindex(value.shape[1:]):
            yield ".".join(map(str, (*name, *index))) or "value", value[(slice(None), *index)]


@pytest.mark.parametrize("seed", range(200))
def test_generated_values_come_back_from_shuffled_named_columns(seed):
    random = np.random.default_rng(seed)
    space = random_space(random)
    space.seed(seed)
    values = [sb.codec(space).encode(space.sample()) for _ in range(1 + seed % 3)]
    expected = tf.nest.map_structure(lambda *rows: np.stack(rows), *values)
    columns = list(named_columns(expected))
    shuffled = dict(columns[i] for i in random.permutation(len(columns)))
    form = [pd.DataFrame, dict, lambda c: pd.DataFrame(c).astype(object).to_dict("records")][
        seed // 3 % 3
    ]
    assert_same_value(sb.to_batch(form(shuffled), space), expected)


ARMS = s.Tuple([s.Dict(angle=s.Box(0, 9, ()), speed=s.Box(0, 9, ()))] * 2)


@pytest.mark.parametrize("form", ["arms.{}.{}", "arms[{}].{}", "ARMS_{}_{}", "arms/{}/{}"])
def test_dict_inside_a_tuple_goes_by_name(form):
    cells = {(0, "speed"): 1, (0, "angle"): 2, (1, "speed"): 3, (1, "angle"): 4}
    frame = pd.DataFrame({form.format(*key): [cell] for key, cell in cells.items()})
    arms = sb.to_batch(frame, s.Dict(arms=ARMS))["arms"]
    assert {(i, key): arms[i][key][0] for i, key in cells} == cells


@pytest.mark.parametrize(
    "header", ["p_t-3,p_t-2,p_t-1", "-3,-2,-1", "pos_0,pos_1,speed", "o-0,o-1,o-2"]
)
def test_columns_that_are_in_order_stay_so(header):
    assert sb.to_batch(read(f"{header}\n1,2,3"), BOX).tolist() == [[1, 2, 3]]


def test_series_are_paired_by_label():
    columns = {"fuel": pd.Series({"a": 1, "b": 2}), "speed": pd.Series({"b": 5.0, "a": 4.0})}
    assert_same_value(
        sb.to_batch(columns, PAIR), {"fuel": np.int64([1, 2]), "speed": np.float32([4, 5])}
    )


SPEED, BLACKJACK = s.Box(0, 9, (1,)), s.Tuple([s.Discrete(32), s.Discrete(11), s.Discrete(2)])


@pytest.mark.parametrize(
    ("space", "data", "kind"),
    [
        (BOX, read("obs_0,obs_1,reward\n1,2,3"), "extra column"),
        (BOX, read("a,b,Done\n1,2,3"), "extra column"),
        (BOX, read("t-2,t-3,t-1\n1,2,3"), "ambiguous"),
        (ARMS, read("a,b,c,d\n1,2,3,4"), "ambiguous"),
        (BLACKJACK, read("14,10,False\n12,3,True"), "no header"),
        (PAIR, {"fuel": pd.Series({"a": 1}), "speed": pd.Series({"a": 1, "b": 2})}, "empty cell"),
        (BOX, np.ma.masked_equal(ROWS, 2), "empty cell"),
        (BOX, list(np.ma.masked_equal(ROWS, 2)), "empty cell"),
        (SPEED, np.ma.masked_equal([1, 2, 3], 2), "empty cell"),
        (SPEED, pd.DataFrame({"wait": pd.to_timedelta([1, 2], "s")}), "not a number"),
        (SPEED, np.array([1, 2], "timedelta64[ns]"), "not a number"),
        (SPEED, read("speed\n0,5"), "wrong separator"),
        (SPEED, read("speed\n0,5\n0,75\n3"), "wrong separator"),
        (s.Dict(x=SPEED), {"x": np.array([1, np.nan])}, "bound"),
    ],
)
def test_what_would_be_misread_is_refused(space, data, kind):
    with pytest.raises(sb.SpecMismatchError) as caught:
        sb.to_batch(data, space)
    assert [mismatch.kind for mismatch in caught.value.diff] == [kind]


def test_columns_joined_to_their_key_by_an_underscore_get_a_fix_that_works():
    space = s.Dict(pos=s.Box(0, 9, (2,)), gear=s.Discrete(3))
    table = pd.DataFrame({"pos_x": [4], "Pos_y": [5], "gear": [1]})
    with pytest.raises(sb.SpecMismatchError, match=r"(?s)1 mismatch.*as in 'pos\.x'"):
        sb.to_batch(table, space)
    dotted = table.rename(columns=lambda name: name.replace("_", "."))
    assert sb.to_batch(dotted, space)["pos"].tolist() == [[4, 5]]
