"""Which leaves are images, and how they are turned channels-last."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from specbridge._core.leaf import Leaf, Shape, bounded
from specbridge.encoding.operations import ArrayOperations

# Without a wrapper that says so, a first axis is a stack only before sides this long: Go's board,
# at 19, is not.
_LEAST_SIDE = 24
_MOST_FRAMES = 16
_MOST_COLOURS = 4


def is_image(leaf: Leaf) -> bool:
    """A Box of three or more axes, or of two if it is uint8."""
    return not leaf.is_discrete and len(leaf.shape) >= (2 if leaf.dtype == np.uint8 else 3)


def frames_come_first(shape: Shape, stack_size: int | None = None) -> bool:
    """Whether an image's first axis counts frames, or colours, and so belongs at the end."""
    if len(shape) not in (3, 4):
        return False
    if shape[0] == stack_size:
        return True
    has_colours = len(shape) == 3 or shape[3] <= _MOST_COLOURS
    return bool(has_colours and shape[0] <= _MOST_FRAMES and min(shape[1:3]) >= _LEAST_SIDE)


def channels_last(image: Any, shape: Shape, dtype: DTypeLike, operations: ArrayOperations) -> Any:
    """A stack of shape (k, H, W) as (H, W, k), and one of (k, H, W, C) as (H, W, k * C)."""
    frames = operations.reshape(image, (*shape[:3], math.prod(shape[3:])))
    return operations.join([frames[..., i, :, :, :] for i in range(shape[0])], dtype)


def channels_last_leaf(leaf: Leaf) -> Leaf:
    depth, height, width, *colours = leaf.shape
    low, high = leaf.bounds()
    if low.ndim:
        low, high = (
            channels_last(b, leaf.shape, b.dtype, ArrayOperations(())) for b in leaf.full_bounds()
        )
    return bounded((height, width, depth * math.prod(colours)), leaf.dtype, low, high)
