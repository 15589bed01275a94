"""The Keras layers through which a stock network reads any observation."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from specbridge._core.errors import refusal
from specbridge._core.leaf import Kind, Leaf
from specbridge._core.parts import paddings
from specbridge._core.paths import OBSERVATION
from specbridge._tf import tf
from specbridge._tf.graph import unconverted
from specbridge.encoding.actions import Grouping
from specbridge.encoding.encoding import Encoding
from specbridge.encoding.images import channels_last, frames_come_first, is_image
from specbridge.encoding.observations import Form
from specbridge.encoding.tensors import TensorOperations

MAX_EMBEDDED = 10_000_000
_MOST_ONE_HOT = 64
_EMBEDDING_SIZE = 16
_IMAGE_FEATURES = 256
_layers = tf.keras.layers


class ObservationReader(tf.keras.layers.Layer):
    """From a batch of observations, or of `(observation, action)`, to one vector for each.

    It is one layer over the whole nest, since a Sequence's items cannot be read without its length.
    """

    def __init__(self, encoding: Encoding, with_action: bool, **options: Any) -> None:
        super().__init__(**options)
        self._encoding, self._with_action = encoding, with_action
        stage = encoding.stages[-1]
        routes = [r for r in stage.routes.leaves if r.form not in (Form.MASK, Form.PART_MASKS)]
        # An image is read as it is shown. A flat vector is taken apart again.
        leaves = {r.sources[0]: r.leaf for r in routes if r.form is not Form.VECTOR}
        leaves |= {i: stage.inputs.leaves[i] for r in routes for i in r.sources if i not in leaves}
        is_fitted = stage.actions.grouping is not Grouping.LEAVES
        turned = {r.sources[0] for r in routes if is_fitted and r.form is not Form.VECTOR}
        self._readers = {str(i): _reader(leaf, i not in turned) for i, leaf in leaves.items()}
        self._action_readers = [
            _reader(x, False) for x in encoding.shown_actions.leaves if with_action
        ]

    def get_config(self) -> dict[str, Any]:
        return {"encoding": self._encoding, "with_action": self._with_action, "name": self.name}

    @unconverted
    def call(self, inputs: Any, training: bool = False) -> Any:
        observation, action = inputs if self._with_action else (inputs, ())
        leaves = _without_padding(self._encoding, _own_leaves(self._encoding, observation))
        features = [self._readers[str(source)](leaves[source]) for source in sorted(leaves)]
        features += [
            read(a) for read, a in zip(self._action_readers, tf.nest.flatten(action), strict=True)
        ]
        return tf.concat(features, -1) if len(features) > 1 else features[0]


class OnlyInput(tf.keras.layers.Layer):
    """The combiner that TF-Agents asks for, where one layer has already combined everything."""

    def call(self, inputs: Sequence[Any]) -> Any:
        return inputs[0]


def _own_leaves(encoding: Encoding, observation: Any) -> dict[int, Any]:
    """A tensor for each of the environment's leaves but the mask's, by position."""
    stage, tensors = encoding.stages[-1], tf.nest.flatten(observation)
    routes = stage.routes.leaves
    if len(tensors) < len(routes):  # The mask has been split off.
        routes = [route for i, route in enumerate(routes) if i != encoding.mask_position]
    leaves = {}
    for route, tensor in zip(routes, tensors, strict=True):
        if route.form is Form.VECTOR:
            for source, entries in route.entries(stage.inputs).items():
                leaves[source] = _unflattened(tensor[:, entries], stage.inputs.leaves[source])
        elif route.form not in (Form.MASK, Form.PART_MASKS):
            leaves[route.sources[0]] = tensor
    return leaves


def _unflattened(entries: Any, leaf: Leaf) -> Any:
    if leaf.kind is Kind.CATEGORY:
        # Each element's own entries in a row, filled up with its first.
        counts = np.array(leaf.category_counts())
        steps = np.arange(counts.max())
        places = (counts.cumsum() - counts)[:, None] + np.where(steps < counts[:, None], steps, 0)
        entries = tf.argmax(tf.gather(entries, places, axis=1), -1) + leaf.full_bounds()[
            0
        ].ravel().astype(np.int64)
    return tf.reshape(entries, (-1, *leaf.shape))


def _without_padding(encoding: Encoding, leaves: dict[int, Any]) -> dict[int, Any]:
    """The leaves with one fixed value wherever they hold padding."""
    inputs, leaves = encoding.stages[-1].inputs, dict(leaves)
    if inputs.paths != encoding.observations.layout.paths:
        return leaves  # An inner adapter has already flattened them.
    for padded, count_path in paddings(encoding.observations.parts):
        count = tf.cast(leaves[inputs.paths.index(count_path)], tf.int32)
        for source, path in enumerate(inputs.paths):
            if path[: len(padded)] == padded:
                tensor, rank = leaves[source], count.shape.rank
                is_real = tf.range(tensor.shape[rank]) < count[..., None]
                is_real = is_real[(..., *[None] * (tensor.shape.rank - rank - 1))]
                filler = tf.cast(inputs.leaves[source].filler().min(), tensor.dtype)
                leaves[source] = tf.where(is_real, tensor, filler)
    return leaves


def _reader(leaf: Leaf, may_turn: bool) -> Any:
    if leaf.kind is Kind.CATEGORY:
        return _Categories(leaf)
    return _Image(leaf, may_turn) if is_image(leaf) else _Numbers(leaf)


def _scaled(tensor: Any, leaf: Leaf) -> Any:
    """In 0..1, by the leaf's bounds where those are finite."""
    low, high = (bound.astype(np.float64) for bound in leaf.bounds())
    is_finite = np.isfinite(low) & np.isfinite(high) & (low < high)
    low, high = np.where(is_finite, low, 0), np.where(is_finite, high, 1)
    return (tf.cast(tensor, tf.float32) - np.float32(low)) * np.float32(1 / (high - low))


