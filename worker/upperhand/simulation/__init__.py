"""Plays the service's own policies and judge against a world whose truth is known."""

from upperhand.simulation.parallel import simulate_each
from upperhand.simulation.runs import Runs, run_once, simulate, standard_error
from upperhand.simulation.world import Bot, Traffic, World

__all__ = [
    "Bot",
    "Runs",
    "Traffic",
    "World",
    "run_once",
    "simulate",
    "simulate_each",
    "standard_error",
]
