"""An experiment's log as a file."""

from pathlib import Path

from upperhand.control.seeding import read_experiment
from upperhand.evaluation.arrays import between
from upperhand.files import EVERY_FIELD
from upperhand.files.writer import check_name, replacing, write_export
from upperhand.log import read_log
from upperhand.streaming.clients import KafkaClients


async def export_log(
    clients: KafkaClients,
    experiment: str,
    path: Path,
    since: int | None = None,
    until: int | None = None,
) -> int:
    """Writes the outcomes in order of time, and returns their number."""
    check_name(path)
    settings = await read_experiment(clients, experiment)
    with replacing(path) as draft:
        log = await read_log(clients, experiment, columns=(*EVERY_FIELD, "metrics"))
        log = between(log, since, until).sort_by("time")
        write_export(draft, experiment, log, settings.metrics)
    return len(log)
