"""The record of one difference, and the internal exception that carries it off a hot path."""

import dataclasses

from specbridge.convert.paths import Path, format_path


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """One difference: where it is, of what kind, both sides in words, and what to do.

    `step` is set by `check_env` alone: the step at which the problem first showed.
    """

    path: Path
    kind: str
    expected: str
    actual: str
    fix: str
    step: int | None = None

    def under(self, prefix: Path) -> "Mismatch":
        """The same mismatch, seen from the nest that holds this one at `prefix`."""
        return dataclasses.replace(self, path=prefix + self.path)


class Misfit(Exception):
    """A value does not fit. `mismatch.refusals` turns this into the error that users see."""

    def __init__(self, kind: str, expected: str, actual: str, fix: str, path: Path = ()) -> None:
        super().__init__(kind, expected, actual, fix, path)
        self.mismatch = Mismatch(path, kind, expected, actual, fix)

    def under(self, prefix: Path) -> "Misfit":
        """Prefixes the path in place, for `raise misfit.under(prefix)`."""
        self.mismatch = self.mismatch.under(prefix)
        return self


class UnsupportedSpaceError(TypeError):
    """A space or spec has no counterpart on the other side."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.reason}"
