"""Matches a checkpoint's leaves to a buffer's, and converts those that were stored otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from specbridge._core.codec import Codec
from specbridge._core.errors import Mismatch, refuse_any
from specbridge._core.leaf import Array, Leaf
from specbridge._core.paths import Field, Path
from specbridge._core.shapes import describe_shape
from specbridge.encoding.images import channels_last, channels_last_leaf, is_image
from specbridge.encoding.observations import Form
from specbridge.encoding.operations import ArrayOperations
from specbridge.replay.schema import Schema

REFUSED = "The checkpoint does not fit this buffer, which is unchanged."
_SPEC_FIX = "restore with the agent and the environment that the checkpoint was made with"


def saved_leaves(header: dict[str, Any]) -> dict[Path, Leaf]:
    leaves = header["leaves"]
    return {tuple(e["path"]): Leaf(tuple(e["shape"]), np.dtype(e["dtype"])) for e in leaves}


def conversions_for(
    schema: Schema, header: dict[str, Any]
) -> list[Callable[[Array], Array] | None]:
    """For each leaf, what makes saved values into the buffer's. Refuses leaves that differ more."""
    layout, saved = schema.codec.layout, saved_leaves(header)
    routes = dict(
        zip(schema.positions("observation"), schema.encoding.stages[-1].routes.leaves, strict=True)
    )
    conversions: list[Callable[[Array], Array] | None] = []
    found = []
    for position, (path, leaf) in enumerate(zip(layout.paths, layout.leaves, strict=True)):
        old = saved.pop(path, None)
        is_old_image = (
            header["version"] == 1 and old is not None and position in routes and is_image(old)
        )
        if old is None:
            found.append(Mismatch(path, "missing key", "a leaf", "nothing", _SPEC_FIX))
        elif (
            is_old_image
            and old.dtype == leaf.dtype
            and (turn := _turner(old, leaf, routes[position].form))
        ):
            conversions.append(turn)
        elif old.shape != leaf.shape:
            shapes = describe_shape(leaf.shape), describe_shape(old.shape)
            found.append(Mismatch(path, "shape", *shapes, _SPEC_FIX))
        elif old.dtype == leaf.dtype:
            conversions.append(None)
        elif not old.shape and {old.dtype.name, leaf.dtype.name} == {"uint8", "int32"}:
            # Adapters show such a scalar differently under NumPy 1 and 2.
            conversions.append(functools.partial(_recast, Codec(leaf, path, REFUSED)))
        else:
            found.append(Mismatch(path, "dtype", leaf.dtype.name, old.dtype.name, _SPEC_FIX))
    found += [
        Mismatch((Field(str(p[0])), *p[1:]), "extra key", "nothing", "a leaf", _SPEC_FIX)
        for p in saved
    ]
    refuse_any(found, REFUSED)
    return conversions


def _recast(codec: Codec, values: Array) -> Array:
    return codec.cast(values, values.shape[:1])[0]


def _turner(old: Leaf, leaf: Leaf, form: Form) -> Callable[[Array], Array] | None:
    """Version 1 kept images as the environment gave them, and not channels-last."""
    if (*old.shape, 1) == leaf.shape:
        return lambda images: images[..., None]
    is_turned = (form is Form.STACK or old.shape != leaf.shape) and len(old.shape) > 2
    if is_turned and channels_last_leaf(old).shape == leaf.shape:
        return lambda images: channels_last(
            images, old.shape, old.dtype, ArrayOperations((len(images),))
        )
    return None
