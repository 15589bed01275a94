"""Prints a Markdown table of every race."""

import argparse

from benchmarks import environments, loops, replay, timing, tools, workloads

GROUPS = {
    group.__name__: group
    for group in (
        loops.dqn_loops,
        loops.other_loops,
        environments.collection,
        environments.steps,
        replay.uniform,
        replay.prioritized,
        replay.logs,
        replay.hindsight,
        replay.remote,
        tools.prediction,
        tools.conversion,
        tools.start_up,
    )
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS), help="groups to run")
parser.add_argument("--held-out", action="store_true", help="use the inputs that were not tuned on")
arguments = parser.parse_args()

inputs = workloads.held_out() if arguments.held_out else workloads.tuned()
print("| Work | Peer | Peer's time | Our time | Ratio (range) |\n|---|---|--:|--:|--:|")
for name in arguments.only:
    for race in GROUPS[name](inputs):
        print(timing.run(race), flush=True)
