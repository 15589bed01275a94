"""`to_batch`: saved observations, in whatever form, as one nest of arrays."""

from typing import Any

import numpy as np

from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array, Leaf
from specbridge.convert.misfit import Misfit, Mismatch
from specbridge.convert.spaces import MaxItems, is_space, space_coder, spec_leaves
from specbridge.inference.cells import Column
from specbridge.inference.forms import find_columns, refused
from specbridge.mismatch.report import Diff


def to_batch(observations: Any, space_or_spec: Any, *, max_items: MaxItems = None) -> Any:
    """Observations as one nest of new arrays with a leading batch axis, by the casting rule.

    It takes one observation, an array, a list of observations, a dict of columns, a list of
    dicts, a DataFrame or Series, a loaded .npz, tensors, or a one-key dict around any of these.
    Wholly empty rows are skipped.
    """
    is_spec_nest = not is_space(space_or_spec)
    coder = (
        Coder(spec_leaves(space_or_spec)) if is_spec_nest else space_coder(space_or_spec, max_items)
    )
    rows = Rows(observations, coder)
    arrays = rows.arrays(0, len(rows))
    return coder.layout.pack([np.array(array, order="C") for array in arrays])


class Rows:
    """The rows that are not wholly empty, to be cast a stretch at a time."""

    def __init__(self, observations: Any, coder: Coder) -> None:
        self._parts = coder.part_layout.leaves
        self._columns, self._labels = find_columns(coder.parts, observations)
        columns = [column for own in self._columns for column in own]
        self._total = _common_length(columns)
        if self._labels is not None and len(self._labels) != self._total:
            self._labels = None  # A Series that holds one observation.
        self._kept: Array | None = None
        is_empty: Any = np.bool_(bool(columns))
        for column in columns:
            own = column.empty_rows()
            if own is None:
                return
            is_empty = is_empty & own
        self._kept = np.flatnonzero(~is_empty) if is_empty.any() else None

    def __len__(self) -> int:
        return self._total if self._kept is None else len(self._kept)

    def index(self) -> Any:
        """Each row's label in a DataFrame or Series, or else its position in the input."""
        labels: Any = np.arange(self._total) if self._labels is None else self._labels
        return labels if self._kept is None else labels[self._kept]

    def arrays(self, start: int, end: int) -> list[Array]:
        """These rows, one array for each leaf. They may alias the input."""
        rows: Any = slice(start, end) if self._kept is None else self._kept[start:end]

        def label(row: int) -> Any:
            own = self.index()[start + row]
            return own.item() if isinstance(own, np.generic) else own

        arrays: list[Array] = []
        found = []
        for part, columns in zip(self._parts, self._columns, strict=True):
            pieces = []
            for column in columns:
                try:
                    pieces.append(column.arrays(rows, label))
                except Misfit as misfit:
                    found.append(misfit.mismatch)
            if not found and isinstance(part, Leaf):
                joined = (
                    pieces[0][0] if len(pieces) == 1 else np.stack([p[0] for p in pieces], axis=1)
                )
                arrays.append(joined.reshape(len(joined), *part.shape))
            elif not found:
                arrays += pieces[0]
        if found:
            raise refused(found)
        return arrays


def _common_length(columns: list[Column]) -> int:
    lengths = [len(column.cells) for column in columns]
    fix = "give every column the same number of rows"
    if uneven := Diff(
        Mismatch(column.name, "ragged", f"{lengths[0]} rows", str(length), fix)
        for column, length in zip(columns, lengths, strict=True)
        if length != lengths[0]
    ):
        raise refused(uneven)
    return lengths[0] if lengths else 0
