"""Finds the runner and the encoding for whatever users pass as a policy."""

import functools
import os
import pathlib
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

from specbridge._core.arguments import derives_from
from specbridge._core.errors import Mismatch, refuse_any
from specbridge._core.nests import describe, map_leaves
from specbridge._core.paths import ACTION, OBSERVATION
from specbridge._core.walk import find_mismatches
from specbridge._tf import tf, tf_agents
from specbridge.encoding import as_json
from specbridge.encoding.encoding import Encoding
from specbridge.envs.wrappers import require_encoding
from specbridge.mismatch.rules import ShapeAndDtypeRule
from specbridge.policies.runners import GraphRunner, PythonRunner, Runner, live_runner, policy_step
from specbridge.policies.scores import Scorer

ENCODING_FILE = "encoding.json"
# A TFPolicy, a PyPolicy, an agent, a loaded SavedModel, or the path of one.
AnyPolicy: TypeAlias = (
    tf_agents.policies.TFPolicy
    | tf_agents.policies.py_policy.PyPolicy
    | tf_agents.agents.TFAgent
    | tf.Module
    | str
    | os.PathLike[str]
)

_policies = tf_agents.policies
_EAGER_WRAPPERS = (
    _policies.py_tf_eager_policy.PyTFEagerPolicy,
    _policies.py_tf_eager_policy.SavedModelPyTFEagerPolicy,
)
# What PolicySavedModelTrigger writes beside `checkpoints`, from the best to act with.
_TRIGGER_FOLDERS = "greedy_policy", "policy", "collect_policy"
_runners: weakref.WeakKeyDictionary[Any, Runner] = weakref.WeakKeyDictionary()


def runner_for(policy: Any) -> tuple[Runner, Any]:
    """The runner, traced once for each policy, and the object that must outlive its use."""
    if isinstance(policy, str | os.PathLike):
        return _runner_for_path(pathlib.Path(policy).resolve())
    if derives_from(policy, "tf_agents", "TFAgent"):
        policy = policy.policy
    inner = policy._policy if type(policy) in _EAGER_WRAPPERS else policy
    if isinstance(inner, _policies.py_policy.PyPolicy):
        return PythonRunner(inner), inner
    is_live = isinstance(inner, _policies.tf_policy.TFPolicy)
    if not is_live and not hasattr(getattr(inner, "action", None), "concrete_functions"):
        raise TypeError(
            "Expected a TFPolicy, a PyPolicy, an agent, or a policy that save_policy or "
            f"PolicySaver saved (loaded, or its path); found {describe(policy)}."
        )
    key = inner if is_live else policy
    if key not in _runners:
        # A wrapper of a SavedModel knows the bounds, which the model itself does not.
        specs = None if policy is inner else (policy.time_step_spec.observation, policy.action_spec)
        _runners[key] = live_runner(inner) if is_live else _saved_runner(inner, specs)
    return _runners[key], policy


def encoding_for(runner: Runner, env: Any, encoded: bool = False) -> Encoding | None:
    """The encoding to use the policy through; None where the values are the agent's own."""
    if encoded and env is not None:
        raise ValueError("encoded=True says that the values are the agent's own; leave out env.")
    if env is None:
        if runner.is_marked and runner.encoding is None and not encoded:
            raise ValueError(
                "This policy was built for an adapter that reorders, one-hots, shifts or joins "
                "values, so it does not take the environment's own. Pass that adapter, or its "
                ".encoding, as env=; or export it with save_policy. For values that are already "
                "the agent's, use predict(..., encoded=True)."
            )
        return None if encoded else runner.encoding
    encoding, rule = require_encoding(env), ShapeAndDtypeRule()
    found = find_mismatches(runner.observations.parts, encoding.shown.nest, rule, OBSERVATION)
    found += find_mismatches(runner.actions.nest, encoding.shown_actions.parts, rule, ACTION)
    changes = encoding.changes_observations or encoding.changes_actions
    is_other = (
        runner.encoding.stages != encoding.stages
        if runner.encoding
        else runner.is_marked and not changes
    )
    if is_other and not found:
        fix = "pass the adapter of training, with the same for_agent; an exported policy needs none"
        found.append(Mismatch((), "space", "the encoding of training", "another", fix))
    refuse_any(found, "env is not adapted as it was in training (expected is the policy's).")
    return encoding


def _unbatched(nest: Any) -> Any:
    return map_leaves(lambda spec: tf.TensorSpec(spec.shape[1:], spec.dtype, spec.name), nest)


