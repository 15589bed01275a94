"""Recognises the form that observations were saved in, and finds the columns of each part."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from specbridge.convert.casting import describe_shape, squeezed
from specbridge.convert.coder import Compound
from specbridge.convert.leaf import Leaf
from specbridge.convert.misfit import Misfit, Mismatch
from specbridge.convert.nests import (
    check_depth,
    children,
    describe,
    is_container,
    is_dict,
    is_record,
    leaves_with_paths,
)
from specbridge.convert.paths import Path
from specbridge.convert.sources import derives_from
from specbridge.inference import tables
from specbridge.inference.cells import Column, is_empty, nested_shape
from specbridge.inference.tables import Entry, Table
from specbridge.mismatch.mistakes import whole_record, whole_result
from specbridge.mismatch.report import Diff, SpecMismatchError

# For each part in order: its one column, or one column for each of its elements.
Found = list[list[Column]]


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where some data stands, and what is already known of it."""

    path: Path = ()
    has_rows: bool = False
    is_tabular: bool = False


def find_columns(parts: Any, data: Any) -> tuple[Found, Sequence[Any] | None]:
    """The columns of `data`, and its rows' labels if it has any."""
    if derives_from(data, "pandas", "Series"):
        is_row = (
            all(isinstance(label, str) for label in data.index)
            and not nested_shape(list(data[:1]))[1:]
        )
        if is_row and len(data) and not is_dict(data.iloc[0]) and _width(parts) > 1:
            data = data.to_frame().T
    while is_dict(data) and len(data) == 1 and not _names_key(parts, next(iter(data))):
        (inner,) = data.values()
        if not derives_from(inner, "pandas", "NDFrame"):
            break
        data = inner
    is_labelled = derives_from(data, "pandas", "NDFrame")
    for mistake in (whole_record, whole_result):
        if mismatch := mistake((), parts, data):
            raise refused([mismatch])
    return _read(parts, data, _Place()), data.index if is_labelled else None


def refused(mismatches: Iterable[Mismatch]) -> SpecMismatchError:
    return SpecMismatchError(Diff(mismatches), "The observations were refused.")


def _keys(node: Any) -> list[Hashable]:
    return [key for key, _ in children(node)] if is_dict(node) or is_record(node) else []


def _names_key(node: Any, name: Hashable) -> bool:
    return bool(tables.group_by_key(_keys(node), Table([Entry(name, (), None)], False), ())[0])


def _width(node: Any) -> int:
    """How many columns of single cells the node takes."""
    return sum(part.size if isinstance(part, Leaf) else 1 for _, part in leaves_with_paths(node))


def _has_compounds(node: Any) -> bool:
    return any(isinstance(part, Compound) for _, part in leaves_with_paths(node))


def _is_sequence(data: Any) -> bool:
    return isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim > 0)


def _is_empty_row(node: Any, row: Any) -> bool:
    """A row that holds only "" or () is a value where the space has Text or a Sequence."""
    return is_empty(row) and not (is_container(row) and len(row) and _has_compounds(node))


def _read(node: Any, data: Any, place: _Place) -> Found:
    check_depth(place.path)
    if derives_from(data, "pandas", "Series"):
        data, place = data.to_numpy(), dataclasses.replace(place, is_tabular=True)
    elif not isinstance(data, np.ndarray | Table) and hasattr(data, "numpy"):
        data = data.numpy()
    elif isinstance(data, range | collections.deque):
        data = list(data)
    if isinstance(data, np.ndarray) and data.dtype == object and data.ndim < 2:
        data = data.tolist()
    table = _as_table(node, data, place)
    if table is not None:
        return _read_table(node, table, place)
    if isinstance(node, Leaf):
        return [[_read_leaf(node, data, place)]]
    if isinstance(node, Compound):
        return [[_read_compound(node, data, place)]]
    if isinstance(data, list) and (not node or all(_is_empty_row(node, row) for row in data)):
        return [
            [Column(place.path, part, [None] * len(data))] for _, part in leaves_with_paths(node)
        ]
    if is_dict(node):
        fix = "name the columns: pass a dict of them, a list of dicts or a DataFrame"
        raise refused([Mismatch(place.path, "array for nest", describe(node), describe(data), fix)])
    return _read_tuple(node, data, place)


