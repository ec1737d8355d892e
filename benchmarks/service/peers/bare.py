"""The ceiling: decodes every event and answers each request, with no join, store or policy."""

import gc
from datetime import UTC, datetime
from itertools import cycle

import msgspec
from confluent_kafka import Consumer, Producer
from job import (
    ARMS,
    BROKER,
    IMPRESSIONS,
    PREFIX,
    REQUESTS,
    REWARDS,
    SELECTIONS,
    SETTINGS,
    Event,
    Selection,
    say_ready,
)

BATCH = 8000


def main():
    consumer = Consumer(
        {
            "bootstrap.servers": BROKER,
            "group.id": f"{PREFIX}.bare",
            "auto.offset.reset": "earliest",
            "fetch.queue.backoff.ms": 10,
        }
    )
    producer = Producer(
        {
            "bootstrap.servers": BROKER,
            "acks": "all",
            "linger.ms": SETTINGS.get("linger", 5),
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
        }
    )
    consumer.subscribe([REQUESTS, IMPRESSIONS, REWARDS], on_assign=say_ready)
    decode, encode = msgspec.json.Decoder(Event).decode, msgspec.json.Encoder().encode
    produce, arms, propensity = producer.produce, cycle(ARMS), 1 / len(ARMS)
    gc.disable()
    while True:
        # `consume` alone would wait for a full batch.
        if (first := consumer.poll(1)) is None:
            continue
        now = datetime.now(UTC)
        for record in first, *consumer.consume(BATCH - 1, 0):
            event = decode(record.value())
            if record.topic() == REQUESTS:
                selection = Selection(
                    event.experiment, event.id, next(arms), propensity, "even", now, event.user
                )
                produce(SELECTIONS, encode(selection), record.key())
        producer.poll(0)


if __name__ == "__main__":
    main()
