"""What a section may draw on, and what makes one."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa

from upperhand.config import Experiment
from upperhand.evaluation.report import Figures
from upperhand.reports.blocks import Section
from upperhand.reports.overview import Overview
from upperhand.streaming.clients import KafkaClients


@dataclass(frozen=True)
class Source:
    """One experiment's status, log and figures."""

    overview: Overview
    log: pa.Table
    """It has the report's own columns, and those that the sections asked for."""
    figures: Figures
    clients: KafkaClients


@dataclass(frozen=True)
class Maker:
    """Makes a section, or None where it does not apply. It never runs in a selector's process."""

    make: Callable[[Source], Awaitable[Section | None]]
    columns: Callable[[Experiment], Iterable[str]] = lambda _: ()
    """The further columns of the log that it needs."""
