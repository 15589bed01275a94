"""Prints a Markdown table of every race."""

import argparse
import multiprocessing

from benchmarks import timing
from benchmarks.groups import GROUPS, races, time_peers

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS), help="groups to run")
parser.add_argument("--held-out", action="store_true", help="use the inputs that were not tuned on")
arguments = parser.parse_args()

context, chosen = multiprocessing.get_context("spawn"), (arguments.only, arguments.held_out)
peers, other_end = context.Pipe()
context.Process(target=time_peers, args=(other_end, *chosen), daemon=True).start()
other_end.close()


def time_peer():
    peers.send(True)
    return peers.recv()


print("| Work | Peer | Peer's time | Our time | Ratio (range) |\n|---|---|--:|--:|--:|")
for race in races(*chosen):
    print(timing.run(race, time_peer), flush=True)
    peers.send(False)
