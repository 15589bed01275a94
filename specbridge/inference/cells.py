"""One column of saved data: which of its cells are empty, and the others as numbers."""

import dataclasses
import decimal
from collections.abc import Callable
from typing import Any

import numpy as np

from specbridge.convert.casting import (
    ElementMisfit,
    as_array,
    at_index,
    caster,
    describe_shape,
    squeezed,
)
from specbridge.convert.coder import Compound, part_encoder, stack_padded
from specbridge.convert.leaf import Array, Leaf, Shape
from specbridge.convert.misfit import Misfit
from specbridge.convert.nests import check_depth, describe, is_dict
from specbridge.convert.paths import Path, quote

_TRUTH = {"true": 1, "false": 0}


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


@dataclasses.dataclass
class Column:
    """One cell for each row, each a value of `part`. `name` is the path that errors give."""

    name: Path
    part: Leaf | Compound
    cells: Any  # An array or a list.
    is_tabular: bool = False  # Tables write an empty cell as NaN; elsewhere NaN is a bad number.
    is_single: bool = False  # One observation was given, so there is no empty row to skip.

    def empty_rows(self) -> Array | None:
        """A mask of the rows whose cell is empty, or None if there is none."""
        cells = self.cells
        if self.is_single:
            return None
        if isinstance(self.part, Compound):  # "" and () may be values.
            mask = [is_empty(c) and not isinstance(c, str | tuple | list) for c in cells]
        elif isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            if not (self.is_tabular and cells.dtype.kind == "f" and np.isnan(cells.min(initial=0))):
                return None
            mask = np.isnan(cells).reshape(len(cells), -1).all(axis=1).tolist()
        else:
            rows = cells.tolist() if isinstance(cells, np.ndarray) else cells
            mask = [is_empty(cell, self.is_tabular) for cell in rows]
        return np.array(mask) if any(mask) else None

    def arrays(self, rows: slice | Array, label: Callable[[int], Any]) -> list[Array]:
        """These rows, cast to the part. `label` names a row, by its position among `rows`."""
        if isinstance(rows, slice) or isinstance(self.cells, np.ndarray):
            cells = self.cells[rows]
        else:
            cells = [self.cells[row] for row in rows]
        if isinstance(self.part, Compound):
            encoded = self._by_row(cells, part_encoder(self.part, (), ()), label)
            return stack_padded(self.part.layout.leaves, encoded, len(encoded))
        leaf = self.part
        if len(cells) == 0:
            return [np.zeros((0, *leaf.shape), leaf.dtype)]
        try:
            return [caster(leaf, (len(cells),))(self._numbers(cells))]
        except Misfit as misfit:
            # Going through the rows again, one at a time, finds which is at fault.
            start = misfit.index[0] if isinstance(misfit, ElementMisfit) else 0
            cast = caster(leaf)
            read = self._by_row(
                cells[start:], lambda cell: cast(self._cell(cell)), lambda row: label(start + row)
            )
            return [np.array([*map(cast, map(self._cell, cells[:start])), *read])]

    def _by_row(self, cells: Any, read: Callable[[Any], Any], label: Callable[[int], Any]) -> Any:
        values = []
        for row, cell in enumerate(cells):
            try:
                values.append(read(cell))
            except Misfit as misfit:
                found = misfit.mismatch
                actual = f"{found.actual} in row {quote(label(row))}"
                raise Misfit(
                    found.kind, found.expected, actual, found.fix, self.name + found.path
                ) from None
        return values

    def _cell(self, cell: Any) -> Array:
        assert isinstance(self.part, Leaf)
        if is_empty(cell, self.is_tabular):
            raise _empty_cell(())
        numbers = self._numbers(cell)
        if squeezed(numbers.shape) != squeezed(self.part.shape):
            shapes = describe_shape(self.part.shape), describe_shape(numbers.shape)
            raise Misfit("ragged", *shapes, "give every row the observation's shape")
        return numbers

    def _numbers(self, cells: Any) -> Array:
        assert isinstance(self.part, Leaf)
        array = as_array(cells)
        if array.dtype.kind in "biuf" or not self.part.is_numeric:
            return array
        flat = array.ravel().tolist()
        numbers = [_number(cell, position, array.shape) for position, cell in enumerate(flat)]
        return np.array(numbers).reshape(array.shape)


def _empty_cell(index: tuple[int, ...]) -> Misfit:
    return Misfit(
        "empty cell", "a value", f"nothing{at_index(index)}", "fill it in, or drop the row"
    )


def _number(cell: Any, position: int, shape: Shape) -> Any:
    if isinstance(cell, int | float | np.number | np.bool_):
        return cell
    if isinstance(cell, str | bytes | decimal.Decimal):
        text = (cell.decode("latin-1") if isinstance(cell, bytes) else str(cell)).strip()
        text = text.replace("\N{MINUS SIGN}", "-")
        try:
            # Through float, an integer past 2**53 would lose its last digits.
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        except ValueError:
            if text.lower() in _TRUTH:
                return _TRUTH[text.lower()]
    index = tuple(map(int, np.unravel_index(position, shape)))
    if is_empty(cell):
        raise _empty_cell(index)
    fix = "correct the cell"
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "array(")):
        fix = "an array was saved as text; save one column for each element, or use np.savez"
    elif isinstance(cell, str) and "," in cell:
        fix = 'say what the comma marks: read the file with decimal="," or thousands=","'
    found = quote(cell) if isinstance(cell, str | bytes) else describe(cell)
    raise Misfit("not a number", "a number", found + at_index(index), fix)
