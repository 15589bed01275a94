"""`save_policy`: a SavedModel from an environment's own observations to its own actions."""

import collections
import functools
import os
import pathlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from specbridge._core.leaf import Leaf, dtype_range
from specbridge._core.paths import ACTION, Path, quote
from specbridge._tf import tf, tf_agents
from specbridge.encoding import as_json
from specbridge.encoding.encoding import Encoding
from specbridge.encoding.tensors import TensorOperations
from specbridge.envs import sources
from specbridge.envs.wrappers import require_encoding
from specbridge.policies.folders import replacing
from specbridge.policies.loading import ENCODING_FILE, AnyPolicy, encoding_for, runner_for
from specbridge.policies.runners import GraphRunner


def save_policy(
    policy: AnyPolicy, path: str | os.PathLike[str], *, env: "sources.AnyEnv | Encoding"
) -> None:
    """Writes a SavedModel with the encoding built in, which needs only TensorFlow to run.

    `serving_default` has an input for each leaf of the observation, named by its path, and gives
    `action`. docs/export.md has the whole format.

    Args:
        policy: a `TFPolicy`, an agent (for its evaluation policy), or a saved policy.
        path: a folder that is new, empty, or holds an earlier SavedModel. A save that fails or
            is killed leaves it as it was.
        env: the adapter that the policy was trained with, or its `Encoding`.

    Raises:
        SpecMismatchError: `env` does not fit the policy.
        TypeError: the policy runs in Python, or was saved for one batch size.
        FileExistsError: `path` holds something else.

    Example:
        >>> sb.save_policy(agent, "cart", env=env)
        >>> serve = tf.saved_model.load("cart").signatures["serving_default"]
        >>> serve(observation=tf.zeros([3, 4]))["action"].shape
        TensorShape([3])
    """
    runner, _alive = runner_for(policy)
    encoding = encoding_for(runner, require_encoding(env))
    if not isinstance(runner, GraphRunner) or runner.fixed_rows or encoding is None:
        raise TypeError(
            "save_policy needs a TFPolicy, an agent, or a policy that was saved for any batch size."
        )
    folder = pathlib.Path(path).resolve()
    if (
        folder.exists()
        and (folder.is_file() or any(folder.iterdir()))
        and not (folder / "saved_model.pb").exists()
    ):
        raise FileExistsError(f"{folder} holds something that is no SavedModel. Pass a new folder.")
    text = as_json.to_json(encoding)
    model, signatures = _build(runner, encoding, text)
    # What describes an earlier model must not be kept beside this one.
    with replacing(folder, dropped=[tf_agents.policies.policy_saver.POLICY_SPECS_PBTXT]) as new:
        tf.saved_model.save(model, str(new), signatures)
        (new / ENCODING_FILE).write_text(text, "utf-8")


def _function(function: Callable[..., Any], specs: Sequence[Any]) -> Any:
    return tf.function(lambda *arguments: function(*arguments), list(specs), autograph=False)


def _build(runner: GraphRunner, encoding: Encoding, text: str) -> tuple[Any, dict[str, Any]]:
    """Besides the signatures, the model has functions of the agent's own values, for `predict`."""
    model, rows = tf.Module(), [tf.TensorSpec((), tf.int32, "batch_size")]
    model.encoding = _function(lambda: tf.constant(text), [])
    model.initial_state = _function(
        lambda count: tf.nest.flatten(runner.initial_state(count)), rows
    )
    model.action = _function(runner.flat_graph(True, False), runner.input_specs(True))
    if runner.scorer:
        graph = runner.flat_graph(True, True)
        skipped = len(runner.actions.leaves) + len(runner.state_specs)
        scores = _function(lambda *flat: graph(*flat)[skipped:], runner.input_specs(True))
        setattr(model, "q_values" if runner.scorer.are_values else "probabilities", scores)

    state_names = [f"state.{i}" for i in range(len(runner.state_specs))]
    leaves = [*encoding.source.leaves, *runner.state_specs]
    names = _distinct([*_input_names(encoding), *state_names])
    specs = [
        tf.TensorSpec((None, *leaf.shape), leaf.dtype, name)
        for leaf, name in zip(leaves, names, strict=True)
    ]
    serve = _function(
        functools.partial(_serve, runner, encoding, state_names), specs
    ).get_concrete_function()
    model.weights = list(serve.variables)
    signatures = {"serving_default": serve}
    if state_names:
        named = _function(
            lambda count: dict(zip(state_names, model.initial_state(count), strict=True)), rows
        )
        signatures["initial_state"] = named.get_concrete_function()
    return model, signatures


def _name(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.]", "_", ".".join(map(str, path)))


def _input_names(encoding: Encoding) -> Iterator[str]:
    for path in encoding.source.layout.paths:
        is_beside_mask = encoding.separate_mask is not None and path[0] == "observation"
        yield _name(path[is_beside_mask:]) or "observation"


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(
            f"Two inputs or outputs would both be named {quote(repeated[0])}; rename a key."
        )
    return names


def _serve(
    runner: GraphRunner, encoding: Encoding, state_names: list[str], *inputs: Any
) -> dict[str, Any]:
    operations, count = TensorOperations(), len(encoding.source.leaves)
    shown = encoding.encoder(operations)(inputs[:count])
    outputs = runner.graph(shown, inputs[count:] or None)
    checks = list(map(_is_member, encoding.source.leaves, inputs))
    if encoding.mask_position is not None:
        checks.append(tf.reduce_max(shown[encoding.mask_position], axis=1) > 0)
    is_valid = functools.reduce(tf.logical_and, checks)
    count, layout = len(runner.actions.leaves), encoding.actions.layout
    actions = encoding.decoder(operations)(outputs[:count])
    marked = [
        _marked(leaf, action, is_valid) for leaf, action in zip(layout.leaves, actions, strict=True)
    ]
    names = _distinct([_name(ACTION + path) for path in layout.paths])
    return dict(zip(names + state_names, marked + outputs[count:], strict=True))


def _is_member(leaf: Leaf, tensor: Any) -> Any:
    """For each row, whether the casting rule would take it: in range if discrete, and no NaN."""
    if leaf.is_discrete:
        values = tf.cast(tensor, tf.int64)
        (low, high) = (bound.astype(np.int64) for bound in leaf.bounds())
        is_sound = (values >= low) & (values <= high)
    else:
        is_sound = tf.cast(tensor, tf.float32) >= -np.inf
    return tf.reduce_all(tf.reshape(is_sound, (-1, leaf.size)), axis=1)


def _marked(leaf: Leaf, action: Any, is_valid: Any) -> Any:
    """The action, with a value that is no member of its space in the rows that are not valid."""
    mark: Any
    least, greatest = dtype_range(leaf.dtype)
    low, high = leaf.bounds()
    if leaf.dtype.kind == "f":
        wide, mark = tf.float32, np.float32(np.nan)
    elif low.min() > least or high.max() < greatest:
        wide, mark = tf.int64, np.array(least if low.min() > least else greatest).astype(np.int64)
    else:  # Every value of the dtype is an action, so the whole call must fail.
        with tf.control_dependencies(
            [tf.Assert(tf.reduce_all(is_valid), ["An observation is not of its space."])]
        ):
            return tf.identity(action)
    is_valid = tf.reshape(is_valid, (-1, *[1] * len(leaf.shape)))
    return tf.cast(tf.where(is_valid, tf.cast(action, wide), mark), leaf.dtype)
