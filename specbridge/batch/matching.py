"""The second half of `to_batch`: named entries are matched to the parts of a space."""

import dataclasses
import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from specbridge._core.errors import Mismatch
from specbridge._core.leaf import Leaf
from specbridge._core.nests import (
    Layout,
    check_depth,
    children,
    describe,
    is_container,
    is_dict,
    is_record,
    leaves_with_paths,
)
from specbridge._core.parts import Compound, is_empty, is_sequence, nested_shape, resembles
from specbridge._core.paths import Path, quote
from specbridge._core.shapes import describe_shape, squeezed
from specbridge.batch.cells import Column
from specbridge.batch.forms import Entry, is_filled_row, is_pandas, named_entries, plain, unwrapped
from specbridge.batch.misreading import misreading, split_decimals
from specbridge.batch.names import (
    gap_in_numbering,
    group_by_key,
    in_element_order,
    other_fields,
    stray_columns,
    without_common_stem,
)


class Matcher:
    """Collects, for each part in order, its one column or a column for each of its elements.

    What does not match goes into `mismatches`, and the other parts are still looked at.
    """

    def __init__(self, field: str) -> None:
        self.columns: list[list[Column]] = []
        self.mismatches: list[Mismatch] = []
        self._field = field

    def _note(self, path: Path, kind: str, expected: str, actual: str, fix: str) -> None:
        self.mismatches.append(Mismatch(path, kind, expected, actual, fix))

    def match(self, node: Any, entry: Entry) -> None:
        """Matches one entry to a part, or to a nest of parts."""
        check_depth(entry.path)
        entry = unwrapped(entry)
        data, entries = entry.data, None if _has_no_names(node, entry) else named_entries(entry)
        if entries is not None:
            cause = None
            if is_pandas(data) and not (len(entries) == 1 and _has_compounds(node)):
                cause = misreading(entries, node, _keys(node)) or split_decimals(
                    data, node, entry.path
                )
            if cause:
                self.mismatches.append(cause)
            else:
                self._match_table(node, entries, entry.path)
        elif isinstance(node, Leaf):
            self._match_leaf(node, entry)
        elif isinstance(node, Compound):
            self._match_compound(node, entry)
        elif isinstance(data, list) and not (node and any(map(is_filled_row, data))):
            for _, part in leaves_with_paths(node):
                self.columns.append([Column(entry.path, part, [None] * len(data))])
        elif is_dict(node):
            fix = "name the columns: pass a dict of them, a list of dicts or a DataFrame"
            self._note(entry.path, "array for nest", describe(node), describe(data), fix)
        else:
            self._match_sequence(node, entry)

    def _match_table(self, node: Any, entries: list[Entry], path: Path) -> None:
        is_named = bool(group_by_key(_keys(node), entries, path)[0]) if _keys(node) else False
        if len(entries) == 1 and not is_named and _holds_all_of(node, entries[0]):
            self.match(node, entries[0])
        elif is_dict(node) or is_named:
            self._match_by_key(children(node), entries, path)
        elif stray := list(stray_columns(entries, entries)):
            self.mismatches += stray
        elif is_container(node) and _are_indexed(indexed := without_common_stem(entries)):
            is_from_0 = any(re.match(r"0(?!\d)", str(entry.name)) for entry in indexed)
            self._match_by_key(list(enumerate(node, 0 if is_from_0 else 1)), indexed, path)
        else:
            self._match_by_position(node, entries, path)

    def _match_by_key(self, members: list[Any], entries: list[Entry], path: Path) -> None:
        groups, found = group_by_key([key for key, _ in members], entries, path)
        self.mismatches += found
        for key, child in members:
            group = groups.get(key)
            if isinstance(group, Entry):
                self.match(child, group)
            elif group is not None:
                count = (
                    len(child) if is_container(child) and len(child) == len(group) else width(child)
                )
                gap = [] if is_dict(child) else list(gap_in_numbering(group, count, (*path, key)))
                self.mismatches += gap
                if not gap:
                    self._match_table(child, group, (*path, key))

    def _match_by_position(self, node: Any, entries: list[Entry], path: Path) -> None:
        ordered = in_element_order(entries)
        listed = describe({entry.name: 0 for entry in entries}).removeprefix("a dict ")
        # A name that is left over from a key, as in `arm.reward`, was put there on purpose.
        whole_names = [entry for entry in entries if entry.name == entry.path[-1]]
        if others := list(other_fields(whole_names, self._field)):
            self.mismatches += others
        elif ordered is None:
            fix = "put the columns in the order of the elements"
            self._note(
                path, "ambiguous", "one order", f"'-' as a sign or a separator, {listed}", fix
            )
        elif is_container(node) and len(ordered) == len(node):
            for child, entry in zip(node, ordered, strict=True):
                self.match(child, entry)
        elif len(ordered) != width(node) or isinstance(node, Compound):
            kind = "missing column" if len(ordered) < width(node) else "extra column"
            fix = "pass exactly the observation's columns, in the order of its elements"
            self._note(path, kind, f"{width(node)} columns", f"{len(ordered)}, {listed}", fix)
        elif any(isinstance(step, str) for own, _ in leaves_with_paths(node) for step in own):
            example = max((".".join(map(str, own)) for own in Layout(node).paths), key=len)
            fix = f"name each column by its path, such as {quote(example)}"
            self._note(path, "ambiguous", "a name for each key", f"columns {listed}", fix)
        else:
            remaining = iter(ordered)
            for _, part in leaves_with_paths(node):
                start = len(self.columns)
                for element, entry in zip(_elements(part), remaining, strict=False):
                    self.match(element, entry)
                self.columns[start:] = [[own[0] for own in self.columns[start:]]]

    def _match_leaf(self, leaf: Leaf, entry: Entry) -> None:
        """The rank decides. Axes of length 1 let both readings fit only where they agree."""
        data, shape = entry.data, nested_shape(entry.data)
        is_blank = isinstance(data, list) and all(is_empty(row, nan_is_empty=False) for row in data)
        if not entry.has_rows and len(shape) <= len(leaf.shape) and resembles(leaf, data):
            self.columns.append([Column(entry.path, leaf, [data], is_single=True)])
        elif shape and (squeezed(shape[1:]) == squeezed(leaf.shape) or entry.has_rows or is_blank):
            self.columns.append([Column(entry.path, leaf, data, entry.is_tabular)])
        else:
            found = describe_shape(shape)
            if shape:
                found = f"one observation of {found}, or {shape[0]} of {describe_shape(shape[1:])}"
            fix = f"pass one observation, or rows of {describe_shape(('N', *leaf.shape))}"
            self._note(entry.path, "shape", describe_shape(leaf.shape), found, fix)

    def _match_compound(self, part: Compound, entry: Entry) -> None:
        """A list is rows, if its entries can be; any other sequence must fit just one reading."""
        data = entry.data
        are_rows = is_sequence(data) and (not len(data) or part.resembles(data[0]))
        is_one = not entry.has_rows and not (are_rows and isinstance(data, list))
        is_one = is_one and (not is_sequence(data) or part.resembles(data))
        if is_one and are_rows and len(data):
            self._two_readings(entry, "one observation")
        self.columns.append(
            [Column(entry.path, part, [data] if is_one else data, is_single=is_one)]
        )

    def _match_sequence(self, node: Any, entry: Entry) -> None:
        """A list or an array holds rows, or one observation. A tuple holds the parts, or rows."""
        data, count = entry.data, len(node)
        if is_sequence(data) and len(data) == count and not entry.has_rows:
            are_rows = all(resembles(node, row) or is_empty(row) for row in data)
            if not isinstance(data, tuple):
                are_parts = not are_rows and resembles(node, data)
            else:
                are_parts = not are_rows or all(map(_is_value_or_column, node, data))
                if are_rows and are_parts and count > 1 and all(type(r) is tuple for r in data):
                    return self._two_readings(entry, "one column for each part")
            if are_parts:
                members = [entry.member(i, member) for i, member in enumerate(data)]
                return self._match_by_position(node, members, entry.path)
        if isinstance(data, np.ndarray) and data.ndim > 1:
            columns: Any = data.swapaxes(0, 1)
        else:
            rows = (
                [row if is_filled_row(row) else [None] * count for row in data]
                if is_sequence(data)
                else [data]
            )
            for position, row in enumerate(rows):
                if not is_sequence(row) or len(row) != count:
                    found = f"{describe(row)} in row {position}"
                    fix = f"give every observation {count} parts"
                    return self._note(entry.path, "ragged", describe(node), found, fix)
            columns = [[row[i] for row in rows] for i in range(count)]
        entry = dataclasses.replace(entry, has_rows=True)
        members = [entry.member(i, column) for i, column in enumerate(columns)]
        return self._match_by_position(node, members, entry.path)

    def _two_readings(self, entry: Entry, other: str) -> None:
        found = f"{describe(entry.data)}: either {other}, or {len(entry.data)} observations"
        fix = "pass a list of observations, even for one"
        self._note(entry.path, "ambiguous", "one reading", found, fix)


