"""One column of saved data: which of its cells are empty, and the others as numbers."""

import dataclasses
import decimal
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from specbridge._core.casting import as_array, at_index, first_index, leaf_cast
from specbridge._core.codec import Codec
from specbridge._core.errors import SpecMismatchError, refusal
from specbridge._core.leaf import Array, Leaf
from specbridge._core.parts import Compound, is_empty, stack_padded
from specbridge._core.paths import Path, quote
from specbridge._core.shapes import describe_shape, squeezed

_FLOAT = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan)")
_TRUTH = {"true": 1, "false": 0}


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
        if self.is_single or isinstance(cells, np.ma.MaskedArray):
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
        return self._cast(cells, 0, label)

    def _cast(self, cells: Any, start: int, label: Callable[[int], Any]) -> list[Array]:
        """Casts all rows at once. If that is refused, halving them finds the row at fault."""
        if len(cells) == 0:
            return stack_padded(Codec(self.part).leaves, [], 0)
        try:
            if len(cells) == 1:
                return [array[None] for array in self._cast_one(cells[0])]
            if isinstance(self.part, Compound):
                return Codec(self.part).quick_cast((len(cells),))(cells)
            return [leaf_cast(self.part, (len(cells),))(self._numbers(cells))]
        except SpecMismatchError as error:
            found = error.diff.mismatches[0].under(self.name)
        if len(cells) == 1:
            actual = f"{found.actual} in row {quote(label(start))}"
            raise SpecMismatchError([dataclasses.replace(found, actual=actual)])
        middle = len(cells) // 2
        halves = (
            self._cast(cells[:middle], start, label),
            self._cast(cells[middle:], start + middle, label),
        )
        return [np.concatenate(pair) for pair in zip(*halves, strict=True)]

    def _cast_one(self, cell: Any) -> list[Array]:
        if isinstance(self.part, Compound):
            return Codec(self.part).quick_cast(())(cell)
        if is_empty(cell, self.is_tabular):
            raise _empty_cell(())
        numbers = self._numbers(cell)
        if squeezed(numbers.shape) != squeezed(self.part.shape):
            shapes = describe_shape(self.part.shape), describe_shape(numbers.shape)
            raise refusal("ragged", *shapes, "give every row the observation's shape")
        return [leaf_cast(self.part)(numbers)]

    def _numbers(self, cells: Any) -> Array:
        for row in cells if isinstance(cells, list) else [cells]:
            if isinstance(row, np.ma.MaskedArray) and row.mask.any():
                raise _empty_cell(first_index(row.mask))
        array = as_array(cells)
        if array.dtype.kind in "biuf" or not getattr(self.part, "is_numeric", True):
            return array
        flat = list(array.flat) if array.dtype.kind in "mM" else array.ravel().tolist()
        numbers = list(map(read_number, flat))
        if None in numbers:
            position = numbers.index(None)
            raise _no_number(
                flat[position], tuple(map(int, np.unravel_index(position, array.shape)))
            )
        return np.array(numbers).reshape(array.shape)


def read_number(cell: Any) -> Any:
    """The number that a cell holds, as a number or as text, or else None."""
    if isinstance(cell, str | bytes | decimal.Decimal):
        text = (cell.decode("latin-1") if isinstance(cell, bytes) else str(cell)).strip().lower()
        text = text.replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"[+-]?\d{1,30}", text):  # As a float, one past 2**53 would lose digits.
            return int(text)
        return float(text) if _FLOAT.fullmatch(text) else _TRUTH.get(text)
    is_number = isinstance(cell, int | float | np.number | np.bool_)
    return cell if is_number and not isinstance(cell, np.timedelta64) else None


def _empty_cell(index: tuple[int, ...]) -> SpecMismatchError:
    fix = "fill it in, or drop the row"
    return refusal("empty cell", "a value", f"nothing{at_index(index)}", fix)


def _no_number(cell: Any, index: tuple[int, ...]) -> SpecMismatchError:
    if is_empty(cell):
        return _empty_cell(index)
    fix = "correct the cell"
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "array(")):
        fix = "an array was saved as text; save one column for each element, or use np.savez"
    elif isinstance(cell, str) and "," in cell:
        fix = 'say what the comma marks: read the file with decimal="," or thousands=","'
    elif "time" in type(cell).__name__.lower():
        fix = "choose its unit yourself, as with column.dt.total_seconds()"
    found = quote(cell) if isinstance(cell, str | bytes) else f"a {type(cell).__name__}"
    return refusal("not a number", "a number", found + at_index(index), fix)
