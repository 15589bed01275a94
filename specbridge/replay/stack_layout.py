"""Finds the stacks of frames in what an agent observes."""

import math
from typing import NamedTuple

from specbridge._core.errors import refusal
from specbridge._core.leaf import Kind
from specbridge._core.nests import describe
from specbridge._core.paths import OBSERVATION
from specbridge.encoding.images import is_image
from specbridge.encoding.observations import Form
from specbridge.replay.schema import Schema

STACK_FIX = (
    "make gymnasium.wrappers.FrameStackObservation(env, {depth}) the last wrapper "
    "that changes observations, or leave out frame_stack"
)
NO_STACKS = "The observations are not stacks of frames."


class Stack(NamedTuple):
    """From `start` on, the flattened leaf at `position` is an array of [before, depth, after]."""

    position: int
    start: int
    before: int
    depth: int
    after: int

    @property
    def stop(self) -> int:
        return self.start + self.before * self.depth * self.after


def find_stacks(schema: Schema, depth: int) -> list[Stack]:
    """Where there are images, only those are taken for stacks: a short vector may just look so."""
    stage = schema.encoding.stages[-1]
    images: list[Stack] = []
    others: list[Stack] = []
    for position, route in zip(schema.positions("observation"), stage.routes.leaves, strict=True):
        if route.form in (Form.MASK, Form.PART_MASKS):
            continue
        is_vector = route.form is Form.VECTOR
        pieces = (
            route.entries(stage.inputs)
            if is_vector
            else {route.sources[0]: slice(0, route.leaf.size)}
        )
        for source, entries in pieces.items():
            leaf, size = stage.inputs.leaves[source], entries.stop - entries.start
            if route.form is Form.STACK:
                before = math.prod(route.leaf.shape[:2]) if leaf.shape[0] == depth else 0
            elif leaf.shape[:1] == (depth,):
                before = 1
            else:  # On the last axis, each frame of an image may have several colours.
                is_stacked = len(leaf.shape) > 1 and (
                    leaf.shape[-1] == depth
                    or (is_image(leaf) and len(leaf.shape) > 2 and leaf.shape[-1] % depth == 0)
                )
                before = (
                    math.prod(leaf.shape[:-1])
                    if is_stacked and leaf.kind is not Kind.CATEGORY
                    else 0
                )
            if before and size and size % depth == 0:
                stack = Stack(position, entries.start, before, depth, size // before // depth)
                (images if is_image(leaf) else others).append(stack)
    if not images and not others:
        expected, found = f"a first axis of {depth} frames, or a last", describe(stage.inputs.nest)
        raise refusal(
            "frame stack", expected, found, STACK_FIX.format(depth=depth), OBSERVATION, NO_STACKS
        )
    return images or others
