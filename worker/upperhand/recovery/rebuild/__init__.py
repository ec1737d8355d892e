"""Restores Redis from Kafka.

The latest checkpoint gives each experiment a cut. Decisions opened before it are in the log, and
are counted from there. Later ones are made again from their selections and feedback.
"""

from upperhand.recovery.rebuild.steps import Rebuilt, rebuild

__all__ = ["Rebuilt", "rebuild"]
