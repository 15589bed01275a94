"""`predict`: one action for each saved observation."""

from collections.abc import Iterator, Sequence

import numpy as np
import tqdm

from specbridge._core.arguments import whole_number
from specbridge._core.leaf import Array
from specbridge._core.nests import Nest
from specbridge.batch.batching import Rows
from specbridge.encoding.encoding import Encoding
from specbridge.envs import sources
from specbridge.policies.loading import AnyPolicy, encoding_for, runner_for
from specbridge.policies.runners import Choice, Runner
from specbridge.policies.scores import NO_SCORES, with_illegal_marked

_MAX_CHUNK_ROWS = 16_384
_MAX_CHUNK_NUMBERS = 4_000_000


def predict(
    policy: AnyPolicy,
    observations: object,
    *,
    env: "sources.AnyEnv | Encoding | None" = None,
    episode: bool | None = None,
    batch_size: int | None = None,
    with_index: bool = False,
    with_scores: bool = False,
    encoded: bool = False,
) -> Nest:
    """Gives one action for each observation, as NumPy.

    Args:
        policy: a `TFPolicy`, a `PyPolicy`, an agent (for its evaluation policy), a loaded
            SavedModel, or the path of one.
        observations: in any form that `to_batch` takes.
        env: the adapter that the policy was trained with, or its `Encoding`. Observations and
            actions are then the environment's own. A Gymnasium environment, or an id, counts as
            its default adapter. A policy from `save_policy` needs none.
        episode: for a recurrent policy. True carries its state through the rows, and False
            treats each row as a first step.
        batch_size: rows in one call of the policy. By default it follows from their size.
        with_index: also return each action's row label in a DataFrame, or else its position.
            Wholly empty rows get no action.
        with_scores: also return each action's Q-value or probability, in the environment's
            order. An illegal action has the value -inf, or the probability 0.
        encoded: the rows and the actions are the agent's own, and not the environment's.

    Returns:
        The actions; or a tuple of the actions, then the index, then the scores, as asked for.

    Raises:
        SpecMismatchError: the observations, or `env`, do not fit the policy.
        ValueError: the policy needs `env` or `episode`, or has no scores.

    Example:
        >>> sb.predict(agent, [[0.0, 0.1, 0.0, 0.2], [0.1, 0.3, 0.0, 0.1]]).shape
        (2,)
    """
    runner, _alive = runner_for(policy)
    if runner.state_specs and episode is None:
        raise ValueError(
            "This policy is recurrent. Pass episode=True if the rows are one episode in order, "
            "or episode=False to treat each as a first step."
        )
    if with_scores and runner.scorer is None:
        raise ValueError(NO_SCORES)
    encoding = encoding_for(runner, env, encoded)
    rows = Rows(observations, runner.observations if encoding is None else encoding.source)
    row_size = max(sum(leaf.size for leaf in runner.observations.leaves), 1)
    usual = min(max(_MAX_CHUNK_NUMBERS // row_size, 1), _MAX_CHUNK_ROWS)
    chunk = usual if batch_size is None else whole_number("batch_size", batch_size)

    leaves = runner.actions.leaves
    actions = [np.empty((len(rows), *leaf.shape), leaf.dtype) for leaf in leaves]
    scores = [
        np.empty((len(rows), *leaf.shape, max(leaf.category_counts())), np.float32)
        for leaf in leaves
        if with_scores
    ]
    carries_state = bool(episode and runner.state_specs)
    for start, choice in _choices(runner, encoding, rows, chunk, carries_state, with_scores):
        if len(choice.scores) < len(scores):
            raise ValueError(NO_SCORES)
        for column, values in zip(actions + scores, [*choice.actions, *choice.scores], strict=True):
            column[start : start + len(values)] = values.reshape(len(values), *column.shape[1:])
    result = [runner.actions.pack(actions)]
    if encoding is not None:
        result = [encoding.decode_arrays(encoding.shown_actions.cast(result[0], (len(rows),)))]
    if with_index:
        result.append(rows.index())
    if with_scores and runner.scorer:
        result.append(
            runner.actions.pack([with_illegal_marked(s, runner.scorer.are_values) for s in scores])
        )
    return tuple(result) if len(result) > 1 else result[0]


def _choices(
    runner: Runner,
    encoding: Encoding | None,
    rows: Rows,
    chunk: int,
    carries_state: bool,
    with_scores: bool,
) -> Iterator[tuple[int, Choice]]:
    """What the policy chooses for each stretch of rows, and where that stretch starts."""
    starts, state, step = range(0, len(rows), chunk), None, 1 if carries_state else chunk
    # disable=None shows the bar on a terminal alone.
    for start in tqdm.tqdm(starts, unit="chunk", disable=None) if len(starts) > 1 else starts:
        arrays: Sequence[Array] = rows.arrays(start, start + chunk)
        if encoding is not None:
            arrays = encoding.encode_arrays(arrays, is_last=False)
        for offset in range(0, len(arrays[0]), step):
            choice = runner.act(
                [array[offset : offset + step] for array in arrays], state, None, with_scores
            )
            state = choice.state if carries_state else None
            yield start + offset, choice
