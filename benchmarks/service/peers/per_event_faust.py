"""The job as Faust's manual would have it: agents that take one event at a time, and Redis."""

import random
import sys
import time
from datetime import UTC, datetime

import faust
import job
from redis.asyncio import Redis


class Event(faust.Record):
    experiment: str
    id: str
    user: str = None
    reward: float = 1.0


app = faust.App(
    f"{job.PREFIX}.faust",
    broker=f"kafka://{job.BROKER}",
    web_enabled=False,
    topic_disable_leader=True,
    stream_recovery_delay=0,
    consumer_auto_offset_reset="earliest",
)
redis = Redis.from_url(job.SETTINGS["redis"]["url"], decode_responses=True)
selections, outcomes = app.topic(job.SELECTIONS), app.topic(job.OUTCOMES)
last_event = 0.0

# Sets fields of a decision, and counts its pull and its click once, whichever event comes last.
join = redis.register_script("""
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
redis.call('ZADD', 'due', 'NX', ARGV[1], KEYS[1])
local arm, shown, reward = unpack(redis.call('HMGET', KEYS[1], 'arm', 'shown', 'reward'))
if arm and (shown or reward) and redis.call('HSETNX', KEYS[1], 'pulled', 1) == 1 then
  redis.call('HINCRBY', KEYS[2], 'pulls:' .. arm, 1)
end
if arm and reward and redis.call('HSETNX', KEYS[1], 'clicked', 1) == 1 then
  redis.call('HINCRBY', KEYS[2], 'clicks:' .. arm, 1)
end
""")


async def record(event, **fields):
    global last_event
    last_event = time.time()
    pairs = [part for pair in fields.items() for part in pair]
    keys = [f"{event.experiment}:{event.id}", event.experiment]
    await join(keys, [last_event + job.WINDOW, *pairs])


@app.agent(app.topic(job.REQUESTS, value_type=Event))
async def select(requests):
    async for request in requests:
        best = job.best_arm(await redis.hgetall(request.experiment))
        arm, propensity = job.draw(best, random.random())
        choice = {"arm": arm, "propensity": propensity, "policy": "greedy", "user": request.user}
        choice["time"] = datetime.now(UTC).isoformat()
        await record(request, **choice)
        selection = {"experiment": request.experiment, "id": request.id, **choice}
        await selections.send(key=request.id, value=selection)


@app.agent(app.topic(job.IMPRESSIONS, value_type=Event))
async def count_impressions(impressions):
    async for impression in impressions:
        await record(impression, shown=1)


@app.agent(app.topic(job.REWARDS, value_type=Event))
async def count_rewards(rewards):
    async for reward in rewards:
        await record(reward, reward=reward.reward)


@app.timer(0.5)
async def close():
    # Closing during a backlog would lose the feedback that is still unread.
    while time.time() - last_event > 2 and (
        due := await redis.zrangebyscore("due", 0, time.time(), 0, 500)
    ):
        pipeline = redis.pipeline()
        for key in due:
            pipeline.hgetall(key)
        *decisions, _, _ = await pipeline.delete(*due).zrem("due", *due).execute()
        for key, decision in zip(due, decisions, strict=True):
            if "pulled" in decision:
                experiment, name = key.split(":")
                outcome = {field: decision[field] for field in ("arm", "policy", "time", "user")}
                outcome |= {"experiment": experiment, "id": name}
                outcome |= {f: float(decision.get(f, 0)) for f in ("propensity", "reward")}
                await outcomes.send(key=experiment, value=outcome)


@app.task
async def started():
    job.say_ready()


if __name__ == "__main__":
    sys.argv[1:] = ["worker", "--without-web", "--loglevel", "warn"]
    app.main()
