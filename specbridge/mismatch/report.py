"""A collection of mismatches, as text and as HTML, and the error that carries one."""

import html
from collections.abc import Iterable, Iterator

from specbridge.convert.misfit import Mismatch
from specbridge.convert.paths import format_path

_SHOWN_AS_TEXT = 8
_SHOWN_AS_HTML = 50
_MAX_PATH_WIDTH = 100
_MAX_ALIGNED_WIDTH = 40


class Diff:
    """Every mismatch between two things. It is true when there is one."""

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

    ag_pass_through = True  # Or AutoGraph would raise a StagingError in its place.

    def __init__(self, diff: Diff, context: str = "") -> None:
        super().__init__(diff, context)
        self.diff = diff
        self.context = context

    def __str__(self) -> str:
        return f"{self.context} {self.diff}".lstrip()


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
    opening = f'<{tag} style="text-align:left">'
    return "<tr>" + "".join(f"{opening}{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
