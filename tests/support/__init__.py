"""Runs the real service as its users do, and talks to it with another Kafka client than its own."""

from tests.support.service import Service, eventually

__all__ = ["Service", "eventually"]
