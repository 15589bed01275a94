"""An `Encoding` as JSON. docs/export.md describes the format; every later version must read it."""

import collections
import json
import types
from typing import Any

import numpy as np

from specbridge._core.codec import Codec
from specbridge._core.errors import refusal
from specbridge._core.leaf import Array, Kind, Leaf, bounded
from specbridge._core.nests import Layout, children, is_dict, is_record
from specbridge._core.parts import Compound
from specbridge._core.paths import Field
from specbridge.convert import compounds
from specbridge.encoding.actions import ActionMap, Grouping
from specbridge.encoding.encoding import Encoding, Stage
from specbridge.encoding.making import make_codecs
from specbridge.encoding.observations import Form, Route

FORMAT_VERSION = 1


def to_json(encoding: Encoding) -> str:
    stages = [
        {
            "inputs": _write(stage.inputs.nest),
            "routes": _write(stage.routes.nest),
            "own_actions": _write(stage.actions.own.nest),
            "plain_actions": _write(stage.actions.plain),
            "grouping": stage.actions.grouping.value,
            "shown_actions": _write(stage.actions.shown.nest),
        }
        for stage in encoding.stages
    ]
    document = {
        "version": FORMAT_VERSION,
        "observation": _write(encoding.observations.parts),
        "action": _write(encoding.actions.parts),
        "reward": _write(encoding.reward.nest),
        "mask_key": encoding.mask_key,
        "stages": stages,
    }
    return json.dumps(document, allow_nan=False)


def from_json(text: str | bytes) -> Encoding:
    document = json.loads(text)
    if document["version"] != FORMAT_VERSION:
        finding = (
            f"version {FORMAT_VERSION}",
            f"version {document['version']}",
            "upgrade specbridge",
        )
        raise refusal(
            "format", *finding, (Field("version"),), "The policy's encoding cannot be read."
        )
    stages = []
    for stage in document["stages"]:
        inputs, routes, own, shown = (
            Layout(_read(stage[key]))
            for key in ("inputs", "routes", "own_actions", "shown_actions")
        )
        actions = ActionMap(own, _read(stage["plain_actions"]), Grouping(stage["grouping"]), shown)
        stages.append(Stage(inputs, routes, actions))
    source, target = make_codecs(_read(document["observation"]), _read(document["action"]))
    return Encoding(
        source, target, tuple(stages), document["mask_key"], Layout(_read(document["reward"]))
    )


def _write(node: Any) -> dict[str, Any]:
    if isinstance(node, Leaf):
        low, high = (
            None if bound is None else _write_bound(bound) for bound in (node.low, node.high)
        )
        return {
            "type": node.kind.name.lower(),
            "shape": node.shape,
            "dtype": node.dtype.name,
            "low": low,
            "high": high,
        }
    if isinstance(node, Route):
        return {
            "type": "route",
            "form": node.form.value,
            "sources": node.sources,
            "leaf": _write(node.leaf),
            "counts": node.counts,
        }
    if isinstance(node, Compound):
        return _write_compound(node) | {
            "members": [_write(parts) for _, parts, _ in node.members()]
        }
    keys = [key for key, _ in children(node)]
    members = [_write(child) for _, child in children(node)]
    if is_record(node):
        return {"type": "record", "name": node.__class__.__name__, "keys": keys, "members": members}
    if is_dict(node):
        return {"type": "dict", "keys": keys, "members": members}
    return {"type": "tuple" if isinstance(node, tuple) else "list", "members": members}


def _write_bound(bound: Array) -> Any:
    """JSON has no infinity, so that is text."""
    return np.where(
        np.isinf(bound), bound.astype(str).astype(object), bound.astype(object)
    ).tolist()


def _write_compound(part: Compound) -> dict[str, Any]:
    space, encoded = part.space, part.encoded
    if isinstance(part, compounds.RegisteredPart):
        return {"type": "registered", "name": _class_name(part.space_class)}
    if isinstance(part, compounds.TextPart):
        return {
            "type": "text",
            "min_length": int(space.min_length),
            "max_length": int(space.max_length),
            "character_set": sorted(space.character_set),
        }
    if isinstance(part, compounds.SequencePart):
        return {
            "type": "sequence",
            "stack": getattr(space, "stack", False),
            "limits": [encoded["length"].high.item()],
        }
    if isinstance(part, compounds.GraphPart):
        return {
            "type": "graph",
            "limits": [
                encoded[key].high.item() for key in ("num_nodes", "num_edges") if key in encoded
            ],
        }
    return {"type": "one of"}


def _class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _read(node: dict[str, Any]) -> Any:
    members = [_read(member) for member in node.get("members", ())]
    match node["type"]:
        case "dict":
            return dict(zip(node["keys"], members, strict=True))
        case "tuple":
            return tuple(members)
        case "list":
            return members
        case "record":
            return collections.namedtuple(node["name"], node["keys"])(*members)
        case "route":
            return Route(
                Form(node["form"]),
                tuple(node["sources"]),
                _read(node["leaf"]),
                tuple(node["counts"]),
            )
        case "text" | "sequence" | "graph" | "one of" | "registered":
            return _read_compound(node, [Codec(member) for member in members])
    shape, dtype, kind = tuple(node["shape"]), np.dtype(node["dtype"]), Kind[node["type"].upper()]
    if node["low"] is None:
        return Leaf(shape, dtype, kind=kind)
    return bounded(shape, dtype, np.array(node["low"], dtype), np.array(node["high"], dtype), kind)


def _read_compound(node: dict[str, Any], members: list[Codec]) -> Any:
    space, limits = types.SimpleNamespace(**node), [*node.get("limits", ()), None, None]
    match node["type"]:
        case "text":
            return compounds.TextPart(space, space.max_length)
        case "sequence":
            return compounds.SequencePart(space, members[0], limits[0])
        case "graph":
            return compounds.GraphPart(
                space, members[0], limits[0], members[1] if members[1:] else None, limits[1]
            )
        case "one of":
            return compounds.OneOfPart(space, members)
    # Nothing is imported: without its registration, the standard space stands for it.
    classes = [cls for cls in compounds.REGISTERED if _class_name(cls) == node["name"]]
    return compounds.RegisteredPart(space, classes[-1], members[0]) if classes else members[0].parts
