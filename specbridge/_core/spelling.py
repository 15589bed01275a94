"""Pairs missing keys with the extra keys that are probably misspellings of them, in linear time."""

import difflib
from collections.abc import Callable, Hashable, Iterable

from specbridge._core.errors import Mismatch
from specbridge._core.paths import Path, quote

_MAX_COMPARED_LENGTH = 64
# Comparing every key with every other is quadratic, so only a few leftovers get that.
_MAX_LEFTOVER_PAIRS = 100

_Signatures = Callable[[str], Iterable[Hashable]]


def _itself(word: str) -> list[str]:
    return [word]


def _less_one_letter(word: str) -> list[str]:
    return [word[:i] + word[i + 1 :] for i in range(len(word))] if len(word) > 2 else []


def _two_swapped(word: str) -> list[str]:
    return [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)]


def _one_blanked(word: str) -> list[tuple[int, str]]:
    return list(enumerate(_less_one_letter(word))) if len(word) > 3 else []


# From the likeliest slip to the least: (signatures of the right key, signatures of the wrong one).
_SLIPS: list[tuple[_Signatures, _Signatures]] = [
    (_itself, _itself),
    (_itself, _two_swapped),
    (_less_one_letter, _itself),
    (_itself, _less_one_letter),
    (_one_blanked, _one_blanked),
]


def _plain(key: Hashable) -> str:
    letters = "".join(filter(str.isalnum, str(key).casefold()))
    return letters[-_MAX_COMPARED_LENGTH:] or str(key)


def _pair_misspelt(missing: list[Hashable], extra: list[Hashable]) -> dict[Hashable, Hashable]:
    """A mapping from missing keys to the extra keys that were meant to be them."""
    wanted = {key: _plain(key) for key in missing}
    spare = {key: _plain(key) for key in extra}
    pairs: dict[Hashable, Hashable] = {}

    def pair(right: Hashable, wrong: Hashable) -> None:
        pairs[right] = wrong
        del wanted[right], spare[wrong]

    for of_right, of_wrong in _SLIPS:
        if not wanted or not spare:
            break
        index = {signature: key for key, word in wanted.items() for signature in of_right(word)}
        for wrong, word in list(spare.items()):
            for signature in of_wrong(word):
                if signature in index and index[signature] in wanted:
                    pair(index[signature], wrong)
                    break
    if len(wanted) * len(spare) <= _MAX_LEFTOVER_PAIRS:
        for right, word in list(wanted.items()):
            by_word = {other: key for key, other in spare.items()}
            for close in difflib.get_close_matches(word, by_word, n=1, cutoff=0.65):
                pair(right, by_word[close])
    return pairs


def key_mismatches(
    path: Path, missing: dict[Hashable, str], extra: dict[Hashable, str], noun: str = "key"
) -> tuple[dict[Hashable, Hashable], list[Mismatch]]:
    """The misspelt pairs, and a mismatch for each pair and for each key that is left over.

    `missing` and `extra` describe what each key holds. `noun` is "key" or "column".
    """
    misspelt = _pair_misspelt(list(missing), list(extra))
    found = []
    for key, content in missing.items():
        finding = (
            f"missing {noun}",
            content,
            "nothing",
            f"add {quote(key)}" if noun == "key" else f"add a column {quote(key)}",
        )
        if key in misspelt:
            wrong = quote(misspelt[key])
            finding = "misspelt key", quote(key), wrong, f"rename {wrong} to {quote(key)}"
        found.append(Mismatch((*path, key), *finding))
    explained = set(misspelt.values())
    for key, content in extra.items():
        if key not in explained:
            fix = f"remove {quote(key)}, or declare it" if noun == "key" else "drop it"
            found.append(Mismatch((*path, key), f"extra {noun}", "nothing", content, fix))
    return misspelt, found
