# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["bytewax[kafka]==0.21.1", "msgspec", "redis[hiredis]"]
# ///
"""The job in Bytewax: the join is the state of a `stateful_batch`, with recovery turned on.

The state is keyed by partition, not by decision, since each key costs an object, a timer and a row
in every snapshot. So Python is called once for a batch.
"""

import time
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

import bytewax.operators as op
import job
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main
from policy import Policy

BATCH = 4000
SNAPSHOT_EVERY = timedelta(seconds=5)
SHOWN, CLICKED = 1, 2

policy = Policy()


class Join(op.StatefulBatchLogic):
    """For each open decision: when it is due, its selection's JSON, and its feedback."""

    last_event = 0.0

    def __init__(self, saved):
        self._open = saved or {}

    def on_batch(self, batches):
        Join.last_event = now = time.time()
        selections, decisions = [], self._open
        for message in (message for batch in batches for message in batch):
            event = job.decode_event(message.value)
            due, selection, marks = decisions.get(event.id) or (now + job.WINDOW, None, 0)
            if message.topic == job.REQUESTS:
                selection = selection or job.encode(policy.select(event))
                selections.append(KafkaSinkMessage(message.key, selection, job.SELECTIONS))
            else:
                marks |= CLICKED if message.topic == job.REWARDS else SHOWN
            decisions[event.id] = due, selection, marks
        return selections, self.RETAIN

    def notify_at(self):
        return datetime.now(UTC) + timedelta(seconds=0.5) if self._open else None

    def on_notify(self):
        outcomes, decisions, now = [], self._open, time.time()
        if job.is_quiet_since(Join.last_event):
            for id in list(takewhile(lambda id: decisions[id][0] < now, decisions)):
                _, selection, marks = decisions.pop(id)
                if selection and marks:
                    outcome = job.outcome_of(selection, marks >= CLICKED)
                    policy.learn(outcome.arm, outcome.reward)
                    key, value = outcome.experiment, job.encode(outcome)
                    outcomes.append(KafkaSinkMessage(key, value, job.OUTCOMES))
        return outcomes, self.RETAIN

    def snapshot(self):
        return self._open.copy()


def by_partition(messages):
    """The three topics have the same keys and partitions."""
    batches = {}
    for message in messages:
        batches.setdefault(message.partition, []).append(message)
    return [(str(partition), batch) for partition, batch in batches.items()]


def main():
    flow, topics = Dataflow("banner"), [job.REQUESTS, job.IMPRESSIONS, job.REWARDS]
    reading = {"fetch.queue.backoff.ms": "10"}
    source = KafkaSource([job.BROKER], topics, add_config=reading, batch_size=BATCH)
    batches = op.flat_map_batch("partition", op.input("read", flow, source), by_partition)
    output = op.key_rm("unkey", op.stateful_batch("join", batches, Join))
    writing = {"queue.buffering.max.messages": "0"}
    op.output("write", output, KafkaSink([job.BROKER], None, add_config=writing))

    (folder := Path(job.SETTINGS["data_dir"])).mkdir()
    init_db_dir(folder, 1)
    job.collect_garbage_seldom()
    job.say_ready()
    cli_main(flow, epoch_interval=SNAPSHOT_EVERY, recovery_config=RecoveryConfig(folder))


if __name__ == "__main__":
    main()
