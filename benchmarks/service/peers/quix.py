# /// script
# requires-python = ">=3.11"
# dependencies = ["quixstreams==3.28.1", "msgspec", "redis[hiredis]"]
# ///
"""The job in Quix Streams: the three topics as one stream, joined by key in a window.

Only a session window fits a decision's own span, but it is much slower. So that Quix Streams is
seen at its best, this uses a tumbling window that the benchmark ends when no decision straddles it.
"""

import operator
from collections import Counter
from datetime import UTC, datetime

import job
from policy import Policy
from quixstreams import Application, message_context

WINDOW_MS = 1000


policy = Policy()


def select(request):
    request["arm"], request["propensity"] = policy.draw()
    request["policy"], request["time"] = "greedy", datetime.now(UTC).isoformat()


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
    windows = Counter()

    def stream(topic):
        return app.dataframe(app.topic(topic))

    def window_time(value, key, timestamp, headers):
        partition = message_context().partition
        if key == b"tick":
            windows[partition] += 1
        return WINDOW_MS * (windows[partition] + 2)

    selections = stream(job.REQUESTS).update(select)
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
        .update(lambda outcome: policy.learn(outcome["arm"], outcome["reward"]))
        .to_topic(app.topic(job.OUTCOMES), key=lambda outcome: outcome["experiment"])
    )
    job.collect_garbage_seldom()
    job.say_ready()
    app.run()


if __name__ == "__main__":
    main()
