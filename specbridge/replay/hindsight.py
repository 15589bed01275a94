"""Relabels goals as windows are sampled, with those achieved later in the same episode."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from specbridge._core.arguments import FIRST, LAST
from specbridge._core.errors import refusal
from specbridge._core.leaf import Array, Kind
from specbridge._core.nests import describe
from specbridge._core.paths import OBSERVATION, REWARD, quote
from specbridge.convert.specs import array_specs, to_gym_space
from specbridge.encoding.observations import Form
from specbridge.replay.links import chain_roots
from specbridge.replay.samplers import Sampler
from specbridge.replay.schema import Schema
from specbridge.replay.store import Store

_GOALS = "achieved_goal", "desired_goal"
_NOT_FOR_GOALS = "Goals cannot be relabelled in this environment."
GoalFunction = Callable[[Any, Any, Any], Any]


class _Goal:
    """Where one of the two goals is in what the agent observes."""

    def __init__(self, schema: Schema, key: str) -> None:
        *inner, stage = schema.encoding.stages
        paths = [path for path in stage.inputs.paths if path[-1:] == (key,)]
        if len(paths) != 1 or any(r.form is not Form.COPY for s in inner for r in s.routes.leaves):
            fix = (
                "observe a Dict of 'observation', 'achieved_goal' and 'desired_goal', each goal "
                "one array"
            )
            raise refusal(
                "missing key", "an array", "none", fix, (*OBSERVATION, key), _NOT_FOR_GOALS
            )
        source = stage.inputs.paths.index(paths[0])
        routes = zip(schema.positions("observation"), stage.routes.leaves, strict=True)
        self.position, route = next(pair for pair in routes if source in pair[1].sources)
        self.leaf = stage.inputs.leaves[source]
        is_vector = route.form is Form.VECTOR
        if route.form is Form.STACK:
            fix = "leave out keep_images, or give the goals channels-last"
            raise refusal(
                "frame stack",
                "a goal as it is",
                "a stack",
                fix,
                (*OBSERVATION, key),
                _NOT_FOR_GOALS,
            )
        self.entries = (
            route.entries(stage.inputs)[source] if is_vector else slice(0, self.leaf.size)
        )
        self.is_one_hot = is_vector and self.leaf.kind is Kind.CATEGORY

    def view(self, array: Array, rank: int) -> Array:
        """The goal's entries in an array with `rank` leading axes."""
        return array.reshape(*array.shape[:rank], math.prod(array.shape[rank:]))[..., self.entries]

    def own_values(self, entries: Array) -> Array:
        """Rows of entries as the environment's own goals."""
        leaf = self.leaf
        if self.is_one_hot:
            counts = leaf.category_counts()
            places = np.nonzero(entries)[1].reshape(len(entries), len(counts))
            entries = places - (np.cumsum(counts) - counts) + leaf.full_bounds()[0].ravel()
        return entries.reshape(len(entries), *leaf.shape).astype(leaf.dtype)


class _NoInfo(dict[str, Any]):
    """Stands for `info`, which a buffer does not hold."""

    def _refuse(self, key: Any, *_: Any) -> NoReturn:
        fix = "pass compute_reward=, a function that needs only the two goals"
        raise refusal(
            "reward",
            "a function of the goals",
            f"one that reads info[{quote(key)}]",
            fix,
            REWARD,
            _NOT_FOR_GOALS,
        )

    __getitem__ = get = __contains__ = _refuse  # type: ignore[assignment]


def _for_batches(
    function: GoalFunction, examples: tuple[Array, Array]
) -> Callable[[Array, Array], Array]:
    """`function` for rows of goals. Not all take a batch, and some give one answer for it."""

    def by_row(achieved: Array, desired: Array) -> Array:
        return np.array(
            [function(*goals, _NoInfo()) for goals in zip(achieved, desired, strict=True)]
        )

    def at_once(achieved: Array, desired: Array) -> Array:
        return np.asarray(function(achieved, desired, _NoInfo()))

    expected = by_row(*examples)
    with contextlib.suppress(ValueError, TypeError, IndexError):
        found = at_once(*examples)
        if found.shape == expected.shape and np.allclose(found, expected):
            return at_once
    return by_row


class Relabeller:
    """What relabelling needs to know of an environment."""

    def __init__(
        self,
        schema: Schema,
        share: float,
        compute_reward: GoalFunction,
        compute_terminated: GoalFunction | None,
        is_own_reward: bool,
    ) -> None:
        self.share, self.checks_reward = share, is_own_reward
        self.achieved, self.desired = achieved, desired = [_Goal(schema, key) for key in _GOALS]
        if achieved.leaf.shape != desired.leaf.shape or (
            achieved.is_one_hot and achieved.leaf != desired.leaf
        ):
            fix = "declare one space for both goals"
            raise refusal(
                "space",
                describe(achieved.leaf),
                describe(desired.leaf),
                fix,
                (*OBSERVATION, _GOALS[1]),
                _NOT_FOR_GOALS,
            )
        space = to_gym_space(array_specs(achieved.leaf, None))
        space.seed(0)
        goals = np.stack([space.sample() for _ in range(7)])
        examples = goals, goals[[0, 1, 3, 2, 4, 6, 5]]
        self.reward = _for_batches(compute_reward, examples)
        wanted, found = schema.codec.parts.reward.size, self.reward(*examples)[0].size
        if found != wanted:
            fix = "pass compute_reward=, which gives one reward for goals of the shape observed"
            finding = f"{wanted} for a pair of goals", f"{found} from compute_reward", fix
            raise refusal("reward", *finding, REWARD, _NOT_FOR_GOALS)
        self.terminated = compute_terminated and _for_batches(compute_terminated, examples)


