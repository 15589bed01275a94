"""The one walk over two nests. It judges the containers; a rule judges each pair of leaves."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from specbridge._core.errors import Mismatch
from specbridge._core.leaf import Leaf
from specbridge._core.mistakes import KNOWN_MISTAKES, describe_node, nest_for_array
from specbridge._core.nests import (
    children,
    describe,
    interchangeable,
    is_container,
    is_dict,
    is_record,
)
from specbridge._core.parts import Compound
from specbridge._core.paths import Path
from specbridge._core.spelling import key_mismatches

# Mismatches of these kinds have one cause when every leaf of a nest shows the same one.
SHARED_KINDS = ("outer axis", "batch size")


class Rule:
    """What counts as a mismatch at a leaf. This base finds none, so it compares structure alone."""

    # Whether a list may stand for a tuple or for an array, as Gymnasium and the casting rule allow.
    allows_lists = False

    def compare(self, expected: Any, actual: Any) -> Iterable[Mismatch]:
        """Mismatches between two leaves, with paths that start from them."""
        return ()


class _Outcome(NamedTuple):
    leaves: int
    shared: int | None  # The position of the one mismatch that all of these leaves show.


def find_mismatches(expected: Any, actual: Any, rule: Rule, root: Path = ()) -> list[Mismatch]:
    """Every mismatch, in the order of the expected nest, which bounds the depth of the walk."""
    walk = _Walk(rule)
    walk.visit(root, expected, actual)
    return [mismatch for mismatch in walk.found if mismatch is not None]


class _Walk:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self.found: list[Mismatch | None] = []

    def visit(self, path: Path, expected: Any, actual: Any) -> _Outcome:
        # Every known mistake involves a container, None or an array of objects.
        is_plain = isinstance(expected, Leaf) and _is_plain_leaf(actual)
        for mistake in () if is_plain else KNOWN_MISTAKES:
            if mismatch := mistake(path, expected, actual):
                return self._stop(mismatch)
        if not is_container(expected):
            return self._visit_leaf(path, expected, actual)
        if not self._same_container(expected, actual):
            fix = f"use {_container_name(expected)} here, not {_container_name(actual)}"
            mismatch = Mismatch(path, "container", describe(expected), describe(actual), fix)
            if not interchangeable(expected, actual):
                return self._stop(mismatch)
            self.found.append(mismatch)
        if is_dict(expected):
            pairs = self._pair_keys(path, expected, actual)
        elif len(expected) != len(actual):
            fix = f"give it {len(expected)} entries"
            return self._stop(Mismatch(path, "length", describe(expected), describe(actual), fix))
        else:
            pairs = [(k, e, a) for (k, e), a in zip(children(expected), actual, strict=True)]
        return self._merge(path, [self.visit((*path, k), e, a) for k, e, a in pairs])

    def _stop(self, mismatch: Mismatch) -> _Outcome:
        self.found.append(mismatch)
        return _Outcome(0, None)

    def _visit_leaf(self, path: Path, expected: Any, actual: Any) -> _Outcome:
        if is_container(actual) and not isinstance(expected, Compound):
            is_list = self._rule.allows_lists and not is_dict(actual) and not is_record(actual)
            if not is_list:
                return self._stop(nest_for_array(path, expected, actual))
        shared = None
        for mismatch in self._rule.compare(expected, actual):
            if mismatch.kind in SHARED_KINDS:
                shared = len(self.found)
            self.found.append(mismatch.under(path))
        return _Outcome(1, shared)

    def _same_container(self, expected: Any, actual: Any) -> bool:
        if not interchangeable(expected, actual):
            return False
        return self._rule.allows_lists or _container_name(expected) == _container_name(actual)

    def _pair_keys(self, path: Path, expected: Any, actual: Any) -> list[tuple[Hashable, Any, Any]]:
        missing = {key: describe_node(expected[key]) for key in expected if key not in actual}
        extra = {key: describe_node(actual[key]) for key in actual if key not in expected}
        misspelt, found = key_mismatches(path, missing, extra)
        self.found += found
        present = [key for key in expected if key in actual or key in misspelt]
        return [(key, expected[key], actual[misspelt.get(key, key)]) for key in present]

    def _merge(self, path: Path, outcomes: list[_Outcome]) -> _Outcome:
        """Turns a mismatch that every leaf below `path` shows into one mismatch at `path`."""
        outcomes = [outcome for outcome in outcomes if outcome.leaves]
        if len(outcomes) == 1:
            return outcomes[0]
        leaves = sum(outcome.leaves for outcome in outcomes)
        positions = [outcome.shared for outcome in outcomes if outcome.shared is not None]
        shown = [mismatch for position in positions if (mismatch := self.found[position])]
        if len(shown) < len(outcomes) or len({(m.kind, m.fix) for m in shown}) != 1:
            return _Outcome(leaves, None)
        for position in positions[1:]:
            self.found[position] = None
        example = shown[0].actual.partition(", and likewise")[0]
        actual = f"{example}, and likewise in all {leaves} leaves"
        self.found[positions[0]] = dataclasses.replace(shown[0], path=path, actual=actual)
        return _Outcome(leaves, positions[0])


def _is_plain_leaf(node: Any) -> bool:
    if isinstance(node, np.ndarray):
        return not node.dtype.hasobject
    return node is not None and not is_container(node)


def _container_name(node: Any) -> str:
    if is_record(node):
        return f"a {node.__class__.__name__}"
    return "a dict" if is_dict(node) else "a tuple" if isinstance(node, tuple) else "a list"
