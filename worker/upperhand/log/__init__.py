"""The log: outcomes as compressed column segments, and the ways to read it back."""

from upperhand.log.omissions import Omissions, read_omissions
from upperhand.log.reading import read_log, read_logs
from upperhand.log.schema import SCHEMA, outcomes_of, table_of

__all__ = [
    "SCHEMA",
    "Omissions",
    "outcomes_of",
    "read_log",
    "read_logs",
    "read_omissions",
    "table_of",
]
