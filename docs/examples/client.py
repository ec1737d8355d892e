"""One decision over Kafka: ask for an arm, then report that it was shown and clicked."""

import json
import os
import uuid

from confluent_kafka import Consumer, Producer, TopicPartition

cluster = {"bootstrap.servers": os.environ.get("BROKERS", "127.0.0.1:9092")}
prefix = os.environ.get("PREFIX", "upperhand")
decision = {"experiment": "banner", "id": str(uuid.uuid4())}

producer = Producer(cluster)
consumer = Consumer({**cluster, "group.id": "example", "enable.auto.commit": False})


def send(topic, **fields):
    producer.produce(f"{prefix}.{topic}", json.dumps(decision | fields), key=decision["id"])
    producer.flush()


# Find the end of the selections before asking, so that the answer cannot be missed.
selections = f"{prefix}.selections"
partitions = consumer.list_topics(selections).topics[selections].partitions
ends = {p: consumer.get_watermark_offsets(TopicPartition(selections, p))[1] for p in partitions}
consumer.assign([TopicPartition(selections, p, end) for p, end in ends.items()])

send("requests", user="u1")
while (record := consumer.poll(1)) is None or record.key() != decision["id"].encode():
    pass  # A selection carries its request's key.
print(record.value().decode())

send("impressions")
send("rewards", reward=1)
consumer.close()
