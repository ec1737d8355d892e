"""Models' bytes on the compacted models topic, in chunks, each model named by its hash.

The topic also holds records of other owners, whose keys are never those of a chunk.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection

from xxhash import xxh3_128_hexdigest

from upperhand.control.records import ModelBlob
from upperhand.control.writer import write_control
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import RecordSet

_CHUNK_BYTES = 500 * 1024


def _keys(blob: ModelBlob) -> list[bytes]:
    return [f"{blob.name}/{number}".encode() for number in range(blob.chunks)]


async def upload(clients: KafkaClients, data: bytes, now_ms: int) -> str:
    """Returns the blob's name."""
    starts, topic = range(0, len(data), _CHUNK_BYTES), clients.config.topics.models
    blob = ModelBlob(xxh3_128_hexdigest(data), len(starts), now_ms)
    await write_control(clients, blob)
    async with clients.publisher() as publisher:
        for key, start in zip(_keys(blob), starts, strict=True):
            chunk = data[start : start + _CHUNK_BYTES]
            await publisher.publish([RecordSet(topic, [chunk], [key], spread=0)])
    return blob.name


async def download(
    clients: KafkaClients, blobs: Collection[ModelBlob]
) -> AsyncIterator[tuple[str, bytes]]:
    """Yields the name and the bytes of each blob that the topic holds whole."""
    missing = {blob.name: blob for blob in blobs}
    # A blob's time only tells where to look first, since its writer's clock may have been wrong.
    for since in min((blob.time - 60_000 for blob in blobs), default=0), None:
        if missing:
            async for name, data in _scan(clients, list(missing.values()), since):
                del missing[name]
                yield name, data


async def _scan(
    clients: KafkaClients, blobs: Collection[ModelBlob], since: int | None
) -> AsyncIterator[tuple[str, bytes]]:
    owners: dict[bytes | None, ModelBlob] = {key: blob for blob in blobs for key in _keys(blob)}
    found: defaultdict[ModelBlob, dict[bytes | None, bytes]] = defaultdict(dict)
    async with clients.reader() as reader:
        async for _, records in reader.scan_topic(clients.config.topics.models, since):
            for record in records:
                if record.value is None or not (blob := owners.pop(record.key, None)):
                    continue
                found[blob][record.key] = record.value
                if len(found[blob]) == blob.chunks:
                    data = b"".join(map(found.pop(blob).__getitem__, _keys(blob)))
                    if xxh3_128_hexdigest(data) == blob.name:
                        yield blob.name, data


async def delete(clients: KafkaClients, blobs: Collection[ModelBlob]) -> None:
    keys, topic = [key for blob in blobs for key in _keys(blob)], clients.config.topics.models
    async with clients.publisher() as publisher:
        await publisher.publish([RecordSet(topic, [None] * len(keys), keys, spread=0)])
    await write_control(clients, delete=blobs)
