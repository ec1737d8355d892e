"""An experiment's log as a file."""

from pathlib import Path

from upperhand.control.seeding import read_experiment
from upperhand.files import EVERY_FIELD
from upperhand.files.writer import check_name, replacing, write_export
from upperhand.log.long_log import open_long_log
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
        columns = *EVERY_FIELD, "metrics", "context"
        async with open_long_log(clients, experiment, columns, (since, until)) as log:
            write_export(draft, experiment, log.parts, settings.metrics)
    return len(log)
