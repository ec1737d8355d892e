"""An experiment's log as a file."""

from pathlib import Path

from upperhand.config import Config
from upperhand.evaluation.arrays import between
from upperhand.files import EVERY_FIELD
from upperhand.files.writer import check_name, replacing, write_export
from upperhand.log import read_log


async def export_log(
    config: Config, experiment: str, path: Path, since: int | None = None, until: int | None = None
) -> int:
    """Writes the outcomes in order of time, and returns their number."""
    config.experiment(experiment)
    check_name(path)
    with replacing(path) as draft:
        log = between(await read_log(config, experiment, columns=EVERY_FIELD), since, until)
        log = log.sort_by("time")
        write_export(draft, experiment, log)
    return len(log)