def _as_table(node: Any, data: Any, place: _Place) -> Table | None:
    def table_of(columns: Iterable[tuple[Any, Any]], has_rows: bool) -> Table:
        return Table([Entry(name, (*place.path, name), cells) for name, cells in columns], has_rows)

    if isinstance(data, Table):
        return data
    if derives_from(data, "pandas", "DataFrame"):
        columns = [(_joined(name), column.to_numpy()) for name, column in data.items()]
        table = table_of(columns, True)
        is_text = _has_compounds(node)
        if not (is_text and len(columns) == 1) and (cause := tables.misreading(table, _keys(node))):
            raise refused([cause])
        return tables.without_padding(table)
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return table_of(((name, data[name]) for name in data.dtype.names), data.ndim > 0)
    if isinstance(node, Compound) and not (is_dict(data) and len(data) == 1 and not place.has_rows):
        return None
    if is_dict(data):
        return table_of(data.items(), place.has_rows)
    if isinstance(data, list | tuple) and (is_dict(node) or isinstance(data, list)):
        first = next((row for row in data if not _is_empty_row(node, row)), None)
        if is_dict(first) and (place.has_rows or not _is_member_of_tuple(node, data)):
            return tables.table_of_rows(data, place.path)
    return None


def _is_member_of_tuple(node: Any, data: Sequence[Any]) -> bool:
    return isinstance(node, tuple | list) and len(node) == len(data) and is_dict(node[0])


def _joined(name: Any) -> Any:
    """The levels of a pandas MultiIndex as one dotted name."""
    return (
        ".".join(str(level) for level in name if level != "") if isinstance(name, tuple) else name
    )


def _read_all(requests: Iterable[tuple[Any, Any, _Place]], found: Sequence[Mismatch] = ()) -> Found:
    """Reads each child, and collects every refusal before it raises."""
    columns: Found = []
    mismatches = list(found)
    for node, data, place in requests:
        try:
            columns += _read(node, data, place)
        except SpecMismatchError as error:
            mismatches += error.diff
    if mismatches:
        raise refused(mismatches)
    return columns


def _read_table(node: Any, table: Table, place: _Place) -> Found:
    entries = table.entries

    def place_of(entry: Entry) -> _Place:
        return _Place(entry.path, table.has_rows, is_tabular=True)

    if len(entries) == 1 and not _names_key(node, entries[0].name):
        (entry,) = entries
        holds_cells = table.has_rows and len(nested_shape(entry.data)) == 1
        holds_dicts = holds_cells and any(map(is_dict, entry.data))
        if not holds_cells or holds_dicts or (_width(node) == 1 and not is_container(node)):
            return _read(node, entry.data, _Place(entry.path, table.has_rows, table.has_rows))
    if is_dict(node) or (is_record(node) and any(_names_key(node, e.name) for e in entries)):
        groups, found = tables.group_by_key(_keys(node), table, place.path)
        requests = []
        for key, child in children(node):
            group = groups.get(key)
            if isinstance(group, Entry):
                requests.append((child, group.data, place_of(group)))
            elif group is not None:
                path = (*place.path, key)
                count = (
                    len(child)
                    if isinstance(child, tuple) and len(child) == len(group)
                    else _width(child)
                )
                if not is_dict(child) and (gap := tables.gap_in_numbering(group, count, path)):
                    found.append(gap)
                else:
                    requests.append((child, Table(group, table.has_rows), _Place(path)))
        return _read_all(requests, found)

    if stray := list(tables.stray_columns(entries, entries)):
        raise refused(stray)
    entries = tables.in_element_order(entries)
    if is_container(node) and len(entries) == len(node):
        return _read_all(
            (child, e.data, place_of(e)) for child, e in zip(node, entries, strict=True)
        )
    if len(entries) != _width(node) or isinstance(node, Compound):
        kind = "missing column" if len(entries) < _width(node) else "extra column"
        listed = f"{len(entries)}, {describe({e.name: 0 for e in entries}).removeprefix('a dict ')}"
        fix = "pass exactly the observation's columns, in the order of its elements"
        raise refused([Mismatch(place.path, kind, f"{_width(node)} columns", listed, fix)])
    remaining = iter(entries)
    columns: Found = []
    for _, part in leaves_with_paths(node):
        pairs = zip(_elements(part), remaining, strict=False)
        columns.append([own for (own,) in _read_all((p, e.data, place_of(e)) for p, e in pairs)])
    return columns


def _elements(part: Leaf | Compound) -> list[Leaf | Compound]:
    if isinstance(part, Compound):
        return [part]
    if not part.is_discrete:
        return [Leaf((), part.dtype)] * part.size
    lows, highs = (bound.ravel() for bound in part.full_bounds())
    return [
        Leaf((), part.dtype, low, high, part.kind) for low, high in zip(lows, highs, strict=True)
    ]


