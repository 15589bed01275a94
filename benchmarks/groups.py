"""Every race, and the process in which the peers run."""

from benchmarks import environments, loops, replay, timing, tools, workloads
from specbridge._tf import graph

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


def races(names, held_out):
    inputs = workloads.held_out() if held_out else workloads.tuned()
    for name in names:
        yield from GROUPS[name](inputs)


def time_peers(connection, names, held_out):
    """Times each race's peer whenever it is asked to, until it is told to go on to the next.

    We keep Python's state for TensorFlow's threads, which would speed up a peer in our process too.
    """
    graph._keep_thread_state = lambda: None
    for race in races(names, held_out):
        race.peer()
        while connection.recv():
            connection.send(timing.seconds_per_call(race.peer))