class HindsightSampler(Sampler):
    """Draws uniformly, and gives a share of the windows a goal from their episode's future."""

    def __init__(self, store: Store, seed: int | None, relabeller: Relabeller) -> None:
        super().__init__(store, seed)
        self._relabeller = relabeller
        # A run is a stretch of one episode whose steps are evenly spaced in the store. For each
        # step the id of its run's first, and by that id the run's last so far.
        self._firsts = np.zeros(store.capacity, np.int64)
        self._lasts = np.zeros(2 * store.capacity, np.int64)
        self._next = 0

    def over(self, store: Store) -> Sampler:
        return HindsightSampler(store, None, self._relabeller)

    def _catch_up(self) -> None:
        links = self.store.links
        if (first := max(self._next, links.oldest)) == links.written:
            return
        ids = np.arange(first, links.written)
        earlier, steps = links.predecessors(ids), links.facts(ids)
        before = links.facts(earlier)
        slots = ids % links.capacity
        earlier_slots = earlier % links.capacity
        is_even = (links.back[slots] == links.back[earlier_slots]) | (before.step_type == FIRST)
        goes_on = (earlier != ids) & before.leads_to(steps) & (steps.step_type != FIRST) & is_even
        firsts = np.where(goes_on & (earlier < first), self._firsts[earlier_slots], ids)
        firsts = firsts[chain_roots(np.where(goes_on & (earlier >= first), earlier, ids) - first)]
        self._firsts[slots] = firsts
        self._lasts[firsts % len(self._lasts)] = ids
        self._next = links.written

    def _future(self, windows: Array) -> Array:
        """For each window, a step after its first, drawn evenly from the rest of the episode."""
        links, second = self.store.links, windows[:, 1]
        firsts = self._firsts[second % links.capacity]
        lasts = self._lasts[firsts % len(self._lasts)]
        # An episode longer than the buffer may share its entry with a newer one.
        lasts = np.where(
            (lasts >= second) & (self._firsts[lasts % links.capacity] == firsts), lasts, second
        )
        spacing = np.maximum(links.back[lasts % links.capacity], 1)
        future: Array = second + spacing * self.random.integers((lasts - second) // spacing + 1)
        return future

    def read(self, ids: Array) -> list[Array]:
        store, relabeller = self.store, self._relabeller
        arrays, schema = store.read(ids), store.schema
        if ids.shape[1] < 2:
            return arrays
        self._catch_up()
        earlier, later = store.links.facts(ids[:, :-1]), store.links.facts(ids[:, 1:])
        # A window that runs past its episode's end is right only for the goal that ended it.
        is_one_episode = (earlier.leads_to(later) & schema.rule.is_live(earlier)).all(axis=1)
        achieved = relabeller.achieved.view(arrays[relabeller.achieved.position], 2)
        desired = relabeller.desired.view(arrays[relabeller.desired.position], 2)
        (reward,) = (arrays[i] for i in schema.positions("reward"))
        step_type, next_step_type, discount = schema.markers(arrays)
        if relabeller.checks_reward and is_one_episode.any():
            self._require_same_reward(
                achieved[is_one_episode], desired[is_one_episode], reward[is_one_episode]
            )
        chosen = np.flatnonzero(is_one_episode & (self.random.random(len(ids)) < relabeller.share))
        if not len(chosen):
            return arrays
        future = store.read_leaf(relabeller.achieved.position, self._future(ids[chosen]))
        desired[chosen] = relabeller.achieved.view(future, 1)[:, None]
        goals = self._goals(achieved[chosen], desired[chosen])
        reward[chosen, :-1] = relabeller.reward(*goals).reshape(reward[chosen, :-1].shape)
        if relabeller.terminated:
            ends = relabeller.terminated(*goals).reshape(len(chosen), -1).astype(bool)
            discount[chosen, :-1] = ~ends
            next_step_type[chosen, :-1] = step_type[chosen, 1:] = np.where(
                ends, LAST, step_type[chosen, 1:]
            )
        return arrays

    def _goals(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        """For each action of the windows, the goal that it achieved and the desired one."""
        relabeller, width = self._relabeller, achieved.shape[-1]
        own = relabeller.achieved.own_values(achieved[:, 1:].reshape(-1, width))
        return own, relabeller.desired.own_values(desired[:, :-1].reshape(-1, width))

    def _require_same_reward(self, achieved: Array, desired: Array, reward: Array) -> None:
        """Relabelled and stored rewards must agree, though rounding may tip a few."""
        stored = reward[:, :-1].ravel()
        computed = self._relabeller.reward(*self._goals(achieved, desired)).ravel()
        differs = ~np.isclose(computed, stored, rtol=1e-3, atol=1e-4)
        if differs.mean() > 0.1:
            found = (
                f"{computed[differs][0]:g} from compute_reward, where {stored[differs][0]:g} was "
                "stored"
            )
            fix = (
                "pass compute_reward=, with what a wrapper or the rest of the state adds to the "
                "reward"
            )
            raise refusal("reward", "the same reward", found, fix, REWARD, _NOT_FOR_GOALS)
        self._relabeller.checks_reward = False
