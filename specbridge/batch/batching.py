"""`to_batch`: saved observations, in whatever form, as one nest of arrays."""

from typing import Any

import numpy as np
from gymnasium import Space

from specbridge._core.codec import Codec
from specbridge._core.errors import Mismatch, SpecMismatchError, refuse_any
from specbridge._core.leaf import Array, Leaf
from specbridge._core.mistakes import whole_record, whole_result
from specbridge._core.nests import Nest, is_dict
from specbridge._core.parts import nested_shape
from specbridge.batch.cells import Column
from specbridge.batch.forms import Entry, is_pandas, with_common_labels
from specbridge.batch.matching import Matcher, width
from specbridge.batch.names import without_next
from specbridge.convert.spaces import MaxItems, is_space, space_parts, spec_leaves

_REFUSED = "The data was refused."


def to_batch(
    observations: object, space_or_spec: Space[Any] | Nest, *, max_items: MaxItems = None
) -> Nest:
    """Reads saved observations as one nest of new arrays with a leading batch axis.

    Args:
        observations: one observation, an array, a list of observations, a dict of columns, a list
            of dicts, a DataFrame or Series, a loaded .npz, tensors, or a one-key dict around any
            of these. Wholly empty rows are skipped.
        space_or_spec: a space, or a nest of specs.
        max_items: the limit of each Sequence and Graph of a space.

    Returns:
        Arrays that fit the spec, by the casting rule.

    Raises:
        SpecMismatchError: with the column and the row, where the data does not fit or is ambiguous.

    Example:
        >>> sb.to_batch([{"Gear": "2"}, {"Gear": 0}], spaces.Dict(gear=spaces.Discrete(3)))
        {'gear': array([2, 0])}
    """
    space = is_space(space_or_spec)
    codec = Codec(space_parts(space_or_spec, max_items) if space else spec_leaves(space_or_spec))
    arrays = Rows(observations, codec).arrays()
    return codec.layout.pack([np.array(array, order="C") for array in arrays])


def _is_one_row(data: Any, parts: Any) -> bool:
    """Whether `data` is a Series whose labels are names of columns, as `frame.iloc[0]` is."""
    if not is_pandas(data, "Series") or not len(data) or width(parts) < 2:
        return False
    is_named = all(isinstance(label, str) for label in data.index)
    return is_named and not nested_shape(data.iloc[0]) and not is_dict(data.iloc[0])


class Rows:
    """The rows that are not wholly empty, to be cast a stretch at a time."""

    def __init__(self, data: Any, codec: Codec, field: str = "observations") -> None:
        self._parts = codec.part_layout.leaves
        mistakes = (mistake((), codec.parts, data) for mistake in (whole_record, whole_result))
        refuse_any(filter(None, mistakes), _REFUSED)
        data, self._labels = with_common_labels(
            data.to_frame().T if _is_one_row(data, codec.parts) else data
        )
        matcher = Matcher(field)
        matcher.match(codec.parts, Entry(None, (), data))
        refuse_any(matcher.mismatches, _REFUSED)
        self._columns = matcher.columns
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

    def misalignment(self, other: "Rows") -> tuple[str, str, str, str] | None:
        """Why these rows cannot be paired by position with those of another field, if so."""
        own, others = (
            np.setdiff1d(np.arange(min(self._total, other._total)), r._kept)
            if r._kept is not None
            else np.zeros(0, int)
            for r in (self, other)
        )
        if len(differing := np.setxor1d(own, others)):
            found = f"row {differing[0]} empty here or in the actions, but not in both"
            return "empty cell", "a value", found, "fill it in, or drop the row from every field"
        if is_pandas(self._labels, "Index") and is_pandas(other._labels, "Index"):
            is_shuffled = len(self._labels) == len(other._labels) and not self._labels.equals(
                other._labels
            )
            if is_shuffled and self._labels.isin(other._labels).all():
                fix = "sort every field by its index, or pass .to_numpy() of each"
                return "ambiguous", "the actions' labels", "those in another order", fix
        return None

    def follow(self, orders: dict[tuple[int, frozenset[str]], list[str]]) -> None:
        """Puts each leaf's columns in the order that `orders` has for those names, or notes it.

        Names that are not numbered count by position, so all tables of one log must agree on it.
        """
        for part, columns in enumerate(self._columns):
            by_name = {without_next(column.name): column for column in columns}
            if len(by_name) == len(columns) > 1:
                order = orders.setdefault((part, frozenset(by_name)), list(by_name))
                columns[:] = map(by_name.__getitem__, order)

    def index(self) -> Any:
        """Each row's label in a DataFrame or Series, or else its position in the input."""
        labels: Any = np.arange(self._total) if self._labels is None else self._labels
        return labels if self._kept is None else labels[self._kept]

    def arrays(self, start: int = 0, end: int | None = None) -> list[Array]:
        """These rows, one array for each leaf. They may alias the input."""
        rows: Any = slice(start, end) if self._kept is None else self._kept[start:end]

        def label(row: int) -> Any:
            return self.index()[start + row]

        arrays: list[Array] = []
        found: list[Mismatch] = []
        for part, columns in zip(self._parts, self._columns, strict=True):
            pieces = []
            for column in columns:
                try:
                    pieces.append(column.arrays(rows, label))
                except SpecMismatchError as error:
                    found += error.diff
            if not found and isinstance(part, Leaf):
                joined = (
                    pieces[0][0] if len(pieces) == 1 else np.stack([p[0] for p in pieces], axis=1)
                )
                arrays.append(joined.reshape(len(joined), *part.shape))
            elif not found:
                arrays += pieces[0]
        refuse_any(found, _REFUSED)
        return arrays


def _common_length(columns: list[Column]) -> int:
    lengths = [len(column.cells) for column in columns]
    fix = "give every column the same number of rows"
    uneven = (
        Mismatch(column.name, "ragged", f"{lengths[0]} rows", str(length), fix)
        for column, length in zip(columns, lengths, strict=True)
        if length != lengths[0]
    )
    refuse_any(uneven, _REFUSED)
    return lengths[0] if lengths else 0
