"""The first half of `to_batch`: whatever form data was saved in becomes named entries."""

import collections
import dataclasses
import functools
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from specbridge._core.arguments import derives_from
from specbridge._core.errors import refusal
from specbridge._core.nests import check_depth, describe, is_dict, map_leaves
from specbridge._core.parts import is_empty
from specbridge._core.paths import Path

_NO_NAME = re.compile(r"unnamed: \d+|")


@dataclasses.dataclass
class Entry:
    """A column, or a nest of them. `path` is its whole name, and `name` what is left to match."""

    name: Hashable
    path: Path
    data: Any
    has_rows: bool = False  # Or else `data` may turn out to be one observation.
    is_tabular: bool = False  # Tables write an empty cell as NaN; elsewhere NaN is a bad number.

    def member(self, name: Hashable, data: Any, in_table: bool = False) -> "Entry":
        flags = self.has_rows or in_table, self.is_tabular or in_table
        return Entry(name, (*self.path, name), data, *flags)


def plain(name: Hashable) -> str:
    """A name without what people and spreadsheets vary: case, outer spaces, a byte-order mark."""
    return str(name).strip("\ufeff").strip().casefold()


def has_no_name(entry: Entry) -> bool:
    return bool(_NO_NAME.fullmatch(plain(entry.name)))


def is_pandas(data: Any, name: str = "NDFrame") -> bool:
    return derives_from(data, "pandas", name)


def with_common_labels(data: Any, path: Path = ()) -> tuple[Any, Any]:
    """The data, with the Series and DataFrames in its dicts paired by label; and those labels."""
    check_depth(path)
    if not is_dict(data) and (type(data) is not tuple or not any(map(is_pandas, data[:1]))):
        return data, data.index if is_pandas(data) else None
    members = dict(data.items() if is_dict(data) else enumerate(data))
    aligned = {key: with_common_labels(member, (*path, key)) for key, member in members.items()}
    indexes = [index for _, index in aligned.values() if index is not None]
    labels = indexes[0] if indexes else None
    if any(not index.equals(labels) for index in indexes):
        if len(indexes) < len(members) or not all(index.is_unique for index in indexes):
            fix = "give them one index, or pass .to_numpy() of each to pair them by position"
            raise refusal("ambiguous", "columns with the same labels", "different labels", fix)
        labels = functools.reduce(lambda a, b: a.union(b, sort=False), indexes)
        members = map_leaves(lambda member: member.reindex(labels), members)
    return members if is_dict(data) else tuple(members.values()), labels


def unwrapped(entry: Entry) -> Entry:
    """The entry with its Series, tensor or other sequence as an array or a list."""
    data, is_tabular = entry.data, entry.is_tabular
    if is_pandas(data, "Series"):
        data, is_tabular = data.to_numpy(), True
    elif not isinstance(data, np.ndarray) and hasattr(data, "numpy") and not is_pandas(data):
        data = data.numpy()
    elif isinstance(data, range | collections.deque):
        data = list(data)
    if isinstance(data, np.ndarray) and data.dtype == object and data.ndim < 2:
        data = data.tolist()
    return Entry(entry.name, entry.path, data, entry.has_rows, is_tabular)


def named_entries(entry: Entry) -> list[Entry] | None:
    """The columns of a DataFrame, a structured array, a dict or a list of dicts, or else None."""
    data = entry.data
    if is_pandas(data, "DataFrame"):
        columns = [entry.member(_dotted(n), c.to_numpy(), True) for n, c in data.items()]
        # Trailing separators leave columns with no name and no content.
        return [c for c in columns if not (has_no_name(c) and all(map(is_empty, c.data)))]
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return [entry.member(name, data[name], data.ndim > 0) for name in data.dtype.names]
    if is_dict(data):
        return [entry.member(name, member) for name, member in data.items()]
    if isinstance(data, list | tuple) and is_dict(next(filter(is_filled_row, data), None)):
        return [entry.member(name, cells, True) for name, cells in _columns(data).items()]
    return None


def is_filled_row(row: Any) -> bool:
    """A dict or tuple of nothing but "" and () may hold a Text or a Sequence, so it counts."""
    return not is_empty(row) or (isinstance(row, tuple | Mapping) and len(row) > 0)


def _dotted(name: Any) -> Any:
    """The levels of a pandas MultiIndex as one name."""
    return ".".join(str(level) for level in name if level != "") if type(name) is tuple else name


def _columns(rows: Sequence[Any]) -> dict[Hashable, list[Any]]:
    """A list of dicts as a dict of lists. A key that a row lacks is an empty cell."""
    columns: dict[Hashable, list[Any]] = {}
    first_spelling: dict[str, Hashable] = {}
    names_by_keys: dict[tuple[Hashable, ...], list[Hashable]] = {}
    for position, row in enumerate(rows):
        if not is_dict(row):
            if is_empty(row):
                continue
            row = {describe(row): row}  # It will be refused as a column that does not belong.
        keys = tuple(row)
        if keys not in names_by_keys:
            # A row's spelling of a key may differ from the first row's, unless it has both.
            names = [first_spelling.setdefault(plain(key), key) for key in keys]
            names_by_keys[keys] = names if len(set(names)) == len(keys) else list(keys)
            for name in names_by_keys[keys]:
                if name not in columns:
                    columns[name] = [None] * len(rows)
        for name, cell in zip(names_by_keys[keys], row.values(), strict=True):
            columns[name][position] = cell
    return columns
