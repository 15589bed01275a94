"""Check cheaply, explain thoroughly: a hot path's first `Misfit` becomes the whole diff."""

from collections.abc import Sequence
from typing import Any

from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array, Shape
from specbridge.convert.misfit import Misfit
from specbridge.convert.paths import Path
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.mismatch.rules import CastRule
from specbridge.mismatch.walk import find_mismatches


def refusal(misfit: Misfit, context: str = "") -> SpecMismatchError:
    """The error for a misfit that is the whole story."""
    return SpecMismatchError(Diff([misfit.mismatch]), context)


class Gate:
    """Lets through the values that the casting rule can fit to a coder, as flat arrays."""

    def __init__(self, coder: Coder, outer: Shape = (), root: Path = (), context: str = "") -> None:
        self._coder, self._outer, self._root, self._context = coder, outer, root, context
        self._encode = coder.encoder(outer)

    def admit(self, value: Any) -> list[Array]:
        """The arrays, which may alias `value`, or a `SpecMismatchError` with every mismatch."""
        try:
            return self._encode(value)
        except Misfit as misfit:
            found = self._audit(value) or Diff([misfit.mismatch.under(self._root)])
        raise SpecMismatchError(found, self._context)

    def admit_symbolic(self, value: Any) -> Sequence[Any]:
        """The leaves of a graph's value, after the checks that can be made while tracing."""
        if found := self._audit(value):
            raise SpecMismatchError(found, self._context)
        return self._coder.part_layout.flatten(value)

    def _audit(self, value: Any) -> Diff:
        return Diff(find_mismatches(self._coder.parts, value, CastRule(self._outer), self._root))
