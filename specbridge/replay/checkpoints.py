"""The checkpoint format: a JSON header, and the bytes of the arrays that the header lists.

docs/checkpoints.md describes it. Every later version must open each earlier one.
"""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from specbridge._core.codec import Codec
from specbridge._core.errors import refusal
from specbridge._core.leaf import Array
from specbridge._core.paths import Field
from specbridge.envs.journal import digest
from specbridge.replay import version_1
from specbridge.replay.links import BREAK, LOGGED, VOID
from specbridge.replay.memory import release
from specbridge.replay.neighbours import Tail
from specbridge.replay.samplers import Sampler
from specbridge.replay.saved_leaves import REFUSED, conversions_for, saved_leaves
from specbridge.replay.stack_layout import Stack
from specbridge.replay.stacks import Extras
from specbridge.replay.store import Store, stack_name

FORMAT_VERSION = 2
_CHUNK_BYTES = 1 << 25


class State(NamedTuple):
    """All that a checkpoint holds."""

    sampler: Sampler
    tails: Sequence[Tail | None]
    last_episode_taken: int


def save(state: State) -> tuple[bytes, Array]:
    sampler, store = state.sampler, state.sampler.store
    links, layout = store.links, store.schema.codec.layout
    slots = links.ids() % links.capacity
    arrays = {"codes": links.codes[slots], "back": links.back[slots]}
    arrays |= {name: store.filled(ring) for name, ring in store.arrays.items()}
    for column in store.columns:
        name = stack_name(column.stack)
        arrays[f"{name}/extras"], arrays[f"{name}/extra_uses"] = column.extras.export()
    if sampler.priorities:
        arrays |= {
            "window_starts": sampler.priorities.starts(),
            "weights": sampler.priorities.weights(),
        }
    assert store.arena is not None
    offsets, data = store.arena.pack(arrays)
    header = {
        "version": FORMAT_VERSION,
        "leaves": [
            {"path": list(path), "shape": leaf.shape, "dtype": leaf.dtype.name}
            for path, leaf in zip(layout.paths, layout.leaves, strict=True)
        ],
        "capacity": store.capacity,
        "num_envs": store.schema.num_envs,
        "stacks": store.stacks,
        "base": store.base,
        "oldest": links.oldest,
        "written": links.written,
        "tails": state.tails,
        "last_episode_taken": state.last_episode_taken,
        "alpha": sampler.alpha,
        "highest_weight": sampler.priorities and sampler.priorities.highest_weight,
        "random": sampler.random.bit_generator.state,
        "arrays": [
            {
                "name": name,
                "dtype": arrays[name].dtype.str,
                "shape": arrays[name].shape,
                "offset": at,
            }
            for name, at in offsets.items()
        ],
    }
    return json.dumps(header).encode(), data


def load(like: Sampler, text: bytes, data: Array) -> State:
    """Builds the whole new state beside the old one, so that a failure changes nothing.

    `data` is used up: its memory is given back as it is copied.
    """
    header, arrays = _unpack(text, data)
    old = like.store
    held = header["written"] - header["oldest"]
    if held > old.capacity:
        fix = (
            "restore into a buffer whose capacity is at least "
            f"{held + -held % old.schema.num_envs:,}"
        )
        raise refusal(
            "setting",
            f"room for {held:,} steps",
            f"{old.capacity:,}",
            fix,
            (Field("capacity"),),
            REFUSED,
        )
    conversions = conversions_for(old.schema, header)
    store = Store(old.schema, old.capacity, old.stacks, old.directory)
    settings = header["capacity"], header["num_envs"], [Stack(*stack) for stack in header["stacks"]]
    is_alike = settings == (old.capacity, old.schema.num_envs, old.stacks) and not any(conversions)
    if is_alike and header["version"] == FORMAT_VERSION:
        _copy_rings(store, header, arrays)
    else:
        _copy_steps(store, header, arrays, conversions)
    _require_categories(store)

    sampler = like.over(store)
    sampler.random.bit_generator.state = header["random"]
    if sampler.priorities and sampler.alpha is not None and header["alpha"]:
        power = sampler.alpha / header["alpha"]
        sampler.priorities.set_weights(arrays["window_starts"], arrays["weights"] ** power)
        sampler.priorities.highest_weight = header["highest_weight"] ** power
    return State(sampler, _tails(store, header), header["last_episode_taken"])


