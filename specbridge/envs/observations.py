"""How an environment's observations are shown to an agent."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree

from specbridge.convert.casting import at_index, caster, first_index
from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array, Kind, Leaf, Shape, bounded
from specbridge.convert.misfit import Misfit
from specbridge.convert.nests import Layout, is_dict
from specbridge.convert.paths import OBSERVATION, Path
from specbridge.envs.families import MAX_CATEGORIES, Family

_WIDER = {
    "bool": np.int32,
    "int8": np.int32,
    "int16": np.int32,
    "uint16": np.int32,
    "uint32": np.int64,
}

Presenter = Callable[[Sequence[Array]], Any]


def widened(leaf: Leaf) -> Leaf:
    """The leaf in a dtype that TF-Agents can sample and compute with, over the same range."""
    if leaf.dtype == np.uint64 and leaf.bounds()[1].max() <= np.iinfo(np.int64).max:
        return leaf.with_dtype(np.int64)
    if leaf.dtype.name not in _WIDER:
        return leaf
    return bounded(leaf.shape, _WIDER[leaf.dtype.name], *leaf.bounds(), leaf.kind)


def split_mask(observation: Any) -> tuple[Any, Any]:
    """DQN's `observation_and_action_constraint_splitter` for a masked adapter."""
    return observation["observation"], observation["action_mask"]


class ObservationView:
    """Turns the encoded arrays of an observation into new arrays, as the agent is to see them.

    `source` is the coder of what goes in. Where the mask comes from `info`, that is a dict of
    the observation and the mask. `shown` is the nest of leaves that comes out.
    """

    def __init__(
        self,
        coder: Coder,
        family: Family | None,
        mask: tuple[str, int] | None,
        keeps_dtypes: bool,
    ) -> None:
        self.source, self.root = coder, OBSERVATION
        self.info_key: str | None = None
        self.is_masked = mask is not None
        inputs = coder.encoded if mask is None else self._set_mask_aside(*mask)
        self._inputs = Layout(inputs)
        self.network_input: Any
        self._is_flattened = family is not None and not _is_lone(self._inputs.leaves)
        if self._is_flattened:
            self.network_input = _vector_leaf(self._inputs)
        elif family is not None:
            (leaf,) = self._inputs.leaves
            stays = leaf.dtype == np.uint8 and len(leaf.shape) > 1
            stays &= family is not Family.POLICY_GRADIENT
            self.network_input = leaf if stays else leaf.with_dtype(np.float32)
        else:
            self.network_input = inputs if keeps_dtypes else tree.map_structure(widened, inputs)
        self.shown: Any = self.network_input
        if mask is not None:
            self.shown = {"action_mask": self._mask, "observation": self.network_input}

    def _set_mask_aside(self, key: str, action_count: int) -> Any:
        """Finds the mask, and returns the rest of the observation."""
        self._mask = bounded((action_count,), np.int32, 0, 1, Kind.FLAG)
        encoded = self.source.encoded
        if is_dict(self.source.parts) and key in encoded:
            self._mask_path = (*OBSERVATION, key)
            if not isinstance(encoded[key], Leaf) or encoded[key].size != action_count:
                found = (
                    f"shape {encoded[key].shape}" if isinstance(encoded[key], Leaf) else "a nest"
                )
                fix = "give the mask one entry for each action"
                raise Misfit("shape", f"shape {self._mask.shape}", found, fix, self._mask_path)
            encoded = {name: leaves for name, leaves in encoded.items() if name != key}
        else:
            self.info_key, self.root, self._mask_path = key, (), (key,)
            self.source = Coder({OBSERVATION[0]: self.source.parts, key: self._mask})
        self._mask_position = self.source.layout.paths.index((key,))
        return encoded

    def presenter(self, outer: Shape) -> Presenter:
        """The function from `source`'s arrays, with leading axes `outer`, to the shown nest."""
        present = self._flattener(outer) if self._is_flattened else self._copier(outer)
        if not self.is_masked:
            return present
        position, cast_mask = self._mask_position, caster(self._mask, outer, self._mask_path)

        def present_with_mask(arrays: Sequence[Array]) -> Any:
            mask = cast_mask(arrays[position].reshape(*outer, *self._mask.shape)).copy()
            rest = [*arrays[:position], *arrays[position + 1 :]]
            return {"action_mask": mask, "observation": present(rest)}

        return present_with_mask

    def require_legal_action(self, shown: Any, is_last: Any) -> None:
        """Refuses an all-zero mask before an episode's end: DQN would silently take action 0."""
        is_stuck = ~(shown["action_mask"].any(axis=-1) | is_last)
        if is_stuck.any():
            found = "an all-zero mask" + at_index(first_index(is_stuck))
            fix = "end the episode when no action is legal, or add an action that always is"
            raise Misfit("empty mask", "a legal action", found, fix, self._mask_path)

    def _copier(self, outer: Shape) -> Presenter:
        layout = Layout(self.network_input)
        copiers = [
            _copier(source, shown, outer, OBSERVATION + path)
            for path, source, shown in zip(
                self._inputs.paths, self._inputs.leaves, layout.leaves, strict=True
            )
        ]
        if isinstance(self.network_input, Leaf):
            copy = copiers[0]
            return lambda arrays: copy(arrays[0])
        return lambda arrays: layout.pack([copy(a) for copy, a in zip(copiers, arrays)])  # noqa: B905

    def _flattener(self, outer: Shape) -> Presenter:
        rows, width = outer[0] if outer else 1, self.network_input.size
        row_starts = np.arange(rows)[:, None] * width
        writers = []
        start = 0
        for path, leaf in zip(self._inputs.paths, self._inputs.leaves, strict=True):
            writers.append(_writer(leaf, start, row_starts, outer, OBSERVATION + path))
            start += _width(leaf)

        def flatten(arrays: Sequence[Array]) -> Array:
            vectors = np.zeros((rows, width), np.float32)
            for write, array in zip(writers, arrays, strict=True):
                write(vectors, array)
            return vectors.reshape(*outer, width)

        return flatten


