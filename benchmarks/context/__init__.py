"""Benchmarks of learning from context."""
