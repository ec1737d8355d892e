"""Models' bytes on the compacted models topic, in chunks, each model named by its hash."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

from xxhash import xxh3_128_hexdigest

from upperhand.config import Config
from upperhand.control.topic import write_control
from upperhand.models.history import Blob, as_value
from upperhand.runtime.clock import milliseconds
from upperhand.streaming.publisher import Parcel, Publisher
from upperhand.streaming.reader import Reader

_CHUNK_BYTES = 500 * 1024
_CLOCK_SKEW = 10 * 60 * 1000


def _keys(name: str, blob: Blob) -> list[bytes]:
    return [f"{name}/{number}".encode() for number in range(blob.chunks)]


async def upload(config: Config, data: bytes) -> str:
    name, starts = xxh3_128_hexdigest(data), range(0, len(data), _CHUNK_BYTES)
    blob = Blob(len(starts), time=milliseconds())
    await write_control(config, {("blob", name): as_value(blob)})
    async with Publisher(config) as publisher:
        for key, start in zip(_keys(name, blob), starts, strict=True):
            chunk = data[start : start + _CHUNK_BYTES]
            await publisher.publish([Parcel(config.topics.models, [chunk], [key], spread=0)])
    return name


async def download(config: Config, blobs: Mapping[str, Blob]) -> AsyncIterator[tuple[str, bytes]]:
    """Those that the topic holds whole, in one pass."""
    if not blobs:
        return
    owners: dict[bytes | None, str] = {
        key: name for name, blob in blobs.items() for key in _keys(name, blob)
    }
    found: defaultdict[str, dict[bytes | None, bytes]] = defaultdict(dict)
    since = min(blob.time for blob in blobs.values()) - _CLOCK_SKEW
    async with Reader(config) as reader:
        async for _, records in reader.scan_topic(config.topics.models, since):
            for record in records:
                if record.value is None or not (name := owners.pop(record.key, None)):
                    continue
                found[name][record.key] = record.value
                if len(found[name]) == blobs[name].chunks:
                    data = b"".join(map(found.pop(name).__getitem__, _keys(name, blobs[name])))
                    if xxh3_128_hexdigest(data) == name:
                        yield name, data


async def delete(config: Config, blobs: Mapping[str, Blob]) -> None:
    if keys := [key for name, blob in blobs.items() for key in _keys(name, blob)]:
        async with Publisher(config) as publisher:
            parcel = Parcel(config.topics.models, [None] * len(keys), keys, spread=0)
            await publisher.publish([parcel])
        await write_control(config, {("blob", name): None for name in blobs})