def width(node: Any) -> int:
    """How many columns of single cells the node takes."""
    return sum(part.size if isinstance(part, Leaf) else 1 for _, part in leaves_with_paths(node))


def _keys(node: Any) -> list[Hashable]:
    return [key for key, _ in children(node)] if is_dict(node) or is_record(node) else []


def _has_compounds(node: Any) -> bool:
    return any(isinstance(part, Compound) for _, part in leaves_with_paths(node))


def _has_no_names(node: Any, entry: Entry) -> bool:
    """Whether the dicts in the entry, if any, are values and not columns."""
    data = entry.data
    if isinstance(node, Compound):
        return not is_pandas(data) and not (is_dict(data) and len(data) == 1 and not entry.has_rows)
    if is_dict(node) or not isinstance(data, list | tuple):
        return False
    is_one = isinstance(node, tuple | list) and not entry.has_rows and resembles(node, data)
    return is_one or isinstance(data, tuple)


def _holds_all_of(node: Any, entry: Entry) -> bool:
    """Whether a table's only entry is a wrapper, such as {"obs": rows}, and not one element."""
    if is_container(node) and (entry.name != entry.path[-1] or str(entry.name)[:1].isdecimal()):
        return False
    if not entry.has_rows or len(nested_shape(entry.data)) != 1:
        return True
    return any(map(is_dict, entry.data)) if is_container(node) or width(node) > 1 else True


def _are_indexed(entries: list[Entry]) -> bool:
    """Whether the names are paths into a tuple, such as `0.speed`, and not only numbers."""
    names = [plain(entry.name) for entry in entries]
    is_path = all(re.fullmatch(r"\d+([_./\[].+)?", name) for name in names)
    return is_path and not all(map(str.isdecimal, names))


def _is_value_or_column(node: Any, member: Any) -> bool:
    if is_dict(member) or resembles(node, member):
        return True
    return is_sequence(member) and all(resembles(node, row) for row in member[:1])


def _elements(part: Leaf | Compound) -> list[Leaf | Compound]:
    if isinstance(part, Compound):
        return [part]
    if not part.is_discrete:
        return [Leaf((), part.dtype)] * part.size
    lows, highs = (bound.ravel() for bound in part.full_bounds())
    return [Leaf((), part.dtype, *bounds, part.kind) for bounds in zip(lows, highs, strict=True)]