def _saved_runner(model: Any, specs: tuple[Any, Any] | None = None) -> Runner:
    """A SavedModel's specs are those of its traced `action`, less the batch axis."""
    if hasattr(model, "encoding"):
        return _exported_runner(model, as_json.from_json(model.encoding().numpy()))
    traced, own = model.action.concrete_functions[0], weakref.proxy(model)
    arguments = traced.structured_input_signature[0]
    fixed_rows = tf.nest.flatten(arguments)[0].shape[0]
    action_spec = _unbatched(traced.structured_outputs.action)
    if not hasattr(arguments[0], "step_type"):  # It was exported with an input function.
        inputs = _unbatched(arguments[0]), action_spec, ()
        return GraphRunner(
            inputs, lambda example, *_: own.action(example), lambda _: (), fixed_rows
        )
    time_step_spec, state_spec = _unbatched(arguments[0]), _unbatched(arguments[1])

    def initial_state(rows: Any) -> Any:
        return own.get_initial_state() if fixed_rows else own.get_initial_state(rows)

    step = policy_step(lambda *both: own.action(*both), time_step_spec, state_spec)
    return GraphRunner(
        (*(specs or (time_step_spec.observation, action_spec)), state_spec),
        step,
        initial_state,
        fixed_rows,
    )


def _exported_runner(model: Any, encoding: Encoding) -> Runner:
    """Its `action` and `scores` take the agent's own values, as flat lists."""
    own, count = weakref.proxy(model), len(encoding.shown_actions.leaves)
    inputs = model.action.concrete_functions[0].structured_input_signature[0]
    state_spec = _unbatched(list(inputs[len(encoding.shown.leaves) + 1 :]))

    def call(name: str, observation: Any, is_first: Any, state: Sequence[Any]) -> Any:
        return getattr(own, name)(*tf.nest.flatten(observation), is_first, *state)

    def step(*arguments: Any) -> Any:
        outputs = call("action", *arguments)
        return tf_agents.trajectories.PolicyStep(outputs[:count], outputs[count:])

    specs = encoding.observation_spec(), encoding.action_spec(), state_spec
    runner = GraphRunner(specs, step, lambda rows: own.initial_state(rows))
    runner.encoding = encoding
    for name in ("q_values", "probabilities"):
        if hasattr(model, name):
            runner.scorer = Scorer(functools.partial(call, name), name == "q_values")
    return runner


def _runner_for_path(folder: pathlib.Path) -> tuple[Runner, Any]:
    """For the folders of a `PolicySavedModelTrigger`, the trained weights are beside the model."""
    weights = None
    is_chosen = folder.parent.name == "checkpoints" and (folder / "variables").is_dir()
    if not (folder / "saved_model.pb").is_file():
        root, weights = (folder.parent.parent, folder) if is_chosen else (folder, None)
        models = [
            root / name for name in _TRIGGER_FOLDERS if (root / name / "saved_model.pb").is_file()
        ]
        if not models:
            raise FileNotFoundError(
                f"{folder} holds no saved_model.pb. Pass the folder that save_policy or "
                "PolicySaver.save wrote."
            )
        folder = models[0]
    if (
        weights is None
        and folder.name in _TRIGGER_FOLDERS
        and not (folder / ENCODING_FILE).exists()
    ):
        indexes = folder.parent.glob("checkpoints/policy_checkpoint_*/variables/variables.index")
        weights = max((index.parent.parent for index in indexes), default=None)
    files = [
        folder / "saved_model.pb",
        *folder.glob("variables/*"),
        *(weights or folder).glob("variables/*"),
    ]
    version = frozenset(
        (file.stat().st_mtime_ns, file.stat().st_size, file.stat().st_ino) for file in files
    )
    return _load(folder, weights, is_chosen, version)


@functools.lru_cache(maxsize=4)
def _load(
    folder: pathlib.Path, weights: pathlib.Path | None, is_chosen: bool, _version: Any
) -> tuple[Runner, Any]:
    encoding = (
        as_json.from_json((folder / ENCODING_FILE).read_bytes())
        if (folder / ENCODING_FILE).is_file()
        else None
    )
    model = tf.saved_model.load(str(folder))
    if not hasattr(model, "action"):
        raise TypeError(f"The SavedModel in {folder} is no policy. Save one with save_policy.")
    if encoding is not None and hasattr(model, "encoding"):
        return _exported_runner(model, encoding), model
    # A model that was saved over the trigger's, later or with no step at all, keeps its own
    # weights.
    if weights and (
        is_chosen or 0 <= model.get_train_step() <= int(weights.name.rpartition("_")[2])
    ):
        status = tf.train.Checkpoint(policy=model).read(str(weights / "variables" / "variables"))
        status.assert_existing_objects_matched().expect_partial()
    # Only this file has the bounds, which tell a discrete value out of range.
    specs_file, specs = folder / _policies.policy_saver.POLICY_SPECS_PBTXT, None
    if specs_file.is_file():
        step = tf_agents.specs.tensor_spec.from_pbtxt_file(str(specs_file))["collect_data_spec"]
        specs = step.observation, step.action
    return _saved_runner(model, specs), model
