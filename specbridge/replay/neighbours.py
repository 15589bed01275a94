"""Decides which stored step each new one follows, by looking it up in the adapters' journals."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from specbridge._core.leaf import Array
from specbridge._core.nests import Layout
from specbridge.envs.journal import Journal, Move, all_journals, digest
from specbridge.envs.wrappers import Found, find_adapters
from specbridge.replay.counting import MoveCounter
from specbridge.replay.links import BREAK, VOID, Links
from specbridge.replay.schema import Schema

_NOTHING = -1  # No digest is negative, so no step follows a tail that led to this.
# In fewer moves, observations may be distinct by chance.
_MOVES_TO_TRUST = 32


class Tail(NamedTuple):
    """The latest step that came from one environment."""

    row: int  # The id of the first step of its row.
    observation: int
    led_to: int | None  # The observation that belongs next, if that is known.
    journal: str | None = None
    number: int = 0


class _Step:
    """A step's digests. Only the observation's is needed for a step that simply comes next."""

    def __init__(self, schema: Schema, arrays: Sequence[Array], observation: int) -> None:
        step_type, next_step_type, discount = schema.markers(arrays)
        self.observation = observation
        self.is_first, self.is_idle = not step_type.any(), not next_step_type.any()
        self.action = digest([arrays[i] for i in schema.positions("action")])
        self.outcome = digest([*(arrays[i] for i in schema.positions("reward")), discount])

    def acted_as(self, move: Move | None, exactly: bool) -> bool:
        """Whether the action is the move's; and its outcome too, unless rewards may be shaped."""
        if move is None or move.action is None:
            return move is not None and self.is_idle
        return move.action == self.action and (move.outcome == self.outcome or not exactly)


class _Found(NamedTuple):
    journal: Journal
    number: int
    led_to: int | None
    is_sound: bool
    follows: int | None  # The number of the move before it, unless it follows none.


class Lane:
    """The steps of one adapter's rows of the batch, or of all rows if there is no adapter."""

    def __init__(self, schema: Schema, found: Found | None) -> None:
        self._schema, self._seen = schema, 0  # The journal's count at the step before.
        fields = map(schema.positions, ("observation", "action"))
        self._observation, self._action = (slice(own[0], own[-1] + 1) for own in fields)
        self._own = self.journal = found.adapter.journal if found else None
        self._counter = MoveCounter(found) if found and MoveCounter.is_needed(found) else None
        self.last: Tail | None = None
        self._unknown_at = 0.0  # When the latest step came that was in no journal.
        self._others: dict[str | None, Tail] = {}  # Of environments that take turns with the last.
        self._claimed: dict[str | None, int] = {}  # The highest move of each that has been stored.

    def judge(self, arrays: Sequence[Array], row: int) -> tuple[Tail | None, int, Tail]:
        """The step's predecessor, its flags, and the tail that it will be."""
        observation = digest(arrays[self._observation])
        journal, last = self.journal, self.last
        if journal and last and journal.name == last.journal:
            number, seen, self._seen = last.number + 1, self._seen, journal.count
            move = journal.moves.get(number)
            # It is the one move since; or the environment is at rest, and steps are added late.
            is_next = number == journal.count or (
                seen == journal.count and move and move.action == digest(arrays[self._action])
            )
            if is_next and move and move.before == observation == last.led_to and move.is_sound:
                if self._counter:
                    self._counter.count(move.action is None, False)
                return (
                    last,
                    0,
                    tuple.__new__(Tail, (row, observation, move.after, journal.name, number)),
                )
        if last is not None:
            self._claimed[last.journal] = max(last.number, self._claimed.get(last.journal, 0))
        holders = [journal for journal in all_journals() if observation in journal.latest_from]
        is_sought = holders or self._counter
        found = self._find(_Step(self._schema, arrays, observation), holders) if is_sought else None
        if found is None:
            self._unknown_at = time.monotonic()
            follows = last is not None and last.led_to in (None, observation)
            is_other = last is not None and last.journal is not None and not follows
            return None if is_other else last, BREAK * (not follows), Tail(row, observation, None)
        self.journal = found.journal
        before, follows = self._predecessor(found, observation)
        tail = Tail(row, observation, found.led_to, found.journal.name, found.number)
        return before, BREAK * (not follows) + VOID * (not found.is_sound), tail

    def commit(self, before: Tail | None, tail: Tail) -> None:
        """Makes `tail` the last. The one that it follows can have no second successor."""
        last = self.last
        if last is not before:
            if before is not None:
                self._others.pop(before.journal, None)
            if last is not None and last.journal is not None:
                self._others[last.journal] = last
        self.last = tail

    def expect(self, observation: int | None) -> None:
        """For steps of no journal: only one with this observation may follow. None is for none."""
        last = self.last
        if last is not None and last.journal is None:
            agrees = observation is not None and last.led_to in (None, observation)
            self.last = last._replace(led_to=observation if agrees else _NOTHING)

    def restart_from(self, last: Tail | None) -> None:
        self.last, self._others, self._claimed = last, {}, {}

    def _tail_of(self, journal: Journal) -> Tail | None:
        is_last = self.last is not None and self.last.journal == journal.name
        return self.last if is_last else self._others.get(journal.name)

    def _predecessor(self, found: _Found, observation: int) -> tuple[Tail | None, bool]:
        tail, last = self._tail_of(found.journal), self.last
        is_resumed = last is not None and last is not tail and last.led_to == observation
        if tail is not None and not (is_resumed and found.journal.has_distinct_observations):
            if not found.is_sound:  # Its observation may still be the one that the tail led to.
                return tail, tail.led_to == observation
            return tail, found.follows == tail.number and tail.led_to in (None, observation)
        if last is None:
            return None, False
        if last.led_to is not None:  # The environment may be a copy, or restored to where it was.
            follows = last.led_to == observation
            return last if follows or last.journal is None else None, follows
        earlier = found.journal.moves.get(found.number - 1)
        return last, earlier is None or earlier.before == last.observation

    def _find(self, step: _Step, holders: list[Journal]) -> _Found | None:
        own, verdict = self._own, None
        if own is not None and self._counter:
            verdict = self._counter.count(step.is_idle, step.is_first)
            if verdict is not None and verdict.is_usual:
                move = own.moves[own.count]
                led_to = move.after if move.before == step.observation else None
                return _Found(own, own.count, led_to, move.is_sound, verdict.follows)
        # Environments with one seed share steps, so the likeliest source goes first.
        holders.sort(
            key=lambda journal: (journal is self.journal or journal is own, journal.moved_at)
        )
        for journal in reversed(holders):
            # One that has been at rest while unknown steps came would match only by chance.
            is_bystander = journal is not own and journal.moved_at < self._unknown_at
            if is_bystander and not journal.has_distinct_observations:
                continue
            if found := self._search(journal, step):
                return found
        # The wrapped environment has moved further than one step takes it.
        return (
            None
            if own is None or verdict is None
            else _Found(own, own.count, None, step.is_idle, None)
        )

    def _search(self, journal: Journal, step: _Step) -> _Found | None:
        moves, newest = journal.moves, journal.count
        claimed, tail = self._claimed.get(journal.name, 0), self._tail_of(journal)
        following = (tail.number if tail else claimed) + 1
        while not step.is_idle and following in moves and moves[following].action is None:
            following += 1
        # Where observations repeat, only the next move and the newest say more than chance would.
        numbers = [following, newest] if newest > claimed else [following]
        looked_up = journal.latest_from.get(step.observation, 0)
        if journal.has_distinct_observations and (
            looked_up > claimed or len(moves) >= _MOVES_TO_TRUST
        ):
            numbers.append(looked_up)
        for exactly in (True, False):
            for number in numbers:
                move = moves.get(number)
                if move and move.before == step.observation and step.acted_as(move, exactly):
                    return _Found(journal, number, move.after, move.is_sound, number - 1)
            # The newest move was this action, but from elsewhere: the time step was stale.
            is_in_use = journal is self._own or journal is self.journal
            if is_in_use and newest > claimed and step.acted_as(moves[newest], exactly):
                return _Found(journal, newest, moves[newest].after, False, None)
        return None


