"""A mismatch, a collection of them as text and as HTML, and the errors that users catch."""

from __future__ import annotations

import dataclasses
import enum
import html
from collections.abc import Iterable, Iterator

from specbridge._core.paths import Path, format_path

_SHOWN_AS_TEXT = 8
_SHOWN_AS_HTML = 50
_MAX_PATH_WIDTH = 100
_MAX_ALIGNED_WIDTH = 40


class MismatchKind(str, enum.Enum):
    """The kinds of mismatch, which docs/diagnosis.md explains. Each is, and prints as, a string."""

    __str__, __repr__ = str.__str__, str.__repr__

    CONTAINER = "container"
    LENGTH = "length"
    MISSING_KEY = "missing key"
    EXTRA_KEY = "extra key"
    MISSPELT_KEY = "misspelt key"
    SHAPE = "shape"
    DTYPE = "dtype"
    BOUND = "bound"
    VALUE = "value"
    SPACE = "space"
    OUTER_AXIS = "outer axis"
    BATCH_SIZE = "batch size"
    WRONG_RECORD = "wrong record"
    RESET_RESULT = "reset result"
    STEP_RESULT = "step result"
    ARRAY_FOR_NEST = "array for nest"
    NEST_FOR_ARRAY = "nest for array"
    EMPTY_POLICY_INFO = "empty policy_info"
    RAGGED = "ragged"
    NONE_FOR_EMPTY = "none for empty"
    NO_VALUE = "no value"
    DECLARED_SHAPE = "declared shape"
    RETURN_VALUE = "return value"
    REWARD = "reward"
    REUSED_ARRAY = "reused array"
    NO_RESTART = "no restart"
    INFINITE_BOUND = "infinite bound"
    AUTORESET = "autoreset"
    SHARED_ENVIRONMENT = "shared environment"
    UNSUPPORTED_SPACE = "unsupported space"
    WRONG_AGENT = "wrong agent"
    TOO_LARGE = "too large"
    ACTION_MASK = "action mask"
    EMPTY_MASK = "empty mask"
    NETWORK = "network"
    WRONG_OBJECT = "wrong object"
    NOT_FINITE = "not finite"
    TOO_FEW_STEPS = "too few steps"
    INSTALLATION = "installation"
    FRAME_STACK = "frame stack"
    SETTING = "setting"
    FORMAT = "format"
    SIGNATURE = "signature"
    MISSING_COLUMN = "missing column"
    EXTRA_COLUMN = "extra column"
    REPEATED_COLUMN = "repeated column"
    INDEX_COLUMN = "index column"
    EMPTY_CELL = "empty cell"
    NOT_A_NUMBER = "not a number"
    AMBIGUOUS = "ambiguous"
    WRONG_SEPARATOR = "wrong separator"
    TITLE_ROW = "title row"
    NO_HEADER = "no header"


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """One difference between what was expected and what was found.

    Attributes:
        path: the keys, field names and indices that lead to it.
        kind: always a `MismatchKind`; its string may be given in its place.
        expected: what belongs there, in words.
        actual: what is there.
        fix: what to do.
        step: from `check_env` alone, the step at which the problem first showed.
    """

    path: Path
    kind: MismatchKind | str
    expected: str
    actual: str
    fix: str
    step: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", MismatchKind(self.kind))

    def under(self, prefix: Path) -> Mismatch:
        """The same mismatch, seen from the nest that holds this one at `prefix`."""
        return dataclasses.replace(self, path=prefix + self.path)


class Diff:
    """Every mismatch between two things. It is true when there is one, and `str()` renders it.

    Attributes:
        mismatches: all of them, in the order of the expected nest.
    """

    def __init__(self, mismatches: Iterable[Mismatch] = ()) -> None:
        self.mismatches: tuple[Mismatch, ...] = tuple(mismatches)

    def __len__(self) -> int:
        return len(self.mismatches)

    def __iter__(self) -> Iterator[Mismatch]:
        return iter(self.mismatches)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Diff) and self.mismatches == other.mismatches

    def __hash__(self) -> int:
        return hash(self.mismatches)

    def __repr__(self) -> str:
        shown = self.mismatches[:_SHOWN_AS_TEXT]
        places = [_place(mismatch) for mismatch in shown]
        width = min(max(map(len, places), default=0), _MAX_ALIGNED_WIDTH)
        lines = [self._heading()]
        for place, mismatch in zip(places, shown, strict=True):
            lines += [f"  {place:{width}}  {_finding(mismatch)}", f"      fix: {mismatch.fix}"]
        if len(self) > len(shown):
            lines.append(f"  {self._remainder(len(shown))}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        if not self:
            return f"<p>{self._heading()}</p>"
        rows = [_html_row("th", ["path", "mismatch", "fix"])]
        shown = self.mismatches[:_SHOWN_AS_HTML]
        rows += [_html_row("td", [_place(m), _finding(m), m.fix]) for m in shown]
        rest = f"<p>{self._remainder(len(shown))}</p>" if len(self) > len(shown) else ""
        # The classes keep notebooks from typesetting a key such as '$x$' as mathematics.
        table = f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'
        return f"<p>{self._heading()}</p>{table}{rest}"

    def _heading(self) -> str:
        if not self:
            return "no mismatches"
        return "1 mismatch:" if len(self) == 1 else f"{len(self):,} mismatches:"

    def _remainder(self, shown: int) -> str:
        return f"... and {len(self) - shown:,} more; .mismatches has them all"


class SpecMismatchError(ValueError):
    """A refusal. `.diff` holds every mismatch behind it."""

    __module__ = "specbridge"
    ag_pass_through = True  # Or AutoGraph would raise a StagingError in its place.

    def __init__(self, diff: Iterable[Mismatch], context: str = "") -> None:
        self.diff, self.context = Diff(diff), context
        super().__init__(self.diff, context)

    def __str__(self) -> str:
        return f"{self.context} {self.diff}".lstrip()


class UnsupportedSpaceError(TypeError):
    """A space or spec has no counterpart on the other side. `.path` says where."""

    __module__ = "specbridge"

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.reason}"


class NotEnoughDataError(ValueError):
    """The buffer holds nothing that it could serve for this request."""

    __module__ = "specbridge"


def refusal(
    kind: str, expected: str, actual: str, fix: str, path: Path = (), context: str = ""
) -> SpecMismatchError:
    """The error for one mismatch."""
    return SpecMismatchError([Mismatch(path, kind, expected, actual, fix)], context)


def refuse_any(mismatches: Iterable[Mismatch], context: str = "", fix: str = "") -> None:
    """Raises if there is a mismatch. `fix` replaces their own, where the caller knows better."""
    if found := [dataclasses.replace(m, fix=fix or m.fix) for m in mismatches]:
        raise SpecMismatchError(found, context)


def _place(mismatch: Mismatch) -> str:
    place, half = format_path(mismatch.path), _MAX_PATH_WIDTH // 2
    return place if len(place) <= _MAX_PATH_WIDTH else f"{place[:half]}...{place[-half:]}"


def _finding(mismatch: Mismatch) -> str:
    if mismatch.kind == "misspelt key":
        finding = f"missing key; found {mismatch.actual} instead"
    else:
        finding = f"{mismatch.kind}: expected {mismatch.expected}, found {mismatch.actual}"
    return finding if mismatch.step is None else f"{finding} (first at step {mismatch.step})"


def _html_row(tag: str, cells: list[str]) -> str:
    opening = f'<{tag} style="text-align:left;padding-right:1.5em">'
    return "<tr>" + "".join(f"{opening}{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