def _unpack(text: bytes, data: Array) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header, and the arrays by name as views of `data`."""
    header = json.loads(text)
    if header["version"] not in (1, FORMAT_VERSION):
        finding = (f"at most {FORMAT_VERSION}", str(header["version"]), "upgrade specbridge")
        raise refusal("format", *finding, (Field("version"),), REFUSED)
    arrays = {}
    for entry in header["arrays"]:
        count = math.prod(entry["shape"])
        flat = np.frombuffer(data, np.dtype(entry["dtype"]), count, entry["offset"])
        arrays[entry["name"]] = flat.reshape(entry["shape"])
    return version_1.migrate(header, arrays) if header["version"] == 1 else (header, arrays)


def _set_links(store: Store, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    store.start_at(header["base"])
    store.links.oldest = store.links.written = header["oldest"]
    store.links.append(len(arrays["codes"]), arrays["codes"], arrays["back"])
    for column in store.columns:
        name = stack_name(column.stack)
        column.base = header.get("frames_base", header["base"])
        column.extras = Extras(
            arrays[f"{name}/extras"].copy(), arrays[f"{name}/extra_uses"], store.directory
        )


def _copy_rings(store: Store, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    _set_links(store, header, arrays)
    for name, ring in store.arrays.items():
        saved = arrays[name]
        step = max(_CHUNK_BYTES // max(ring[0].nbytes, 1), 1)
        for start in range(0, len(saved), step):
            chunk = saved[start : start + step]
            ring[start : start + len(chunk)] = chunk
            if len(saved) > step:
                release(chunk)


def _copy_steps(
    store: Store, header: dict[str, Any], arrays: dict[str, Array], conversions: Sequence[Any]
) -> None:
    """Adds the steps one stretch after another, to a store that is laid out in any other way."""
    schema = store.schema
    codec = Codec(
        schema.codec.layout.pack([saved_leaves(header)[p] for p in schema.codec.layout.paths])
    )
    saved_schema = dataclasses.replace(schema, codec=codec, num_envs=header["num_envs"])
    stacks = [Stack(*stack) for stack in header["stacks"]]
    saved = Store(saved_schema, header["capacity"], stacks, arrays=arrays)
    _set_links(saved, header, arrays)
    flags = arrays["codes"] & (BREAK | VOID | LOGGED)
    if header["num_envs"] != schema.num_envs:
        flags = flags | LOGGED
    store.start_at(header["oldest"])
    ids, step = saved.links.ids(), max(_CHUNK_BYTES // saved_schema.step_bytes, 1)
    for start in range(0, len(ids), step):
        rows = slice(start, start + step)
        values = [
            convert(a) if convert else a
            for convert, a in zip(conversions, saved.read(ids[rows]), strict=True)
        ]
        store.append(values, arrays["back"][rows], flags[rows])


def _require_categories(store: Store) -> None:
    """Refuses saved actions or discrete observations that the agent does not have."""
    layout, ids = store.schema.codec.layout, store.links.ids()
    for position, (path, leaf) in enumerate(zip(layout.paths, layout.leaves, strict=True)):
        if leaf.is_discrete:
            Codec(leaf, path, REFUSED).cast(store.read_leaf(position, ids), ids.shape)


def _tails(store: Store, header: dict[str, Any]) -> list[Tail | None]:
    schema, links = store.schema, store.links
    if header["num_envs"] != schema.num_envs or not len(links):
        return []
    if header["tails"] is not None:
        return [tail and Tail(*tail) for tail in header["tails"]]
    # Version 1 had no tails, but its last row was the tail.
    row = links.ids()[-schema.num_envs :]
    observation = digest([store.read_leaf(i, row) for i in schema.positions("observation")])
    return [Tail(int(row[0]), observation, -1 if header["awaited"] == "" else header["awaited"])]
