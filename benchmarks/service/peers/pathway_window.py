# /// script
# requires-python = ">=3.11"
# # Pathway imports a name that the latest OpenTelemetry has removed.
# dependencies = ["pathway==0.33.0", "opentelemetry-sdk<1.40", "msgspec", "redis[hiredis]"]
# ///
"""The job in Pathway: the three topics as one table, grouped by id in a window, with persistence.

As with Quix Streams, the window is a tumbling one that ends when no decision straddles it. Python
is called once for a batch. With no licence key, Pathway sends no telemetry.
"""

import time

import job
import pathway as pw
from policy import Policy

BATCH = 4000
KAFKA = {"bootstrap.servers": job.BROKER}
TICK = "tick"

policy = Policy()


class Event(pw.Schema):
    experiment: str
    decision: str
    user: str | None = pw.column_definition(default_value=None)


class Windows:
    """Numbers each event's window. A tick ends the window once the backlog has been read."""

    def __init__(self):
        self._number, self._last_event = 0, 0.0

    def numbers_of(self, ids: list[str]) -> list[int]:
        if ids.count(TICK) < len(ids):
            self._last_event = time.time()
        self._number += job.is_quiet_since(self._last_event)
        return [self._number] * len(ids)


@pw.udf(max_batch_size=BATCH)
def select(experiments: list[str], ids: list[str], users: list[str | None]) -> list[bytes]:
    return [job.encode(policy.select(r)) for r in map(job.Event, experiments, ids, users)]


@pw.udf(max_batch_size=BATCH, deterministic=True)
def close(selections: list[bytes], clicks: list[int]) -> list[bytes]:
    outcomes = list(map(job.outcome_of, selections, map(bool, clicks)))
    for outcome in outcomes:
        policy.learn(outcome.arm, outcome.reward)
    return list(map(job.encode, outcomes))


def read(topic):
    group = {"group.id": f"{topic}.pathway", "auto.offset.reset": "earliest"}
    return pw.io.kafka.read(
        KAFKA | group | {"fetch.queue.backoff.ms": "10"},
        topic,
        schema=Event,
        format="json",
        json_field_paths={"decision": "/id"},
        autocommit_duration_ms=250,
        name=topic.rpartition(".")[2],
    )


def write(table, topic, key):
    settings = KAFKA | {"linger.ms": "50"}
    pw.io.kafka.write(table, settings, topic, format="raw", key=key, value=table.json)


def main():
    row, reducers = pw.this, pw.reducers
    names = row.experiment, row.decision
    selections = read(job.REQUESTS).select(*names, json=select(*names, row.user))
    write(selections, job.SELECTIONS, selections.decision)

    events = pw.Table.concat_reindex(
        selections.select(*names, row.json, shown=0, clicks=0),
        read(job.IMPRESSIONS).select(*names, json=b"", shown=1, clicks=0),
        read(job.REWARDS).select(*names, json=b"", shown=1, clicks=1),
    )
    window_of = pw.udf(Windows().numbers_of, max_batch_size=BATCH)
    decisions = (
        events.with_columns(window=window_of(row.decision))
        .windowby(
            row.window,
            window=pw.temporal.tumbling(1),
            instance=row.decision,
            behavior=pw.temporal.exactly_once_behavior(),
        )
        .reduce(
            experiment=reducers.any(row.experiment),
            json=reducers.max(row.json),
            shown=reducers.sum(row.shown),
            clicks=reducers.sum(row.clicks),
        )
    )
    pulls = decisions.filter((row.shown > 0) & (row.json != b""))
    outcomes = pulls.select(row.experiment, json=close(row.json, row.clicks))
    write(outcomes, job.OUTCOMES, outcomes.experiment)

    folder = pw.persistence.Backend.filesystem(job.SETTINGS["data_dir"])
    persistence = pw.persistence.Config(folder, snapshot_interval_ms=5000)
    job.collect_garbage_seldom()
    job.say_ready()
    pw.run(monitoring_level=pw.MonitoringLevel.NONE, persistence_config=persistence)


if __name__ == "__main__":
    main()
