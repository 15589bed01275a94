"""Named columns: how they are matched to keys and elements, and how a misread table shows."""

import dataclasses
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from specbridge.convert.misfit import Mismatch
from specbridge.convert.nests import describe, is_dict
from specbridge.convert.paths import Path, quote
from specbridge.inference.cells import is_empty
from specbridge.mismatch.spelling import pair_misspelt

_NUMBERED = re.compile(r"(.*?)[ _.\[]?(\d+)\]?")
_UNNAMED = re.compile(r"unnamed: \d+|")
_INDEX_NAMES = re.compile(r"unnamed: \d+|index|level_\d+|")
_SEPARATORS = {";": '";"', "\t": r'"\t"', ",": '","', "|": '"|"'}
_ROWS_SEARCHED_FOR_HEADER = 5


def plain(name: Hashable) -> str:
    """A name without what people and spreadsheets vary: case, outer spaces, a byte-order mark."""
    return str(name).strip("\ufeff").strip().casefold()


@dataclasses.dataclass
class Entry:
    """A column. `name` is what is left of its name to match, and `path` is all of it."""

    name: Hashable
    path: Path
    data: Any


@dataclasses.dataclass
class Table:
    """Columns in order. Those of a dict may turn out to hold one observation, not rows."""

    entries: list[Entry]
    has_rows: bool


def table_of_rows(rows: Sequence[Any], path: Path) -> Table:
    """A list of dicts as a table. A key that a row lacks is an empty cell."""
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
    return Table([Entry(name, (*path, name), cells) for name, cells in columns.items()], True)


def without_padding(table: Table) -> Table:
    """Drops the columns with no name and no content, which trailing separators leave."""
    entries = [
        entry
        for entry in table.entries
        if not (_UNNAMED.fullmatch(plain(entry.name)) and all(map(is_empty, entry.data)))
    ]
    return Table(entries, table.has_rows)


def misreading(table: Table, keys: Sequence[Hashable]) -> Mismatch | None:
    """The cause, where the names show that a file was read with the wrong options."""
    names = [plain(entry.name) for entry in table.entries]
    if not names or {plain(key) for key in keys} & set(names):
        return None
    path = table.entries[0].path
    top = [list(itertools.islice(e.data, _ROWS_SEARCHED_FOR_HEADER)) for e in table.entries]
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
    is_title = all(_UNNAMED.fullmatch(name) for name in names[1:]) and isinstance(path[-1], str)
    if is_title and has_words and (len(names) > 1 or any(_is_number(c) for c in top[0])):
        fix = "the file has a title above its header; skip it with skiprows="
        return Mismatch(path, "title row", "the header", "a title", fix)
    is_data = all(isinstance(e.name, str) and _is_number(_unmangled(e.name)) for e in table.entries)
    if is_data and sorted(names) not in (
        sorted(map(str, range(s, s + len(names)))) for s in (0, 1)
    ):
        fix = "the first row was read as the header; pass header=None"
        return Mismatch(path, "no header", "names of columns", "numbers", fix)
    return None


def _unmangled(name: str) -> str:
    """pandas reads a second '0.5' in a header as '0.5.1'."""
    return name.rpartition(".")[0] if name.count(".") == 2 else name


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return not is_empty(cell)


def _is_word(cell: str) -> bool:
    return not is_empty(cell) and not _is_number(cell)


def stray_columns(entries: Sequence[Entry], others: Sequence[Entry]) -> Iterator[Mismatch]:
    """Those of `entries` that are a leftover index, or that repeat one of `others`."""
    first = {plain(entry.name): entry for entry in reversed(others)}
    for entry in entries:
        name = plain(entry.name)
        # pandas reads a second 'x' as 'x.1'; a vector numbered with dots has no bare 'x'.
        twin = first.get(re.sub(r"(?<=\D)\.[1-9]$|(?<=_\d)\.[1-9]$", "", name), first.get(name))
        if _INDEX_NAMES.fullmatch(name):
            fix = "save with index=False, or read with index_col=0"
            yield Mismatch(entry.path, "index column", "observations", "a leftover index", fix)
        elif twin is not None and twin is not entry:
            found = f"a second {quote(twin.name)}"
            yield Mismatch(
                entry.path, "repeated column", "each name once", found, "drop one of them"
            )


