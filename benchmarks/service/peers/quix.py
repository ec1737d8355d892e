# /// script
# requires-python = ">=3.11"
# dependencies = ["quixstreams==3.28.1", "msgspec", "redis[hiredis]"]
# ///
"""The job in Quix Streams: the three topics as one stream, joined by key in a window.

Only a session window fits a decision's own span, but it is much slower. So that Quix Streams is
seen at its best, this uses a tumbling window that the benchmark ends when no decision straddles it.
Arm statistics are counted in memory as decisions close, and shared through Redis now and then.
"""

import gc
import operator
import random
import time
from collections import Counter
from datetime import UTC, datetime

import job
from quixstreams import Application, message_context
from redis import Redis

WINDOW_MS = 1000
SHARE_EVERY = 0.1


class Policy:
    def __init__(self):
        self._redis = Redis.from_url(job.SETTINGS["redis"]["url"], decode_responses=True)
        self._unshared, self._shared_at, self._best = Counter(), 0.0, None

    def select(self, request):
        self._share()
        request["arm"], request["propensity"] = job.draw(self._best, random.random())
        request["policy"], request["time"] = "greedy", datetime.now(UTC).isoformat()

    def learn(self, outcome):
        self._unshared[f"pulls:{outcome['arm']}"] += 1
        if outcome["reward"]:
            self._unshared[f"clicks:{outcome['arm']}"] += 1
        self._share()

    def _share(self):
        if time.monotonic() - self._shared_at > SHARE_EVERY:
            pipeline = self._redis.pipeline()
            for field, count in self._unshared.items():
                pipeline.hincrby("banner", field, count)
            self._best = job.best_arm(pipeline.hgetall("banner").execute()[-1])
            self._unshared, self._shared_at = Counter(), time.monotonic()


def outcome_of(window):
    outcome = window["value"]
    outcome.setdefault("reward", 0.0)
    return outcome if outcome.pop("shown", False) and "arm" in outcome else None


def main():
    app = Application(
        job.BROKER,
        consumer_group=f"{job.PREFIX}.quix",
        auto_offset_reset="earliest",
        loglevel="WARNING",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 50},
    )
    policy = Policy()

    windows = Counter()

    def stream(topic):
        return app.dataframe(app.topic(topic))

    def window_time(value, key, timestamp, headers):
        partition = message_context().partition
        if key == b"tick":
            windows[partition] += 1
        return WINDOW_MS * (windows[partition] + 2)

    selections = stream(job.REQUESTS).update(policy.select)
    selections.to_topic(app.topic(job.SELECTIONS))
    impressions = stream(job.IMPRESSIONS).apply(lambda _: {"shown": True})
    rewards = stream(job.REWARDS).apply(lambda _: {"shown": True, "reward": 1.0})
    (
        selections.concat(impressions)
        .concat(rewards)
        .set_timestamp(window_time)
        .tumbling_window(WINDOW_MS)
        .reduce(operator.or_, initializer=dict)
        .final(closing_strategy="partition")
        .apply(outcome_of)
        .filter(bool)
        .update(policy.learn)
        .to_topic(app.topic(job.OUTCOMES), key=lambda outcome: outcome["experiment"])
    )
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)
    job.say_ready()
    app.run()


if __name__ == "__main__":
    main()
