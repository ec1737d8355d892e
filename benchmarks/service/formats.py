"""Avro and Protobuf input beside the same events in mapped JSON."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace

from benchmarks.service.backlog import drain
from benchmarks.service.figures import Figure, expect
from benchmarks.service.throughput import RATE
from benchmarks.service.traffic import MAPPED_TOPIC, Shape, encode, mapped_inputs
from tests.support.schema_registry import Apicurio, Writers
from upperhand.config import make_config
from upperhand.inputs.decoding import Decoder
from upperhand.streaming.runs import Partition, Run

DECISIONS, DECODED, TURNS = 100_000, 4000, 15
UNUSED_FIELDS = 30


@dataclass(frozen=True)
class Written(Shape):
    mapped: bool = True
    format: str = "json"
    registry_url: str = ""
    unused: int = 0
    write: Callable[[dict], bytes] = encode

    def serialize(self, event):
        return self.write(event | {f"other{n}": f"some text {n}" for n in range(self.unused)})

    def input_settings(self, topic):
        inputs = [source | {"format": self.format} for source in mapped_inputs(topic)]
        return {"inputs": inputs, "kafka": {"schema_registry": self.registry_url}}

    def add_inputs(self, service):
        settings = self.input_settings(service.topic(MAPPED_TOPIC))
        service.settings["inputs"] = settings["inputs"]
        service.settings["kafka"] |= settings["kafka"]


def _record(name, **fields):
    listed = [{"name": field, "type": own} for field, own in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def _shapes(url, unused):
    others = [f"other{n}" for n in range(unused)]
    context = _record("Context", experiment="string", id="string", user=["null", "string"])
    avro = _record("Site", event=_record("Event", type="string"), context=context, page="string")
    avro["fields"] += [{"name": name, "type": "string"} for name in others]
    proto = f"""syntax = "proto3";
        message Site {{
          message Event {{ string type = 1; }}
          message Context {{ string experiment = 1; string id = 2; string user = 3; }}
          Event event = 1; Context context = 2; string page = 3;
          {" ".join(f"string {name} = {number};" for number, name in enumerate(others, 4))}
        }}"""
    writers = {
        "json": encode,
        "avro": Writers(url, f"avro-{unused}").avro(avro),
        "protobuf": Writers(url, f"protobuf-{unused}").protobuf(proto, "Site"),
    }
    return [
        Written(format=name, registry_url=url, unused=unused, write=write)
        for name, write in writers.items()
    ]


def service(rig):
    with Apicurio() as registry:
        for unused, share in (0, 1), (UNUSED_FIELDS, 0.5):
            shapes = _shapes(registry.url, unused)
            json, *others = (drain(rig, shape, rig.count(DECISIONS * share)) for shape in shapes)
            yield Figure(f"Mapped JSON, {5 + unused} fields", json.rate, RATE, note=str(json))
            for shape, cost in zip(shapes[1:], others, strict=True):
                yield Figure(
                    f"  {shape.format}", cost.rate / json.rate, "of that", 0.5, note=str(cost)
                )


def decoding(rig):
    """From records to messages, and nothing else. The formats take turns, and the best counts."""
    with Apicurio() as registry:
        for unused in 0, UNUSED_FIELDS:
            timers = {shape.format: _timer(shape) for shape in _shapes(registry.url, unused)}
            turns = [{name: timer() for name, timer in timers.items()} for _ in range(TURNS)]
            for name in timers:
                best = min(turn[name] for turn in turns)
                yield Figure(f"Decoding {name}, {5 + unused} fields", best * 1e6, "µs an event")


def _timer(shape):
    values = [shape.record("request", one)[1] for one in islice(shape.decisions(), DECODED)]
    records = [SimpleNamespace(key=None, headers=(), value=value) for value in values]
    runs = {Partition(MAPPED_TOPIC, 0): Run(0, DECODED, records)}
    decoder = Decoder(make_config(shape.input_settings(MAPPED_TOPIC)))

    async def seconds_each():
        started = time.process_time()
        await decoder.fetch_schemas(runs)
        inbox = decoder.decode(runs)
        seconds = time.process_time() - started
        expect("requests", len(inbox.requests.messages), DECODED)
        return seconds / DECODED

    return lambda: asyncio.run(seconds_each())


PARTS = {"registry": service, "decoding": decoding}
