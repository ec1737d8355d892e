"""Plays the service's own policy code against a world whose truth is known."""

from upperhand.simulation.runs import Runs, Traffic, World, simulate, standard_error

__all__ = ["Runs", "Traffic", "World", "simulate", "standard_error"]
