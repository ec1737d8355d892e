"""Holds a partition back at the first record whose schema the registry has still to give."""

import asyncio
from collections.abc import Mapping

from upperhand.inputs.framed import schema_ids
from upperhand.inputs.framing import schema_id_of
from upperhand.inputs.schemas import Schemas
from upperhand.streaming.fetch import Fetch

# A registry that is well answers within this many seconds, and then nothing is held back.
_PATIENCE = 0.25


async def hold_back_unreadable(fetch: Fetch, by_topic: Mapping[str, Schemas]) -> None:
    """Cuts the fetch's runs short. What is not read is not vouched for, so closing waits too."""
    needs = [
        (partition, schemas, ids)
        for partition, run in fetch.runs.items()
        if (schemas := by_topic.get(partition.topic))
        and (ids := schemas.unsettled(schema_ids(run.records)))
    ]
    if begun := [task for _, schemas, ids in needs for task in schemas.start_settling(ids)]:
        await asyncio.wait(begun, timeout=_PATIENCE)
    for partition, schemas, ids in needs:
        if unsettled := set(schemas.unsettled(ids)):
            run = fetch.runs[partition]
            named = (schema_id_of(record.value or b"") for record in run.records)
            readable = run.head(next(at for at, own in enumerate(named) if own in unsettled))
            fetch.runs[partition] = readable
            fetch.hold_back(partition, readable.end)
