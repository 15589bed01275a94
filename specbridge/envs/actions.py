"""How an environment's actions are shown to an agent, and turned back into its own."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specbridge.convert.coder import Coder
from specbridge.convert.leaf import Array, Kind, Leaf, Shape, bounded, category
from specbridge.convert.misfit import Misfit
from specbridge.convert.paths import ACTION
from specbridge.envs.families import MAX_CATEGORIES, Family
from specbridge.envs.observations import category_counts, widened
from specbridge.mismatch.checking import unbounded_actions
from specbridge.mismatch.refusals import Gate
from specbridge.mismatch.report import Diff, SpecMismatchError

ACTION_REFUSED = "The action was refused."


class ActionView:
    """`shown` is the nest of leaves that the agent acts in; `restorer` leads back from it.

    Between the two stand the plain leaves: one for each of the environment's, with discrete
    values counted from 0 and floats in float32. A family regroups their elements.
    """

    def __init__(self, coder: Coder, family: Family | None, keeps_spec: bool) -> None:
        self._coder = coder
        if not keeps_spec and (unbounded := Diff(unbounded_actions(coder.encoded))):
            raise SpecMismatchError(unbounded, "Agents give NaN for actions without bounds.")
        shifts = [
            leaf.dtype.kind != "f" and not keeps_spec and (leaf.is_discrete or family is not None)
            for leaf in coder.leaves
        ]
        pairs = list(zip(coder.leaves, shifts, strict=True))
        self._plain = [leaf if keeps_spec else _plain(leaf, shift) for leaf, shift in pairs]
        self._finishers = [_finisher(leaf, shift) for leaf, shift in pairs]
        self._regroup: Callable[[Sequence[Array], Shape], Sequence[Array]] | None = None
        self.shown: Any = coder.layout.pack(self._plain)
        if family is Family.Q_LEARNING:
            self._show_as_joint()
        elif family is Family.POLICY_GRADIENT:
            self._show_as_scalars()
        elif family is Family.ACTOR_CRITIC:
            self._show_as_vector()
        self.shown_coder = Coder(self.shown)

    def restorer(self, outer: Shape) -> Callable[[Any], Any]:
        """The function from a shown action, with leading axes `outer`, to the environment's."""
        admit = Gate(self.shown_coder, outer, ACTION, ACTION_REFUSED).admit
        regroup, finishers, decode = self._regroup, self._finishers, self._coder.decode
        batched = bool(outer)

        def restore(action: Any) -> Any:
            arrays = admit(action) if regroup is None else regroup(admit(action), outer)
            return decode([finish(a) for finish, a in zip(finishers, arrays)], batched)  # noqa: B905

        return restore

    def without_idle_rows(self, action: Any, is_idle: Array) -> Any:
        """The action, with a valid one in the rows that are only restarting."""
        try:
            given = self.shown_coder.layout.flatten(action)
            arrays = []
            for leaf, value in zip(self.shown_coder.leaves, given, strict=True):
                rows = np.array(value, object).reshape(*is_idle.shape, *leaf.shape)
                rows[is_idle] = leaf.filler()
                arrays.append(rows)
        except (Misfit, ValueError):
            return action  # It is wrong in form, which the restorer will put into words.
        return self.shown_coder.layout.pack(arrays)

    def count_for_mask(self) -> int:
        """How many entries an action mask has."""
        leaf = self.shown
        if isinstance(leaf, Leaf) and leaf.is_discrete and not leaf.shape:
            return category_counts(leaf)[0]
        fix = "pass for_agent=DqnAgent to join discrete parts; other actions cannot be masked"
        raise Misfit("action mask", "one discrete action", "another kind", fix, ACTION)

    def _require(self, family: Family, floats: bool) -> None:
        """Refuses a family that takes only float leaves, or only integer ones."""
        are_floats = [leaf.dtype.kind == "f" for leaf in self._plain]
        if (not floats) not in are_floats:
            return
        able = Family.POLICY_GRADIENT.value
        if floats not in are_floats:
            able += f", or {(Family.Q_LEARNING if floats else Family.ACTOR_CRITIC).value}"
        kinds = ("continuous", "discrete") if floats else ("discrete", "continuous")
        path = ACTION + self._coder.layout.paths[are_floats.index(not floats)]
        expected = f"a {kinds[0]} action, for {family.value}"
        raise Misfit("wrong agent", expected, f"a {kinds[1]} one", f"use {able}", path)

    def _split(self, elements: Array, outer: Shape) -> list[Array]:
        """The plain leaves, from all their elements along the last axis."""
        ends = itertools.accumulate(leaf.size for leaf in self._plain)
        return [
            elements[..., end - leaf.size : end].reshape(outer + leaf.shape)
            for leaf, end in zip(self._plain, ends, strict=True)
        ]

    def _show_as_joint(self) -> None:
        self._require(Family.Q_LEARNING, floats=False)
        counts = [count for leaf in self._plain for count in category_counts(leaf)]
        # In logarithms, since the product of a large space has too many digits to print.
        digits = sum(map(math.log10, counts))
        total = math.prod(counts) if digits < 18 else math.inf
        found = f"{total:,}" if digits < 18 else f"about 10^{digits:.0f}"
        _check_size(total, found, f"use {Family.POLICY_GRADIENT.value}, or fewer actions")
        self.shown = category(int(total))
        if len(self._plain) > 1 or self._plain[0].shape:
            sizes = np.array(counts)
            strides = total // sizes.cumprod()
            self._regroup = lambda arrays, outer: self._split(
                arrays[0][..., None] // strides % sizes, outer
            )

    def _show_as_scalars(self) -> None:
        counts = [[] if leaf.dtype.kind == "f" else category_counts(leaf) for leaf in self._plain]
        total = sum(map(sum, counts))
        _check_size(total, f"{total:,}", "declare a float Box and round it, or use fewer actions")
        groups = [
            _as_vector(leaf)
            if not own
            else tuple(map(category, own))
            if len(own) > 1
            else category(own[0])
            for leaf, own in zip(self._plain, counts, strict=True)
        ]
        self.shown = self._coder.layout.pack(groups)

        def regroup(arrays: Sequence[Array], outer: Shape) -> list[Array]:
            remaining = iter(arrays)
            return [
                np.array([next(remaining) for _ in own]).T.reshape(outer + leaf.shape)
                if own
                else next(remaining).reshape(outer + leaf.shape)
                for leaf, own in zip(self._plain, counts, strict=True)
            ]

        self._regroup = regroup

    def _show_as_vector(self) -> None:
        self._require(Family.ACTOR_CRITIC, floats=True)
        bounds = zip(*(leaf.full_bounds() for leaf in self._plain), strict=True)
        low, high = (np.concatenate(side, axis=None) for side in bounds)
        # SAC's entropy is infinite for an element that has one value, so the agent gets none.
        is_free = low < high
        self.shown = bounded(low[is_free].shape, np.float32, low[is_free], high[is_free])

        def regroup(arrays: Sequence[Array], outer: Shape) -> list[Array]:
            if arrays[0].shape[-1] == len(low):
                return self._split(arrays[0], outer)
            elements = np.tile(low, (*outer, 1))
            elements[..., is_free] = arrays[0]
            return self._split(elements, outer)

        self._regroup = regroup