class Neighbours:
    """Links each row of steps to those before. A batch of adapters has a lane for each."""

    def __init__(self, schema: Schema, env: Any) -> None:
        found = find_adapters(env)
        self._adding: tuple[int, list[tuple[Tail | None, int, Tail]]] | None = None
        self.lanes = [Lane(schema, row) for row in found] or [Lane(schema, None)]

    def _split(self, arrays: Sequence[Array]) -> Sequence[Sequence[Array]]:
        if len(self.lanes) == 1:
            return [arrays]
        return [[array[row : row + 1] for array in arrays] for row in range(len(self.lanes))]

    def add(self, arrays: Sequence[Array], links: Links, append: Callable[..., None]) -> None:
        """Calls `append(arrays, back, flags)`, which is to add this row of steps to `links`."""
        row, lanes = links.written, self.lanes
        if self._adding is not None:  # The last call did not finish.
            self.settle(links)
        if len(lanes) == 1:
            before, flags, tail = verdict = lanes[0].judge(arrays, row)
            self._adding = row, [verdict]
            append(arrays, 0 if before is None else row - before.row, flags)
            lanes[0].commit(before, tail)
            self._adding = None
            return
        verdicts = [
            lane.judge(own, row) for lane, own in zip(lanes, self._split(arrays), strict=True)
        ]
        self._adding = row, verdicts
        back = [0 if before is None else row - before.row for before, _, _ in verdicts]
        append(arrays, np.array(back), np.array([flags for _, flags, _ in verdicts]))
        self.settle(links)

    def settle(self, links: Links) -> None:
        """Moves the lanes on if the row that was being added did get into `links`."""
        if self._adding is not None and links.written > self._adding[0]:
            for lane, (before, _, tail) in zip(self.lanes, self._adding[1], strict=True):
                if lane.last is not tail:
                    lane.commit(before, tail)
        self._adding = None

    def expect(self, observation: Sequence[Array] | None) -> None:
        """Of steps that no journal has, only a row with this observation may follow the last."""
        for position, lane in enumerate(self.lanes):
            lane.expect(None if observation is None else digest(self._split(observation)[position]))

    def last_observation(self, env: int, row: int) -> Sequence[Array] | None:
        """What the step of `env` in `row` led to, if its environment is still there."""
        is_one_lane = len(self.lanes) == 1
        lane = self.lanes[0 if is_one_lane else env]
        journal, last = lane.journal, lane.last
        if not (journal and last and last.row == row and journal.time_step is not None):
            return None
        arrays = Layout(journal.time_step.observation).leaves
        if journal.count != last.number or digest(arrays) != last.led_to:
            return None
        is_batched = journal.time_step.step_type.ndim > 0
        return [array[env if is_one_lane else 0] if is_batched else array for array in arrays]

    def restart_from(self, tails: Sequence[Tail | None]) -> None:
        self._adding = None
        for lane, tail in itertools.zip_longest(
            self.lanes, tails if len(tails) == len(self.lanes) else ()
        ):
            lane.restart_from(tail)
