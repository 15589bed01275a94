"""Recognises an error by its text, from the table in known_errors.toml."""

import dataclasses
import functools
import importlib.resources
import itertools
import re

import tomli

from specbridge._core.errors import Mismatch
from specbridge._core.paths import Field


@dataclasses.dataclass(frozen=True)
class KnownError:
    subject: str
    says: list[str]
    kind: str
    expected: str
    found: str
    fix: str
    path: str = ""
    context: str = ""
    values_first: bool = False

    def match(self, message: str, whole: str) -> Mismatch | None:
        """`whole` is the message together with its traceback."""
        match = next(filter(None, (_pattern(words).search(message) for words in self.says)), None)
        if match is None or not re.search(self.context, whole):
            return None
        expected, found, fix = (
            text.format_map(match.groupdict()) for text in (self.expected, self.found, self.fix)
        )
        return Mismatch((Field(self.path),) if self.path else (), self.kind, expected, found, fix)


@functools.cache
def _pattern(words: str) -> re.Pattern[str]:
    pieces = re.split(r"(…|\{\w+\})", words)
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = [
        ".{0,2000}?" if p == "…" else rf"(?P<{p[1:-1]}>[\w(, ]{{1,40}}?)" for p in pieces[1::2]
    ]
    return re.compile("".join(pieces))


@functools.cache
def known_errors() -> list[KnownError]:
    table = importlib.resources.files(__package__).joinpath("known_errors.toml")
    return [KnownError(**entry) for entry in tomli.loads(table.read_text("utf-8"))["error"]]


def recognise(message: str, whole: str, values_first: bool) -> list[Mismatch]:
    """The first entry that matches, among those that do or do not yield to values."""
    entries = (entry for entry in known_errors() if entry.values_first == values_first)
    return list(
        itertools.islice(filter(None, (entry.match(message, whole) for entry in entries)), 1)
    )
