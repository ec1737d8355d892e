# /// script
# requires-python = ">=3.11"
# dependencies = ["quixstreams==3.28.1", "msgspec", "redis[hiredis]"]
# ///
"""The job in Quix Streams with no state of its own: a batching sink keeps the join in Redis."""

import threading
import time

import job
from policy import Policy
from quixstreams import Application
from quixstreams.models import Serializer
from quixstreams.sinks import BatchingSink
from redis_join import CLICKED, SHOWN, RedisJoin

BATCH = 8000

policy, join = Policy(), RedisJoin()


class JoinSink(BatchingSink):
    """Each value is a decision's id, and what to append to it."""

    def write(self, batch):
        join.add(*zip(*(item.value for item in batch), strict=True))


class SecondOfPair(Serializer):
    def __call__(self, value, ctx):
        return value[1]


def select(value):
    selection = policy.select(job.decode_event(value))
    return selection.id, job.encode(selection)


def close_forever(producer):
    while True:
        for outcomes in join.due_outcomes():
            for outcome in outcomes:
                policy.learn(outcome.arm, outcome.reward)
                producer.produce(job.OUTCOMES, job.encode(outcome), outcome.experiment)
            producer.flush()
        time.sleep(0.5)


def main():
    app = Application(
        job.BROKER,
        consumer_group=f"{job.PREFIX}.quix",
        auto_offset_reset="earliest",
        loglevel="WARNING",
        commit_interval=0.5,
        commit_every=BATCH,
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 50},
    )

    def stream(topic):
        return app.dataframe(app.topic(topic, value_deserializer="bytes"))

    sink, selections = JoinSink(), stream(job.REQUESTS).apply(select)
    answers = app.topic(job.SELECTIONS, value_serializer=SecondOfPair())
    selections.to_topic(answers).sink(sink)
    stream(job.IMPRESSIONS).apply(lambda value: (job.decode_event(value).id, SHOWN)).sink(sink)
    stream(job.REWARDS).apply(lambda value: (job.decode_event(value).id, CLICKED)).sink(sink)
    threading.Thread(target=close_forever, args=[app.get_producer()], daemon=True).start()
    job.collect_garbage_seldom()
    job.say_ready()
    app.run()


if __name__ == "__main__":
    main()