def _read_leaf(leaf: Leaf, data: Any, place: _Place) -> Column:
    """The rank decides. Dropping axes of length 1 lets both readings fit only where they agree."""
    shape, wanted = nested_shape(data), squeezed(leaf.shape)
    if not place.has_rows and len(shape) <= len(leaf.shape) and squeezed(shape) == wanted:
        return Column(place.path, leaf, [data], is_tabular=False, is_single=True)
    if shape and (squeezed(shape[1:]) == wanted or place.has_rows or _has_no_rows(data)):
        return Column(place.path, leaf, data, place.is_tabular)
    found = describe_shape(shape)
    if shape:
        found = f"one observation of {found}, or {shape[0]} of {describe_shape(shape[1:])}"
    fix = f"pass one observation, or rows of {describe_shape(('N', *leaf.shape))}".replace("'", "")
    raise refused([Mismatch(place.path, "shape", describe_shape(leaf.shape), found, fix)])


def _has_no_rows(data: Any) -> bool:
    return isinstance(data, list) and all(is_empty(row, nan_is_empty=False) for row in data)


def _encodes(part: Compound, value: Any) -> bool:
    try:
        part.encode(value)
    except (Misfit, TypeError, ValueError, LookupError):  # A registered function may raise any.
        return False
    return True


def _read_compound(part: Compound, data: Any, place: _Place) -> Column:
    """A list is rows, if its entries can be; any other sequence must fit just one reading."""
    if not place.has_rows:
        is_sequence = _is_sequence(data)
        are_rows = is_sequence and (not len(data) or _encodes(part, data[0]))
        if not (are_rows and isinstance(data, list)) and (_encodes(part, data) or not is_sequence):
            if are_rows and len(data):
                raise _two_readings(place.path, "one observation", data)
            return Column(place.path, part, [data], is_single=True)
    return Column(place.path, part, data)


def _two_readings(path: Path, other: str, data: Any) -> SpecMismatchError:
    found = f"{describe(data)}: either {other}, or {len(data)} observations"
    fix = "pass a list of observations, even for one"
    return refused([Mismatch(path, "ambiguous", "one reading", found, fix)])


def _read_tuple(node: Any, data: Any, place: _Place) -> Found:
    """A list or an array holds rows, or else one observation. A tuple holds the parts, or rows."""

    def read_parts(members: Iterable[Any], has_rows: bool) -> Found:
        places = [_Place((*place.path, i), has_rows, place.is_tabular) for i in range(len(node))]
        return _read_all(zip(node, members, places, strict=True))

    def as_rows() -> Found:
        if isinstance(data, np.ndarray) and data.ndim > 1:
            entries = [Entry(i, (*place.path, i), c) for i, c in enumerate(data.swapaxes(0, 1))]
            if len(entries) != len(node):
                return _read_table(node, Table(entries, True), place)
            return read_parts((entry.data for entry in entries), True)
        rows = [[None] * len(node) if _is_empty_row(node, row) else row for row in data]
        for position, row in enumerate(rows):
            if not _is_sequence(row) or len(row) != len(node):
                raise wrong_length(f"{describe(row)} in row {position}")
        return read_parts(([row[i] for row in rows] for i in range(len(node))), True)

    def wrong_length(found: str) -> SpecMismatchError:
        fix = f"give every observation {len(node)} parts"
        return refused([Mismatch(place.path, "ragged", describe(node), found, fix)])

    if not _is_sequence(data):
        raise wrong_length(describe(data))
    if place.has_rows or len(data) != len(node):
        return as_rows()
    rows, parts = _if_plausible(as_rows), _if_plausible(lambda: read_parts(data, False))
    if isinstance(data, tuple):
        if rows and parts and len(node) > 1 and all(isinstance(row, tuple) for row in data):
            raise _two_readings(place.path, "one column for each part", data)
        return parts or rows or read_parts(data, False)
    is_single = parts and all(column.is_single for columns in parts for column in columns)
    return rows or (parts if is_single else as_rows())


def _if_plausible(reading: Callable[[], Found]) -> Found:
    """The columns if they have the right form, or else none. Numbers never decide a reading."""
    try:
        found = reading()
    except SpecMismatchError:
        return []
    columns = [column for own in found for column in own]
    for column in columns:
        first = next((cell for cell in column.cells if cell is not None), None)
        if first is None:
            continue
        if isinstance(column.part, Compound):
            if not _encodes(column.part, first):
                return []
        elif not is_empty(first) and squeezed(nested_shape(first)) != squeezed(column.part.shape):
            return []
    return found if len({len(column.cells) for column in columns}) == 1 else []
