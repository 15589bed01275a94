"""A part of a space is a `Leaf`, whose value is one array, or a `Compound`, whose value is not."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from specbridge._core.leaf import Array, Leaf, Shape
from specbridge._core.nests import Layout, check_depth, is_dict, leaves_with_paths
from specbridge._core.paths import Path
from specbridge._core.shapes import squeezed


class Compound(abc.ABC):
    """A space whose values are not arrays. `encoded` is the nest of leaves that stands for it."""

    def __init__(self, space: Any, encoded: Any) -> None:
        self.space, self.encoded, self.layout = space, encoded, Layout(encoded)

    def members(self) -> Iterable[tuple[Path, Any, Path | None]]:
        """For each nest of parts within: its path, and that of its count if it is padded."""
        return ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)) or self.layout != other.layout:
            return False
        # A custom space may compare by identity, and then no copy of it would be equal.
        return self.space.__class__.__eq__ is object.__eq__ or bool(self.space == other.space)

    @abc.abstractmethod
    def resembles(self, value: Any) -> bool:
        """Whether `value` has the form of one value, and not of several, whatever its numbers."""

    @abc.abstractmethod
    def encode(self, value: Any) -> Any:
        """A nest of arrays like `encoded`. Refuses a value that is not a member."""

    @abc.abstractmethod
    def decode(self, arrays: Any) -> Any:
        """The value that `encode` turned into `arrays`."""


def paddings(parts: Any, root: Path = ()) -> Iterator[tuple[Path, Path]]:
    """The path of each padded nest of arrays, and of the count of its real rows."""
    for path, part in leaves_with_paths(parts, root):
        for member_path, member, count in part.members() if isinstance(part, Compound) else ():
            if count is not None:
                yield path + member_path, path + count
            yield from paddings(member, path + member_path)


def is_sequence(data: Any) -> bool:
    return isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim > 0)


def is_empty(cell: Any, nan_is_empty: bool = True, path: Path = ()) -> bool:
    """Whether a cell, or every cell of a row, holds nothing."""
    if isinstance(cell, float | np.floating):
        return nan_is_empty and bool(cell != cell)
    if isinstance(cell, str | bytes):
        return not cell.strip()
    if isinstance(cell, list | tuple) or is_dict(cell):
        check_depth(path)
        members = cell.values() if is_dict(cell) else cell
        return all(is_empty(member, nan_is_empty, (*path, 0)) for member in members)
    return cell is None or type(cell).__name__ == "NAType"


def nested_shape(cells: Any, path: Path = ()) -> Shape:
    """The shape that nested lists would have as an array, going by their first filled row."""
    if isinstance(cells, np.ndarray) and (cells.dtype != object or cells.ndim == 0):
        return cells.shape
    if not isinstance(cells, list | tuple | np.ndarray):
        return tuple(getattr(cells, "shape", ()))
    check_depth(path)
    filled = (cell for cell in cells if not is_empty(cell, nan_is_empty=False))
    return (len(cells), *nested_shape(next(filled, None), (*path, 0)))


def resembles(parts: Any, value: Any) -> bool:
    """Whether `value` has the form of one value of a nest of parts."""
    if isinstance(parts, Compound):
        return parts.resembles(value)
    if isinstance(parts, Leaf):
        return not is_dict(value) and squeezed(nested_shape(value)) == squeezed(parts.shape)
    if is_dict(parts):
        return is_dict(value) and all(resembles(parts[k], value[k]) for k in parts if k in value)
    return is_sequence(value) and len(value) == len(parts) and all(map(resembles, parts, value))


def stack_padded(leaves: list[Leaf], rows: Sequence[Sequence[Array]], length: int) -> list[Array]:
    """Stacks encoded rows into arrays of `length` rows. An axis of unknown size fits them all."""
    stacks = []
    for position, leaf in enumerate(leaves):
        column = [row[position] for row in rows]
        shape = [
            max((array.shape[axis] for array in column), default=0) if size is None else size
            for axis, size in enumerate(leaf.shape)
        ]
        stack = np.full((length, *shape), leaf.filler())
        for index, array in enumerate(column):
            stack[(index, *map(slice, array.shape))] = array
        stacks.append(stack)
    return stacks