def _is_lone(leaves: list[Leaf]) -> bool:
    """Whether the observation is one vector or one image, either of which keeps its shape."""
    if len(leaves) != 1 or leaves[0].kind is Kind.CATEGORY:
        return False
    (leaf,) = leaves
    is_image = not leaf.is_discrete and len(leaf.shape) >= (2 if leaf.dtype == np.uint8 else 3)
    return is_image or len(leaf.shape) == 1


def _copier(source: Leaf, shown: Leaf, outer: Shape, path: Path) -> Callable[[Array], Array]:
    if source.dtype == shown.dtype:
        return np.ndarray.copy
    if source.dtype.itemsize > 4 and (source.dtype.kind == "f" or shown.dtype.kind != "f"):
        return caster(shown, outer, path)  # It may overflow.
    return lambda array: array.astype(shown.dtype, order="C")


def category_counts(leaf: Leaf) -> list[int]:
    """How many values each element of an integer leaf can take, as Python integers."""
    low, high = (bound.ravel().tolist() for bound in leaf.full_bounds())
    return [last - first + 1 for first, last in zip(low, high, strict=True)]


def _width(leaf: Leaf) -> int:
    if leaf.kind is not Kind.CATEGORY:
        return leaf.size
    # From the bounds as they are stored, since the leaf may be too large to spell out.
    stored = dataclasses.replace(leaf, shape=leaf.low.shape)
    return sum(category_counts(stored)) * (leaf.size // max(stored.size, 1))


def _vector_leaf(inputs: Layout) -> Leaf:
    pairs = list(zip(inputs.paths, inputs.leaves, strict=True))
    one_hot = {path: _width(leaf) for path, leaf in pairs if leaf.kind is Kind.CATEGORY}
    if sum(one_hot.values()) > MAX_CATEGORIES:
        raise Misfit(
            "too large",
            f"at most {MAX_CATEGORIES:,} one-hot entries",
            f"{sum(one_hot.values()):,}",
            "declare it as a Box, or leave out for_agent and give the network an Embedding layer",
            OBSERVATION + max(one_hot, key=one_hot.__getitem__),
        )
    lows, highs = [np.zeros(0)], [np.zeros(0)]
    for path, leaf in pairs:
        if path in one_hot:
            leaf = bounded((one_hot[path],), np.float32, 0, 1)
        low, high = leaf.full_bounds()
        lows.append(low.ravel())
        highs.append(high.ravel())
    low, high = np.concatenate(lows), np.concatenate(highs)
    return bounded(low.shape, np.float32, low, high)


def _writer(
    leaf: Leaf, start: int, row_starts: Array, outer: Shape, path: Path
) -> Callable[[Array, Array], None]:
    """The function that writes one leaf's part of the flat vectors."""
    shape = (len(row_starts), leaf.size)
    if leaf.kind is Kind.CATEGORY:
        counts = np.array(category_counts(leaf), np.int64)
        first_values = leaf.full_bounds()[0].ravel().astype(np.int64)
        places = row_starts + start + counts.cumsum() - counts - first_values
        return lambda vectors, array: vectors.put(places + array.reshape(shape).astype(np.int64), 1)
    narrow = _copier(leaf, leaf.with_dtype(np.float32), outer, path)

    def write(vectors: Array, array: Array) -> None:
        vectors[:, start : start + shape[1]] = narrow(array).reshape(shape)

    return write