class _Numbers(tf.keras.layers.Layer):
    """As they are, except that bytes are scaled."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf

    def call(self, tensor: Any) -> Any:
        is_bytes = np.array_equal(self._leaf.bounds(), (0, 255))
        return tf.reshape(
            _scaled(tensor, self._leaf) if is_bytes else tf.cast(tensor, tf.float32),
            (-1, self._leaf.size),
        )


class _Categories(tf.keras.layers.Layer):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf
        self._count = int((leaf.high.astype(object) - leaf.low + np.ones(1, int)).max())
        if self._count > MAX_EMBEDDED:
            fix = "declare it as a Box, or hash it to fewer values"
            raise refusal(
                "too large",
                f"at most {MAX_EMBEDDED:,} values",
                f"{self._count:,}",
                fix,
                OBSERVATION,
            )
        is_large = self._count > _MOST_ONE_HOT
        self._embedding = (
            _layers.Embedding(self._count, _EMBEDDING_SIZE, "random_normal") if is_large else None
        )

    def call(self, tensor: Any) -> Any:
        leaf = self._leaf
        values = tf.cast(tf.cast(tensor, tf.int64) - leaf.low.astype(np.int64), tf.int32)
        if self._embedding is None:
            return tf.reshape(tf.one_hot(values, self._count), (-1, leaf.size * self._count))
        return tf.reshape(self._embedding(values), (-1, leaf.size * _EMBEDDING_SIZE))


class _Image(tf.keras.layers.Layer):
    def __init__(self, leaf: Leaf, may_turn: bool) -> None:
        super().__init__()
        self._leaf, self._turns = leaf, may_turn and frames_come_first(leaf.shape)
        height, width = leaf.shape[1:3] if self._turns else leaf.shape[:2]
        convolutions = [
            _layers.Conv2D(*sizes, activation="relu") for sizes in _convolutions(height, width)
        ]
        self._steps = [*convolutions, _layers.Flatten(), _layers.Dense(_IMAGE_FEATURES, "relu")]

    def call(self, tensor: Any) -> Any:
        shape, tensor = self._leaf.shape, _scaled(tensor, self._leaf)
        if self._turns:
            tensor = channels_last(tensor, shape, np.float32, TensorOperations())
        else:
            tensor = tf.reshape(tensor, (-1, *shape[:2], math.prod(shape[2:])))
        for step in self._steps:
            tensor = step(tensor)
        return tensor


def _convolutions(height: int, width: int) -> Iterator[tuple[int, int, int, str]]:
    """Filters, kernel size, stride and padding. From 36 pixels on, those of Atari's DQN."""
    if min(height, width) >= 36:
        yield from [(32, 8, 4, "valid"), (64, 4, 2, "valid"), (64, 3, 1, "valid")]
        cells, filters = ((height - 28) // 8) * ((width - 28) // 8), 64
    else:
        yield 16, 3, 1, "same"
        cells, filters = height * width, 32
    while cells > 100:  # Or the dense layer that follows would hold most of the weights.
        yield filters, 3, 2, "same"
        cells //= 4
