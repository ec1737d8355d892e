"""Spreads the runs of a long simulation over the cores. The result does not depend on how."""

import multiprocessing
import signal
from collections.abc import Sequence
from functools import partial

from upperhand.policies import Rules
from upperhand.runtime.cores import cores
from upperhand.simulation.runs import Played, Progress, Runs, play, simulate
from upperhand.simulation.world import Traffic, World

# A process takes about as long to start as this many batches take to play.
_BATCHES_A_PROCESS = 20_000
_MOST_DECISIONS_AT_ONCE = 10**7  # over all processes, since each takes memory


def simulate_each(
    world: World,
    policies: Sequence[Rules],
    traffic: Traffic,
    runs: int,
    seed: int,
    progress: Progress = lambda decisions: None,
) -> list[Runs]:
    """What `simulate` gives for each of the policies."""
    tasks = [(rules, (seed, run)) for rules in policies for run in range(runs)]
    at_once = traffic.batch * traffic.selectors
    worthwhile = len(tasks) * traffic.decisions // at_once // _BATCHES_A_PROCESS
    processes = min(cores(), len(tasks), worthwhile, _MOST_DECISIONS_AT_ONCE // at_once)
    if processes < 2:
        return [simulate(world, rules, traffic, runs, seed, progress) for rules in policies]

    played = []
    # Ctrl-C reaches every process. This one ends the others, which would each print a traceback.
    quiet = signal.SIGINT, signal.SIG_IGN
    with multiprocessing.get_context("spawn").Pool(processes, signal.signal, quiet) as pool:
        for one in pool.imap(partial(_play, world, traffic), tasks):
            played.append(one)
            progress(traffic.decisions)
    return [Runs.of(played[start : start + runs]) for start in range(0, len(played), runs)]


def _play(world: World, traffic: Traffic, task: tuple[Rules, tuple[int, int]]) -> Played:
    return play(world, task[0], traffic, task[1])
