"""The lines of an `Encoding`'s `repr`."""

from collections.abc import Iterator

from specbridge._core.leaf import Kind
from specbridge._core.nests import Layout
from specbridge._core.paths import ACTION, OBSERVATION, format_path, quote
from specbridge.encoding.actions import ActionMap
from specbridge.encoding.observations import Form


def describe_stage(
    inputs: Layout, routes: Layout, actions: ActionMap, mask_key: str | None
) -> Iterator[str]:
    names = [*(format_path(OBSERVATION + path) for path in inputs.paths), quote(mask_key)]
    for path, route in zip(routes.paths, routes.leaves, strict=True):
        heading = f"{format_path(OBSERVATION + path)}: {route.leaf.dtype} {route.leaf.shape}"
        if route.form is not Form.VECTOR:
            yield f"{heading}, {route.form.value} of {', '.join(names[i] for i in route.sources)}"
            continue
        yield f"{heading}, a vector of"
        for source, entries in route.entries(inputs).items():
            suffix = ", one-hot" * (inputs.leaves[source].kind is Kind.CATEGORY)
            yield f"  [{entries.start}:{entries.stop}] {names[source]}{suffix}"
    *shown, last = _describe_actions(actions.shown)
    yield from [*shown, f"{last}, as {actions.grouping.value} of"]
    yield from (f"  {line}" for line in _describe_actions(actions.own))


def _describe_actions(layout: Layout) -> Iterator[str]:
    for path, leaf in zip(layout.paths, layout.leaves, strict=True):
        low, high = leaf.bounds()
        span = f"{quote(low.min())}..{quote(high.max())}"
        yield f"{format_path(ACTION + path)}: {leaf.dtype} {leaf.shape} in {span}"
