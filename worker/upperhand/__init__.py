"""Chooses which item to show, and learns from what happens."""
