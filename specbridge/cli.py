"""The command line: `specbridge check`, `specbridge spec` and `specbridge explain`."""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from specbridge._core.arguments import whole_number
from specbridge._core.leaf import Array, Leaf
from specbridge._core.nests import children, is_container, is_dict
from specbridge._core.parts import Compound
from specbridge._core.paths import Field, format_path
from specbridge.envs import sources
from specbridge.envs.advice import AGENTS, advise
from specbridge.envs.checking import check_env
from specbridge.mismatch.diffing import as_parts
from specbridge.mismatch.running import run_script

_SOUND, _PROBLEMS, _BAD_USAGE = 0, 1, 2


class _UsageError(Exception):
    """ENV names no environment."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = _parser().parse_args(argv)
    if "script" in arguments:
        return run_script(arguments.script, arguments.arguments)
    try:
        # What the environment prints must not end up in the JSON.
        with (
            contextlib.redirect_stdout(sys.stderr),
            contextlib.closing(_load(arguments.env)) as env,
        ):
            status, text, data = arguments.command(env, arguments)
    except _UsageError as error:
        print("specbridge:", *str(error).split(), file=sys.stderr)
        return _BAD_USAGE
    print(json.dumps(data, indent=2, default=str) if arguments.json else text)
    return int(status)


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("env", metavar="ENV", help="a registered id, module:id or module:callable")
    shared.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser = argparse.ArgumentParser(
        prog="specbridge", epilog="exit status: 0 sound, 1 problems, 2 bad usage"
    )
    commands = parser.add_subparsers(required=True, metavar="{check,spec,explain}")
    check = commands.add_parser("check", parents=[shared], help="run it and list its problems")
    check.add_argument("--steps", type=_count, default=200, help="how many steps (default 200)")
    check.add_argument("--seed", type=_count, default=0, help="the random seed (default 0)")
    check.add_argument("--agent", type=str.lower, choices=AGENTS, help="also say whether it fits")
    check.set_defaults(command=_check)
    spec = commands.add_parser("spec", parents=[shared], help="print its observations and actions")
    spec.set_defaults(command=_spec)
    explain = commands.add_parser(
        "explain", help="run a script, and diagnose the error that stops it"
    )
    explain.add_argument("script", type=_existing_file)
    explain.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    return parser


def _existing_file(path: str) -> str:
    if not os.path.isfile(path):
        raise argparse.ArgumentTypeError(f"there is no file {path!r}")
    return path


def _count(text: str) -> int:
    return whole_number("it", int(text), least=0)


def _load(name: str) -> Any:
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        module = _import(module_name)
        maker = getattr(module, env_id, None)
        if callable(maker) and env_id not in gymnasium.registry:
            return _accept(_call(maker, name), name)
    try:
        with warnings.catch_warnings(record=True):  # An outdated id warns before it fails.
            return sources.as_gymnasium(env_id)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise _UsageError(f"cannot make {name!r}: {error}") from None
    except gymnasium.error.Error as error:
        if env_id in gymnasium.registry:
            raise
        raise _UsageError(f"unknown environment {name!r}: {error}") from None


def _call(maker: Any, name: str) -> Any:
    with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
        try:
            inspect.signature(maker).bind()
        except TypeError as error:
            raise _UsageError(
                f"{name} must make an environment with no arguments: {error}"
            ) from None
    return maker()


def _import(name: str) -> Any:
    sys.path.insert(0, os.getcwd())  # As `python -m` does, so that both forms find local modules.
    if not all(part.isidentifier() for part in name.split(".")):
        raise _UsageError(f"{name!r} is not a module name; write package.module:name")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise _UsageError(f"no module named {name!r} here or among the installed") from None
        raise


def _accept(env: Any, name: str) -> Any:
    if sources.is_tf_agents_env(env):
        return env
    try:
        return sources.as_gymnasium(env)
    except TypeError as error:
        raise _UsageError(f"{name} did not return an environment. {error}") from None


def _check(env: Any, arguments: argparse.Namespace) -> tuple[int, str, Any]:
    found = check_env(env, steps=arguments.steps, seed=arguments.seed)
    problems = [dataclasses.asdict(mismatch) for mismatch in found]
    text = str(found) if found else f"no problems in {arguments.steps} steps"
    data: dict[str, Any] = {"sound": not found, "mismatches": problems}
    if arguments.agent is None:
        return _PROBLEMS if found else _SOUND, text, data
    module, _, name = arguments.env.rpartition(":")
    is_id = name in gymnasium.registry or not module
    advice = advise(
        env, arguments.agent, json.dumps(arguments.env) if is_id else f"{module}.{name}()"
    )
    text = "\n".join(filter(None, [text, advice.reason, advice.line]))
    return (
        _PROBLEMS if found or not advice.can_fit else _SOUND,
        text,
        data | {"agent": advice._asdict()},
    )


def _spec(env: Any, _: argparse.Namespace) -> tuple[int, str, Any]:
    if sources.is_tf_agents_env(env):
        sides = env.observation_spec(), env.action_spec()
    else:
        sides = sources.single_spaces(env)
    trees = {"observation": as_parts(sides[0]), "action": as_parts(sides[1])}
    lines = [line for name, node in trees.items() for line in _tree_lines(Field(name), node, "")]
    return _SOUND, "\n".join(lines), _as_json(trees)


def _tree_lines(step: Any, node: Any, indent: str) -> Iterator[str]:
    label = indent + format_path((step,))
    if isinstance(node, Compound):
        label += f"  {type(node.space).__name__}{'' if node.layout.leaves else ' (no spec)'}"
        node = node.encoded
    if is_container(node):
        yield label
        for child_step, child in children(node):
            yield from _tree_lines(child_step, child, indent + "  ")
    else:
        bounds = "unbounded" if node.low is None else "..".join(map(_brief, node.bounds()))
        yield f"{label}  shape {node.shape}  {node.dtype}  {bounds}"


def _brief(bound: Array) -> str:
    text = np.array2string(bound, separator=", ", threshold=8, formatter={"all": str})
    return " ".join(text.split())


def _as_json(node: Any) -> Any:
    if isinstance(node, Compound):
        return {"space": type(node.space).__name__, "encoded": _as_json(node.encoded)}
    if isinstance(node, Leaf):
        low, high = (None, None) if node.low is None else map(_json_bound, node.bounds())
        return {"shape": node.shape, "dtype": node.dtype.name, "minimum": low, "maximum": high}
    if is_dict(node):
        return {str(key): _as_json(child) for key, child in children(node)}
    return [_as_json(child) for child in node]


def _json_bound(bound: Array) -> Any:
    """JSON has no infinity, so an unlimited bound is null."""
    return np.where(np.isinf(bound), np.array(None), bound).tolist()
