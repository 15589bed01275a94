"""Reads the names of columns: which key each belongs to, and in which order elements come."""

import dataclasses
import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence

from specbridge._core.errors import Mismatch
from specbridge._core.paths import Path, quote
from specbridge._core.spelling import key_mismatches
from specbridge.batch.forms import Entry, plain

_INDEX_NAMES = re.compile(r"unnamed: \d+|index|level_\d+|")
# What a log holds beside its observations. Each group is named for the field of the log.
_OTHER_FIELDS = re.compile(
    r"(?:(?P<actions>actions?)|(?P<rewards>rewards?)|(?P<terminations>dones?|termin(?:al|ated|ation)s?)"
    r"|(?P<truncations>truncat(?:ed|ion)s?|timeouts?)|discount"
    r"|(?P<next_observations>next_(?:obs|observation|state)s?))[ _.\[]?\d*\]?"
)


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


def other_fields(entries: Sequence[Entry], field: str) -> Iterator[Mismatch]:
    """Columns that would be taken by position, though their names say that they do not belong."""
    for entry in entries:
        match = _OTHER_FIELDS.fullmatch(plain(entry.name))
        if match and match.lastgroup != field:
            fix = "drop it and add what is missing; if it does belong, pass an array without names"
            yield Mismatch(
                entry.path, "extra column", "an element", "another field of the log", fix
            )


def without_next(path: Path) -> str:
    """A column's name, without what marks it as part of the next observation."""
    return re.sub(r"next[ _.]?|[ _.]next$|'$", "", ".".join(map(plain, path)))


def split_name(name: Hashable, keys: Mapping[str, Hashable]) -> tuple[Hashable, str] | None:
    """`pos_3` as ('pos', '3'), and `arm.angle` as ('arm', 'angle'), given those plain keys."""
    text = str(name).strip()
    for end in range(len(text) - 1, 0, -1):
        key, rest = keys.get(plain(text[:end])), text[end:]
        if key is None or (text[end - 1].isdecimal() and rest[0].isdecimal()):
            continue
        if numbered := re.fullmatch(r"[ _.\[]?(\d+)\]?([ _./\[].*)?", rest):
            return key, numbered[1] + (numbered[2] or "")
        if rest[0] in "./" or (rest[0] == "_" and isinstance(key, int)):
            return key, rest[1:]
    return None


def without_common_stem(entries: list[Entry]) -> list[Entry]:
    """`obs.0.x` and `obs.1.x` as `0.x` and `1.x`, if all names are one stem and then a number."""
    matches = [re.fullmatch(r"(\D*)(\d+)\]?(.*)", str(entry.name).strip()) for entry in entries]
    found = [match for match in matches if match]
    if len(found) < len(entries) or len({plain(match[1]) for match in found}) != 1:
        return entries
    return [dataclasses.replace(e, name=m[2] + m[3]) for e, m in zip(entries, found, strict=True)]


def in_element_order(entries: list[Entry]) -> list[Entry] | None:
    """The columns in numeric order if they are one numbered run or grid, or else as they are.

    None if they are shuffled, and their `-` could be a minus sign or a separator.
    """
    pieces = [re.split(r"(\d+)", plain(entry.name)) for entry in entries]
    if len({tuple(own[::2]) for own in pieces}) != 1 or len(pieces[0]) == 1:
        return entries
    numbers = [tuple(map(int, own[1::2])) for own in pieces]
    if math.prod(max(axis) - min(axis) + 1 for axis in zip(*numbers, strict=True)) != len(entries):
        return entries
    order = sorted(range(len(entries)), key=numbers.__getitem__)
    if pieces[0][::2] == ["-", ""]:
        order.reverse()
    elif pieces[0][-3].endswith("-"):
        if numbers in (sorted(numbers), sorted(numbers, reverse=True)):
            return entries
        if min(numbers)[-1] > 0:
            return None
    return [entries[position] for position in order]


def gap_in_numbering(entries: list[Entry], count: int, path: Path) -> Iterator[Mismatch]:
    """Where the columns that were matched as `key_0`, `key_1`, ... are not all there."""
    if not all(plain(entry.name).isdecimal() for entry in entries):
        return
    numbered = {int(plain(entry.name)): entry for entry in entries}
    start = int(0 not in numbered and count in numbered)
    wanted = set(range(start, start + count))
    expected = f"columns numbered {start} to {start + count - 1}"
    if missing := wanted - set(numbered):
        fix = "add the missing column"
        yield Mismatch(path, "missing column", expected, f"none numbered {min(missing)}", fix)
    elif extra := set(numbered) - wanted:
        yield Mismatch(numbered[min(extra)].path, "extra column", expected, "this too", "drop it")


def group_by_key(
    keys: Sequence[Hashable], entries: list[Entry], path: Path
) -> tuple[dict[Hashable, Entry | list[Entry]], list[Mismatch]]:
    """For each key its one column, or the columns that begin with it; and what is amiss."""
    by_plain, is_key = {plain(key): key for key in keys}, set(keys)
    whole: dict[Hashable, Entry] = {}
    pieces: dict[Hashable, list[Entry]] = {}
    unmatched = []
    for entry in entries:
        key = entry.name if entry.name in is_key else by_plain.get(plain(entry.name))
        if key is not None and key not in whole:
            whole[key] = entry
        elif key is None and (split := split_name(entry.name, by_plain)):
            pieces.setdefault(split[0], []).append(dataclasses.replace(entry, name=split[1]))
        else:
            unmatched.append(entry)
    # Pieces of a key that also has a whole column cannot be meant.
    spare = {entry.path for key in whole if key in pieces for entry in pieces.pop(key)}
    unmatched += [entry for entry in entries if entry.path in spare]

    found = list(stray_columns(unmatched, list(whole.values())))
    stray = {mismatch.path for mismatch in found}
    extra = {entry.name: entry.path for entry in unmatched if entry.path not in stray}
    missing = {key: "a column" for key in keys if key not in whole and key not in pieces}
    for key in list(missing):
        if len(own := [name for name in extra if plain(name).startswith(f"{plain(key)}_")]) > 1:
            dotted = f"{key}.{str(own[0]).strip()[len(plain(key)) + 1 :]}"
            fix = f"write a dot after the key, as in {quote(dotted)}; a Box takes them in order"
            finding = "columns that are numbered or dotted", f"{len(own)} like {quote(own[0])}"
            found.append(Mismatch((*path, key), "ambiguous", *finding, fix))
            del missing[key]
            extra = {name: where for name, where in extra.items() if name not in own}
    for mismatch in key_mismatches(path, missing, dict.fromkeys(extra, "a column"), "column")[1]:
        found.append(
            dataclasses.replace(mismatch, path=extra.get(mismatch.path[-1], mismatch.path))
        )
    return {**whole, **pieces}, found
