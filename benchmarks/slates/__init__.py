"""Benchmarks of slates and position bias."""
