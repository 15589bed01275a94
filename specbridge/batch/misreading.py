"""Names the cause where a DataFrame shows that its file was read with the wrong options."""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from specbridge._core.errors import Mismatch
from specbridge._core.leaf import Leaf
from specbridge._core.nests import Layout, leaves_with_paths
from specbridge._core.parts import is_empty
from specbridge._core.paths import Path
from specbridge.batch.cells import read_number
from specbridge.batch.forms import Entry, has_no_name, is_pandas, plain

_SEPARATORS = {";": '";"', "\t": r'"\t"', ",": '","', "|": '"|"'}
_ROWS_SEARCHED_FOR_HEADER = 5


def misreading(entries: list[Entry], parts: Any, keys: Sequence[Hashable]) -> Mismatch | None:
    """The cause, where the names show that a file was read with the wrong options."""
    names = [plain(entry.name) for entry in entries]
    if not names or {plain(key) for key in keys} & set(names):
        return None
    path = entries[0].path
    top = [list(itertools.islice(e.data, _ROWS_SEARCHED_FOR_HEADER)) for e in entries]
    has_words = any(isinstance(c, str) and _is_word(c) for cells in top for c in cells)
    if len(names) == 1:
        for separator, spelling in _SEPARATORS.items():
            in_cells = any(
                isinstance(c, str) and separator in c and c[0] not in "[(" for c in top[0]
            )
            if separator in names[0] or (in_cells and separator != ","):
                found = f"one column that holds {spelling}"
                fix = f"the file was read with the wrong separator; pass sep={spelling}"
                return Mismatch(path, "wrong separator", "separate columns", found, fix)
        if any(len(words := str(c).split()) > 1 and all(map(_is_number, words)) for c in top[0]):
            fix = r'the file was read with the wrong separator; pass sep=r"\s+"'
            return Mismatch(path, "wrong separator", "separate columns", "numbers and spaces", fix)
    is_title = all(map(has_no_name, entries[1:])) and isinstance(path[-1], str)
    if is_title and has_words and (len(names) > 1 or any(_is_number(c) for c in top[0])):
        fix = "the file has a title above its header; skip it with skiprows="
        return Mismatch(path, "title row", "the header", "a title", fix)
    is_data = all(isinstance(e.name, str) and _is_number(_unmangled(e.name)) for e in entries)
    if is_data and set(names) not in _numbered_headers(parts, len(names)):
        fix = "the first row was read as the header; pass header=None"
        return Mismatch(path, "no header", "names of columns", "values", fix)
    return None


def _numbered_headers(parts: Any, count: int) -> Iterator[set[str]]:
    """Columns may be numbered from 0, from 1 or back in time, or named by paths such as `1.0`."""
    for start in (0, 1, -count, 1 - count):
        yield set(map(str, range(start, start + count)))
    layout = Layout(parts)
    yield {".".join(map(str, path)) for path in layout.paths}
    yield {
        ".".join(map(str, (*path, *index)))
        for path, part in zip(layout.paths, layout.leaves, strict=True)
        for index in itertools.islice(np.ndindex(getattr(part, "shape", ())), count)
    }


def split_decimals(frame: Any, parts: Any, path: Path) -> Mismatch | None:
    """In a file of one column, pandas reads `0,5` as the label 0 and the value 5."""
    if (
        frame.empty
        or frame.shape[1] != 1
        or not all(
            isinstance(part, Leaf) and part.dtype.kind == "f"
            for _, part in leaves_with_paths(parts)
        )
    ):
        return None
    index, cells = frame.index, frame.iloc[:, 0].dropna().to_numpy()
    is_read = index.name is None and index.dtype.kind == "i" and not is_pandas(index, "RangeIndex")
    if not is_read or cells.dtype.kind not in "if" or ((cells < 0) | (cells % 1 != 0)).any():
        return None
    found = f"whole numbers with whole labels, such as {index[0]},{frame.iloc[0, 0]}"
    fix = (
        'if the commas are decimal marks, read the file with sep=";", decimal=","; '
        "if the values are right, pass frame.reset_index(drop=True)"
    )
    return Mismatch((*path, frame.columns[0]), "wrong separator", "one number a row", found, fix)


def _unmangled(name: str) -> str:
    """pandas reads a second '0.5' in a header as '0.5.1', and a second 'False' as 'False.1'."""
    return name if _is_number(name) else re.sub(r"\.\d+$", "", name)


def _is_number(cell: Any) -> bool:
    return not is_empty(cell) and read_number(cell) is not None


def _is_word(cell: str) -> bool:
    return not is_empty(cell) and not _is_number(cell)
