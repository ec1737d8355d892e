"""The job in Faust: agents that `take` whole batches, with the join in Redis."""

import asyncio
import sys

import faust
import job
import uvloop
from policy import Policy
from redis_join import CLICKED, SHOWN, RedisJoin

BATCH, WITHIN = 4000, 0.25

asyncio.set_event_loop(uvloop.new_event_loop())
app = faust.App(
    f"{job.PREFIX}.faust",
    broker=f"kafka://{job.BROKER}",
    web_enabled=False,
    topic_disable_leader=True,
    stream_recovery_delay=0,
    stream_buffer_maxsize=4 * BATCH,
    consumer_auto_offset_reset="earliest",
    key_serializer="raw",
    value_serializer="raw",
    producer_linger=0.05,
    producer_max_batch_size=500_000,
)
policy, join = Policy(), RedisJoin()


async def send(topic, keys, values):
    """Faust's own producer, without the sensors and futures that `Topic.send` adds to a message."""
    for key, value in zip(keys, values, strict=True):
        await app.producer.send(topic, key, value, None, None, None)
    await app.producer.flush()


@app.agent(app.topic(job.REQUESTS))
async def select(requests):
    async for batch in requests.take(BATCH, within=WITHIN):
        selections = [policy.select(job.decode_event(value)) for value in batch]
        ids, values = [selection.id for selection in selections], list(map(job.encode, selections))
        join.add(ids, values)
        await send(job.SELECTIONS, map(str.encode, ids), values)


async def add_feedback(stream, mark):
    async for batch in stream.take(BATCH, within=WITHIN):
        join.add([job.decode_event(value).id for value in batch], [mark] * len(batch))


@app.agent(app.topic(job.IMPRESSIONS))
async def add_impressions(impressions):
    await add_feedback(impressions, SHOWN)


@app.agent(app.topic(job.REWARDS))
async def add_rewards(rewards):
    await add_feedback(rewards, CLICKED)


@app.timer(0.5)
async def close():
    for outcomes in join.due_outcomes():
        for outcome in outcomes:
            policy.learn(outcome.arm, outcome.reward)
        keys = [outcome.experiment.encode() for outcome in outcomes]
        await send(job.OUTCOMES, keys, map(job.encode, outcomes))


@app.task
async def started():
    assert isinstance(asyncio.get_running_loop(), uvloop.Loop)
    job.collect_garbage_seldom()
    job.say_ready()


if __name__ == "__main__":
    sys.argv[1:] = ["worker", "--without-web", "--loglevel", "warn"]
    app.main()
