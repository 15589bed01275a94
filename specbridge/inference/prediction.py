"""`predict`: one action for each saved observation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tqdm

from specbridge.convert.leaf import Array
from specbridge.convert.misfit import Misfit
from specbridge.convert.nests import describe
from specbridge.convert.paths import ACTION, OBSERVATION
from specbridge.envs.adapter import PyAdapter
from specbridge.inference.batching import Rows
from specbridge.inference.forms import refused
from specbridge.inference.policies import Runner, runner_for
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.mismatch.rules import ShapeAndDtypeRule
from specbridge.mismatch.walk import find_mismatches

_MAX_CHUNK_ROWS = 16_384
_MAX_CHUNK_NUMBERS = 4_000_000


def predict(
    policy: Any,
    observations: Any,
    *,
    env: Any = None,
    episode: bool | None = None,
    batch_size: int | None = None,
    with_index: bool = False,
) -> Any:
    """One action for each observation, as NumPy. It takes every form that `to_batch` takes.

    Args:
        policy: a `TFPolicy`, a `PyPolicy`, an agent (for its evaluation policy), a loaded
            SavedModel, or the path of one.
        env: the adapter that the policy was trained with. The observations are then the
            Gymnasium environment's own, and so are the actions.
        episode: for a recurrent policy. True carries its state through the rows, and False
            treats each row as a first step.
        batch_size: rows in one call of the policy. By default it follows from their size.
        with_index: return `(actions, index)`, where `index` has each action's row label in a
            DataFrame, or else its position. Wholly empty rows get no action.
    """
    runner, _alive = runner_for(policy)
    if runner.is_recurrent and episode is None:
        raise ValueError(
            "This policy is recurrent. Pass episode=True if the rows are one episode in order, "
            "or episode=False to treat each as a first step."
        )
    if batch_size is not None and (not isinstance(batch_size, int | np.integer) or batch_size < 1):
        raise ValueError(f"batch_size must be a whole number from 1 up, not {batch_size!r}.")
    adapter = None if env is None else _fitting_adapter(env, runner)
    rows = Rows(
        observations, runner.observations if adapter is None else adapter.observations.source
    )
    row_size = max(sum(leaf.size for leaf in runner.observations.leaves), 1)
    chunk = batch_size or min(max(_MAX_CHUNK_NUMBERS // row_size, 1), _MAX_CHUNK_ROWS)
    carries_state = bool(episode) and runner.is_recurrent

    actions = [np.empty((len(rows), *leaf.shape), leaf.dtype) for leaf in runner.actions.leaves]
    starts = range(0, len(rows), chunk)
    state = None
    # disable=None shows the bar on a terminal alone.
    for start in tqdm.tqdm(starts, unit="chunk", disable=None) if len(starts) > 1 else starts:
        arrays = rows.arrays(start, start + chunk)
        if adapter is not None:
            arrays = list(_as_shown(adapter, arrays, runner))
        step = 1 if carries_state else chunk
        for offset in range(0, len(arrays[0]), step):
            own, next_state = runner.act([array[offset : offset + step] for array in arrays], state)
            state = next_state if carries_state else None
            for column, values in zip(actions, own, strict=True):
                column[start + offset : start + offset + len(values)] = values
    result = runner.actions.pack(actions)
    if adapter is not None:
        result = adapter.actions.restorer((len(rows),))(result)
    return (result, rows.index()) if with_index else result


def _fitting_adapter(env: Any, runner: Runner) -> PyAdapter:
    adapter = getattr(env, "pyenv", env)
    if not isinstance(adapter, PyAdapter):
        raise TypeError(
            f"env must be what to_py_env or to_tf_env returned, with the options used in training; "
            f"found {describe(env)}."
        )
    rule = ShapeAndDtypeRule()
    action_leaves = runner.actions.pack(runner.actions.leaves)
    if found := Diff(
        find_mismatches(runner.observations.parts, adapter.observations.shown, rule, OBSERVATION)
        + find_mismatches(action_leaves, adapter.actions.shown, rule, ACTION)
    ):
        context = "env is not adapted as it was in training (expected is the policy's)."
        raise SpecMismatchError(found, context)
    return adapter


def _as_shown(adapter: PyAdapter, arrays: list[Array], runner: Runner) -> Sequence[Array]:
    view = adapter.observations
    try:
        shown = view.presenter((len(arrays[0]),))(arrays)
        if view.is_masked:
            view.require_legal_action(shown, False)
    except Misfit as misfit:
        raise refused([misfit.mismatch]) from None
    return runner.observations.layout.flatten(shown)
