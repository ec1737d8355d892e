"""Simulation, lift and off-policy estimates. No I/O."""
