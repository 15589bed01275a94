"""The checkpoint format: a JSON header, and the bytes of the arrays that the header lists.

docs/checkpoints.md describes it. Every later version must open each earlier one.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from specbridge.convert.casting import caster
from specbridge.convert.leaf import Array, Leaf
from specbridge.convert.misfit import Misfit, Mismatch
from specbridge.convert.paths import Field
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.mismatch.rules import ExactRule
from specbridge.replay.store import Store
from specbridge.runtime import aligned_empty

FORMAT_VERSION = 1
REFUSED = "The checkpoint does not fit this buffer, which is unchanged."
_ALIGNMENT = 8


def describe_leaves(store: Store) -> list[dict[str, Any]]:
    layout = store.contract.coder.layout
    return [
        {"path": list(path), "shape": leaf.shape, "dtype": leaf.dtype.name}
        for path, leaf in zip(layout.paths, layout.leaves, strict=True)
    ]


def pack(header: dict[str, Any], pieces: Mapping[str, list[Array]]) -> tuple[bytes, Array]:
    """The two values of a checkpoint. Each array comes as pieces that join along the first axis."""
    entries, chunks, offset = [], [], 0
    for name, parts in pieces.items():
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        entries.append(
            {"name": name, "dtype": parts[0].dtype.str, "shape": shape, "offset": offset}
        )
        size = sum(part.nbytes for part in parts)
        chunks += [part.reshape(-1).view(np.uint8) for part in parts]
        chunks.append(np.zeros(-size % _ALIGNMENT, np.uint8))
        offset += size + len(chunks[-1])
    text = json.dumps({"version": FORMAT_VERSION, **header, "arrays": entries})
    return text.encode(), np.concatenate(chunks, out=aligned_empty((offset,), np.uint8))


def unpack(text: bytes, data: Array) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header, and the arrays by name as views of `data`."""
    header = json.loads(text)
    if header["version"] != FORMAT_VERSION:
        finding = (str(FORMAT_VERSION), str(header["version"]), "upgrade specbridge")
        raise SpecMismatchError(Diff([Mismatch((Field("version"),), "format", *finding)]), REFUSED)
    arrays = {}
    for entry in header["arrays"]:
        count = math.prod(entry["shape"])
        flat = np.frombuffer(data, np.dtype(entry["dtype"]), count, entry["offset"])
        arrays[entry["name"]] = flat.reshape(entry["shape"])
    return header, arrays


def require_fit(
    store: Store,
    settings: Mapping[str, Any],
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
) -> None:
    """Refuses a checkpoint of a buffer with other settings, other leaves or other categories."""
    found = [
        Mismatch((Field(name),), "setting", str(own), str(saved), _SETTING_FIX.format(name, saved))
        for name, own in settings.items()
        if own != (saved := header["settings"].get(name))
    ]
    found += _leaf_mismatches(store, header["leaves"])
    if not found:
        found += _category_mismatches(store, arrays)
    if found:
        raise SpecMismatchError(Diff(found), REFUSED)


_SETTING_FIX = "restore into a buffer whose {} is {}"
_SPEC_FIX = "restore with the agent and the environment that the checkpoint was made with"


def _leaf_mismatches(store: Store, saved_leaves: list[dict[str, Any]]) -> Iterator[Mismatch]:
    layout = store.contract.coder.layout
    saved = {tuple(e["path"]): Leaf(tuple(e["shape"]), np.dtype(e["dtype"])) for e in saved_leaves}
    for path, leaf in zip(layout.paths, layout.leaves, strict=True):
        if path not in saved:
            yield Mismatch(path, "missing key", "a leaf", "nothing", _SPEC_FIX)
            continue
        for mismatch in ExactRule().compare(Leaf(leaf.shape, leaf.dtype), saved.pop(path)):
            kind = "dtype" if mismatch.kind == "dtype" else "shape"
            yield Mismatch(path, kind, mismatch.expected, mismatch.actual, _SPEC_FIX)
    for field, *rest in saved:
        yield Mismatch((Field(field), *rest), "extra key", "nothing", "a leaf", _SPEC_FIX)


def _category_mismatches(store: Store, arrays: Mapping[str, Array]) -> Iterator[Mismatch]:
    layout = store.contract.coder.layout
    for position, (path, leaf) in enumerate(zip(layout.paths, layout.leaves, strict=True)):
        values = arrays.get(f"leaf{position}")
        if leaf.is_discrete and values is not None:
            try:
                caster(leaf, values.shape[:2])(values)
            except Misfit as misfit:
                found = misfit.mismatch
                yield Mismatch(path, found.kind, found.expected, found.actual, _SPEC_FIX)