def in_element_order(entries: list[Entry]) -> list[Entry]:
    """The columns in numeric order if they are one run of numbered names, or else as they are."""
    matches = [_NUMBERED.fullmatch(plain(entry.name)) for entry in entries]
    numbered = [match for match in matches if match]
    if len(numbered) < len(entries) or len({match[1] for match in numbered}) != 1:
        return entries
    numbers = [int(match[2]) for match in numbered]
    if max(numbers) - min(numbers) + 1 != len(numbers):
        return entries
    return [entry for _, entry in sorted(zip(numbers, entries, strict=True), key=lambda p: p[0])]


def gap_in_numbering(entries: list[Entry], count: int, path: Path) -> Mismatch | None:
    """Where the columns that were matched as `key_0`, `key_1`, ... are not all there."""
    names = [plain(entry.name) for entry in entries]
    if not all(name.isdecimal() for name in names):
        return None
    numbers = {int(name) for name in names}
    start = int(0 not in numbers and count in numbers)
    expected = f"columns numbered {start} to {start + count - 1}"
    if missing := set(range(start, start + count)) - numbers:
        fix = "add the missing column"
        return Mismatch(path, "missing column", expected, f"none numbered {min(missing)}", fix)
    extras = [entry for entry in entries if not start <= int(plain(entry.name)) < start + count]
    return (
        Mismatch(extras[0].path, "extra column", expected, "this too", "drop it")
        if extras
        else None
    )


def group_by_key(
    keys: Sequence[Hashable], table: Table, path: Path
) -> tuple[dict[Hashable, Entry | list[Entry]], list[Mismatch]]:
    """For each key its one column, or the columns that begin with it; and what is amiss."""
    by_plain = {plain(key): key for key in keys}
    is_key = set(keys)
    whole: dict[Hashable, Entry] = {}
    pieces: dict[Hashable, list[Entry]] = {}
    unmatched = []
    for entry in table.entries:
        name = plain(entry.name)
        key = entry.name if entry.name in is_key else by_plain.get(name)
        if key is not None and key not in whole:
            whole[key] = entry
        elif key is None and (split := _split(str(entry.name).strip(), by_plain)):
            pieces.setdefault(split[0], []).append(Entry(split[1], entry.path, entry.data))
        else:
            unmatched.append(entry)
    # Pieces of a key that also has a whole column cannot be meant.
    spare = {entry.path for key in whole if key in pieces for entry in pieces.pop(key)}
    unmatched += [entry for entry in table.entries if entry.path in spare]

    found = list(stray_columns(unmatched, list(whole.values())))
    stray = {mismatch.path for mismatch in found}
    extra = {entry.name: entry for entry in unmatched if entry.path not in stray}
    missing = [key for key in keys if key not in whole and key not in pieces]
    misspelt = pair_misspelt(missing, list(extra))
    for key in missing:
        if key in misspelt:
            wrong = quote(extra.pop(misspelt[key]).name)
            finding = ("misspelt key", quote(key), wrong, f"rename {wrong} to {quote(key)}")
        else:
            finding = ("missing column", "a column", "none", f"add a column {quote(key)}")
        found.append(Mismatch((*path, key), *finding))
    found += [
        Mismatch(e.path, "extra column", "a key of the space", "another name", "drop it")
        for e in extra.values()
    ]
    return {**whole, **pieces}, found


def _split(name: str, by_plain: dict[str, Hashable]) -> tuple[Hashable, str] | None:
    """`pos_3` as ('pos', '3'), and `arm.angle` as ('arm', 'angle'), given those keys."""
    for end in range(len(name) - 1, 0, -1):
        if (key := by_plain.get(plain(name[:end]))) is not None:
            rest = name[end:]
            if number := re.fullmatch(r"[ _.\[]?(\d+)\]?", rest):
                return key, number[1]
            if rest[0] in "./":
                return key, rest[1:]
    return None
