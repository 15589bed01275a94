"""Reads logged episodes and transitions as stretches of steps."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from specbridge._core.arguments import FIRST, LAST, MID
from specbridge._core.casting import extremes, first_index
from specbridge._core.codec import Codec, within
from specbridge._core.errors import refusal, refuse_any
from specbridge._core.leaf import Array, Leaf
from specbridge._core.nests import is_dict
from specbridge._core.paths import Field, Path
from specbridge._core.spelling import key_mismatches
from specbridge.batch.batching import Rows
from specbridge.encoding.agents import Idle
from specbridge.encoding.encoding import Encoding
from specbridge.envs.wrappers import require_encoding
from specbridge.replay.loading import Log
from specbridge.replay.schema import Schema

_REFUSED = "The log was refused, and nothing was added."
_FLAG = Leaf((), np.dtype(bool))
_STRETCH_BYTES = 1 << 21
_EPISODE_FIELDS = "observations", "actions", "rewards", "terminations", "truncations"
_ROW_FIELDS = (
    "observations",
    "actions",
    "rewards",
    "next_observations",
    "terminations",
    "truncations",
)


class _Fields:
    """The fields of one episode or of one table of transitions, to be read a stretch at a time."""

    def __init__(
        self, schema: Schema, values: Mapping[str, Any], root: Path, orders: dict[Any, Any]
    ) -> None:
        encoding, reward = schema.encoding, Codec(schema.codec.parts.reward)
        codecs = {
            "observations": encoding.source,
            "next_observations": encoding.source,
            "actions": encoding.actions,
            "rewards": reward,
        }
        self._encoding, self._root = encoding, root
        self.rows: dict[str, Rows] = {}
        for name, value in values.items():
            read = functools.partial(Rows, codec=codecs.get(name, _flag_codec()), field=name)
            self.rows[name] = self._within(name, read, value)
            self.rows[name].follow(orders.setdefault(name.removeprefix("next_"), {}))

    def _within(self, name: str, function: Callable[[Any], Any], argument: Any) -> Any:
        return within((*self._root, Field(name)), function, argument, _REFUSED)

    def refuse(self, name: str, *finding: str) -> NoReturn:
        kind, expected, actual, fix = finding
        raise refusal(kind, expected, actual, fix, (*self._root, Field(name)), _REFUSED)

    def require_aligned(self, more_observations: int) -> int:
        """The number of actions. Refuses fields whose rows do not belong together."""
        count, actions = len(self.rows["actions"]), self.rows["actions"]
        for name, rows in self.rows.items():
            wanted = count + more_observations * (name == "observations")
            if problem := rows.misalignment(actions):
                self.refuse(name, *problem)
            if len(rows) != wanted:
                fix = (
                    "give an episode one more observation than actions"
                    if more_observations
                    else "give every field an entry for each row"
                )
                self.refuse(
                    name, "length", f"{wanted} rows, for {count} actions", str(len(rows)), fix
                )
        return count

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Sequence[Array]:
        """The agent's arrays for these rows of a field."""
        arrays: Sequence[Array] = self._within(
            name, lambda rows: rows.arrays(start, stop), self.rows[name]
        )
        if name == "rewards":
            for array in arrays:
                if array.size and not all(map(math.isfinite, extremes(array))):
                    row = start + first_index(np.isinf(array))[0]
                    self.refuse(
                        name,
                        "reward",
                        "a finite number",
                        f"an infinite one in row {row}",
                        "correct it",
                    )
        encoders = {"actions": self._encoding.encode_action_arrays}
        encode = (
            self._encoding.encode_arrays if name.endswith("observations") else encoders.get(name)
        )
        return list(self._within(name, encode, arrays)) if encode else arrays


@functools.cache
def _flag_codec() -> Codec:
    return Codec(_FLAG)


def _require_learnable(schema: Schema) -> None:
    if schema.positions("policy_info"):
        raise ValueError(
            "This agent trains on policy_info, which its own collect policy records and a log "
            "does not hold. Use an off-policy agent, such as DQN, SAC, CQL or behavioural cloning."
        )
    require_encoding(schema.encoding)


def _steps(
    schema: Schema,
    observations: Sequence[Array],
    actions: Sequence[Array],
    rewards: Sequence[Array],
    ends: Array,
    terminated: Array,
) -> list[Array]:
    """The steps of episodes whose last actions are at `ends`, and which may have `terminated`.

    `observations` already has a row for each step, the idle ones included.
    """
    idle = ends + np.arange(1, len(ends) + 1)
    count = len(observations[0])
    step_type, discount = np.full(count + 1, MID, np.int32), np.ones(count, np.float32)
    step_type[0], step_type[idle], step_type[idle + 1] = FIRST, LAST, FIRST
    discount[idle[terminated] - 1] = 0
    rows = _repeating(ends, count)  # An idle step repeats the action before it, which is valid.
    actions, rewards = ([array.take(rows, 0) for array in arrays] for arrays in (actions, rewards))
    for array in rewards:
        array[idle] = 0
    fields = {"step_type": [step_type[:-1]], "observation": observations, "action": actions}
    fields |= {"next_step_type": [step_type[1:]], "reward": rewards, "discount": [discount]}
    return [array for name in schema.codec.parts._fields for array in fields.get(name, ())]