def _as_vector(leaf: Leaf) -> Leaf:
    """PPO's stock actor cannot give a matrix."""
    if len(leaf.shape) < 2:
        return leaf
    low, high = leaf.full_bounds()
    return bounded((leaf.size,), leaf.dtype, low.ravel(), high.ravel())


def _check_size(total: float, found: str, fix: str) -> None:
    if total > MAX_CATEGORIES:
        raise Misfit("too large", f"at most {MAX_CATEGORIES:,} actions", found, fix, ACTION)


def _plain(leaf: Leaf, shift: bool) -> Leaf:
    if leaf.dtype.kind == "f":
        return leaf.with_dtype(np.float32)
    leaf = widened(leaf)
    low, high = leaf.bounds()
    # An integer cannot be clipped as a float is, so one out of range is refused, even in a Box.
    return bounded(
        leaf.shape, leaf.dtype, *((0, high - low) if shift else (low, high)), Kind.CATEGORY
    )


def _finisher(leaf: Leaf, shift: bool) -> Callable[[Array], Array]:
    """The function from a plain array to a new one that is a member of the leaf."""
    dtype = leaf.dtype
    if dtype.kind == "f":
        # Clip in the wider dtype: float32(0.1) lies outside a float64 bound of 0.1.
        wide = np.promote_types(dtype, np.float32)
        low, high = (bound.astype(wide) for bound in leaf.bounds())
        return lambda a: np.minimum(np.maximum(a.astype(wide), low), high).astype(dtype)
    if shift and leaf.bounds()[0].any():
        start = leaf.low.astype(np.int64)
        return lambda array: (array.astype(np.int64) + start).astype(dtype)
    return lambda array: array.astype(dtype)
