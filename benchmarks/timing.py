"""Interleaved timing: each round times the peer and then us, so that drift hits both alike."""

import dataclasses
import statistics
import time
from collections.abc import Callable

ROUNDS = 9
SECONDS_PER_TURN = 0.1


@dataclasses.dataclass
class Race:
    """Two calls that do the same work: `units` steps or batches of it."""

    work: str
    peer_name: str
    peer: Callable[[], object]
    ours: Callable[[], object]
    units: int = 1


def seconds_per_call(call):
    calls, start = 0, time.perf_counter()
    batch = 1
    while (elapsed := time.perf_counter() - start) < SECONDS_PER_TURN:
        for _ in range(batch):
            call()
        calls += batch
        batch = min(batch * 2, 64) if elapsed < SECONDS_PER_TURN / 8 else batch
    return elapsed / calls


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale or unit == "µs":
            return f"{seconds / scale:.3g} {unit}"


def run(race, time_peer):
    """One row of the table: the medians, and the median ratio with its lowest and highest."""
    race.ours()
    rounds = [(time_peer(), seconds_per_call(race.ours)) for _ in range(ROUNDS)]
    peer, ours = (statistics.median(side) / race.units for side in zip(*rounds, strict=True))
    ratios = sorted(theirs / own for theirs, own in rounds)
    digits = 0 if ratios[0] > 50 else 1 if ratios[0] > 2.5 else 2
    low, middle, high = (
        f"{r:.{digits}f}" for r in (ratios[0], statistics.median(ratios), ratios[-1])
    )
    cells = race.work, race.peer_name, duration(peer), duration(ours), f"{middle}x ({low}-{high})"
    return f"| {' | '.join(cells)} |"