def _repeating(ends: Array, count: int) -> Array:
    """The numbers of the rows, with each of `ends` twice."""
    steps = np.ones(count, np.intp)
    steps[0] = steps[ends + np.arange(1, len(ends) + 1)] = 0
    return steps.cumsum()


def read_episodes(schema: Schema, episodes: Any) -> Log:
    _require_learnable(schema)
    if is_dict(episodes) or hasattr(episodes, "observations"):
        raise TypeError("add_episodes takes several episodes; pass one as [episode].")
    orders: dict[Any, Any] = {}

    def read() -> Iterator[tuple[list[Array], int]]:
        for number, episode in enumerate(episodes):
            root = (Field("episodes"), number)
            fields = _Fields(schema, _episode_values(schema.encoding, episode, root), root, orders)
            if not (count := fields.require_aligned(more_observations=1)):
                continue
            (terminated,), (truncated,) = fields.read("terminations"), fields.read("truncations")
            for name, flags in (("terminations", terminated), ("truncations", truncated)):
                if flags[:-1].any():
                    found = f"one in row {flags.argmax()} of {count}"
                    fix = "split the episode there, or use add_transitions"
                    fields.refuse(name, "value", "an end in the last row alone", found, fix)
            observations, actions, rewards = map(fields.read, _EPISODE_FIELDS[:3])
            yield (
                _steps(
                    schema, observations, actions, rewards, np.array([count - 1]), terminated[-1:]
                ),
                1,
            )

    is_collection = not isinstance(episodes, Iterator)
    return Log(
        read, len(episodes) if hasattr(episodes, "__len__") else None, "episode", is_collection
    )


def _episode_values(encoding: Encoding, episode: Any, root: Path) -> dict[str, Any]:
    get = episode.get if is_dict(episode) else lambda name: getattr(episode, name, None)
    values = {name: get(name) for name in _EPISODE_FIELDS}
    if missing := {name: "its rows" for name, value in values.items() if value is None}:
        others = (
            {key: "another field" for key in episode if key not in values}
            if is_dict(episode)
            else {}
        )
        found = key_mismatches(root, dict(missing.items()), others)[1]
        refuse_any((mismatch for mismatch in found if mismatch.kind != "extra key"), _REFUSED)
    infos, key = get("infos"), encoding.mask_key
    if encoding.separate_mask and is_dict(infos) and key in infos:
        values["observations"] = {"observation": values["observations"], key: infos[key]}
    return values


def read_transitions(schema: Schema, values: Sequence[Any], length: int | None) -> Log:
    _require_learnable(schema)
    given = {
        name: value
        for name, value in zip(_ROW_FIELDS, values, strict=True)
        if value is not None or name != "truncations"
    }
    fields = _Fields(schema, given, (), {})
    count = fields.require_aligned(more_observations=0)
    stretch = max(_STRETCH_BYTES // schema.step_bytes, 16)

    def read() -> Iterator[tuple[list[Array], int]]:
        joined = could_join = 0
        went_on = False
        for start in range(0, count, stretch):
            stop = min(start + stretch, count)
            # One row more, to see whether the next stretch goes on from this one.
            observations = fields.read("observations", start, stop + 1)
            following = fields.read("next_observations", start, stop)
            (terminated,) = fields.read("terminations", start, stop)
            is_done = (
                terminated | fields.read("truncations", start, stop)[0]
                if "truncations" in given
                else terminated
            )
            pairs = len(observations[0]) - 1
            goes_on = np.zeros(stop - start, bool)
            goes_on[:pairs] = ~is_done[:pairs] & _equal_rows(
                [a[1:] for a in observations], [a[:pairs] for a in following]
            )
            joined = joined + np.count_nonzero(goes_on)
            could_join = could_join + pairs - np.count_nonzero(is_done[:pairs])
            ends = np.flatnonzero(~goes_on)
            rows = _repeating(ends, stop - start + len(ends))
            observations = [array.take(rows, 0) for array in observations]
            for array, last in zip(observations, following, strict=True):
                array[ends + np.arange(1, len(ends) + 1)] = last[ends]
            values = fields.read("actions", start, stop), fields.read("rewards", start, stop)
            arrays = _steps(schema, observations, *values, ends, terminated[ends])
            if went_on:
                arrays[0][0] = MID
            went_on = goes_on[-1]
            yield arrays, stop - start
        needs_sequences = schema.rule.idle is not Idle.NOWHERE and (length is None or length > 2)
        if needs_sequences and 2 * joined < could_join:
            raise ValueError(
                f"This agent trains on {length or 'several'} steps in a row, but only {joined:,} "
                f"of {could_join:,} rows go on from the row before. Nothing was added. Sort the "
                "rows by episode and time, or use a feed-forward agent with n_step_update=1."
            )

    return Log(read, count, "row", True)


def _equal_rows(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """Whether each row has the same numbers in every leaf."""
    is_equal = np.ones(len(left[0]), bool)
    for ours, theirs in zip(left, right, strict=True):
        width = math.prod(ours.shape[1:])
        is_equal[np.flatnonzero(ours != theirs) // max(width, 1)] = False
    return is_equal
