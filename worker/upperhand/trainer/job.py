"""The training process: reads jobs and their segments from standard input, and answers each.

Both directions are frames, each a length and that many bytes. An empty frame ends the segments.
"""

import ctypes
import os
import signal
import struct
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand import factorization
from upperhand.config import Experiment
from upperhand.control.arm_features import Features
from upperhand.control.records import Findings
from upperhand.evaluation.lift import Lift
from upperhand.evaluation.positions import POSITION_COLUMNS, position_exposure
from upperhand.evaluation.report import LIFT_COLUMNS, lift_of
from upperhand.factorization import Rows, Settings
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.personal.model import PersonalModel
from upperhand.runtime.errors import UpperhandError
from upperhand.runtime.user_keys import NO_USER

LENGTH = struct.Struct("<Q")
LIFT_PULLS = 3_000_000
_PR_SET_PDEATHSIG = 1


class Job(msgspec.Struct):
    """All that a training run needs besides the segments."""

    settings: dict[str, Any]
    """The experiment's settings."""
    since: int
    """Rows that entered the log before this time have expired."""
    erased: bytes
    periods: tuple[tuple[int, int], ...]
    features: Features = {}
    sample: list[bytes] = []
    """Some of the segments, which show what the contexts hold before the others come."""
    worth: dict[str, float] = {}
    """Each arm's unit reward, or 0 for an arm that is out of play. The default is 1."""


def run(job: Job, segments: Iterable[bytes]) -> tuple[Findings, bytes]:
    experiment = Experiment.model_construct(**job.settings)
    settings = Settings(experiment.method, experiment.reward_type, experiment.low, experiment.high)
    columns = {"user_key", "arm", "reward", "time", "policy"}
    columns |= {"propensity"} if settings.method == "ips" else set()
    columns |= set(LIFT_COLUMNS) if experiment.holdout else set()
    columns |= set(POSITION_COLUMNS) if experiment.slate else set()
    omissions, context = Omissions(np.frombuffer(job.erased, np.uint64), job.periods), None
    if experiment.context or job.features:
        from upperhand.trainer.context_job import ContextJob

        context = ContextJob(experiment, job.sample, omissions, job.since)
        job.sample.clear()
        columns |= context.columns
    narrow: dict[str, Any] = dict.fromkeys(
        columns & {"reward", "propensity", "affinity"}, pa.float32()
    )
    if context:
        narrow["context"] = context.narrow
    builder = LogBuilder(sorted(columns), omissions, job.since, narrow)
    for value in segments:
        builder.add_segment(value)

    log = builder.finish()
    lift = _sampled_lift(log, experiment) if experiment.holdout and len(log) else None
    bounds = {"low": lift.low, "estimate": lift.difference, "high": lift.high} if lift else {}
    if (exposure := position_exposure(log, experiment.reward_type == "rating")) is not None:
        log = log.append_column("exposure", pa.array(exposure))
    learned = context.train(log, job.features) if context else None
    keys, batches = pc.unique(log["user_key"]), deque(log.to_batches())
    del log
    rows = _rows(batches, keys, settings)
    # Seeded, so that training again on the same log cannot get a model past the gate by luck.
    training = factorization.train(rows, settings, np.random.default_rng(len(rows)))
    model, reason, count = PersonalModel(training.model), training.reason, len(rows)
    verdict: Any = training
    if learned:
        model = learned.joined(training.model)
        if learned.training.model or training.score is None:
            verdict = learned.training
        reason = learned.training.reason + f"; by user, {reason}" * bool(count)
        count = learned.rows
    data = model.to_bytes()
    findings = Findings(
        "served" if data else "skipped" if verdict.score is None else "not_better",
        reason,
        count,
        verdict.score,
        verdict.baseline_score,
        {bound: value for bound, value in bounds.items() if value is not None},
        learned.insights(job.worth) if learned else None,
    )
    return findings, data


def _sampled_lift(log: pa.Table, experiment: Experiment) -> Lift | None:
    """On about `LIFT_PULLS` of each group at most, which bounds the memory.

    Users are taken whole, and by their key and not their rewards, so the interval stays valid.
    """
    drawn, held = len(log) - log["policy"].null_count, pc.sum(log["holdout"]).as_py()
    policy_step, holdout_step = (1 << (n // LIFT_PULLS).bit_length() for n in (drawn - held, held))
    if experiment.sticky:  # A user whom a rollout moved must be taken on both sides, or neither.
        policy_step = holdout_step = max(policy_step, holdout_step)
    parts, start = [], 0
    for batch in log.to_batches():
        keys = batch["user_key"].to_numpy()
        places = np.arange(start, start := start + len(batch), dtype=np.uint64)
        steps = pc.if_else(batch["holdout"], holdout_step, policy_step).to_numpy().view(np.uint64)
        taken = np.where(keys == NO_USER, places, keys) % steps == 0
        parts.append(batch.filter(pc.and_(batch["policy"].is_valid(), pa.array(taken))))
    sample = pa.Table.from_batches(parts)
    return lift_of(sample, experiment) if len(sample) else None


def _rows(batches: deque[pa.RecordBatch], keys: pa.Array, settings: Settings) -> Rows:
    """Those with a user and a reward in range, in time order. Frees `batches` on the way."""
    most, names = sum(map(len, batches)), batches[0]["arm"].dictionary if batches else pa.array([])
    dtypes = {"user": "i4", "arm": "i4", "reward": "f4", "time": "i8", "chosen_elsewhere": "?"}
    dtypes |= {"propensity": "f4"} if settings.method == "ips" else {}
    dtypes |= {"exposure": "f4"} if batches and "exposure" in batches[0].column_names else {}
    columns, count = {name: np.empty(most, dtype) for name, dtype in dtypes.items()}, 0
    low, high = np.float32(settings.low), np.float32(settings.high)
    while batches:
        log = pa.Table.from_batches([batches.popleft() for _ in range(min(len(batches), 256))])
        reward = log["reward"].to_numpy()
        usable = (reward >= low) & (reward <= high) & (log["user_key"].to_numpy() != NO_USER)
        sources = {
            "user": pc.index_in(log["user_key"], keys),
            "arm": pa.chunked_array([chunk.indices for chunk in log["arm"].chunks]),
            "chosen_elsewhere": log["policy"].is_null(),
        }
        end = count + int(usable.sum())
        for name, column in columns.items():
            column[count:end] = (sources[name] if name in sources else log[name]).to_numpy()[usable]
        count = end
        del log, sources
        pa.default_memory_pool().release_unused()

    ordered = {name: column[:count] for name, column in columns.items()}
    if (ordered["time"][1:] < ordered["time"][:-1]).any():
        order = ordered["time"].argsort(kind="stable")
        for column in ordered.values():
            column[:] = column[order]
    ordered.setdefault("propensity", np.broadcast_to(np.float32(np.nan), count))
    return Rows(**ordered, user_keys=keys.to_numpy(), arm_names=names.to_pylist())


def _frames(source: IO[bytes]) -> Iterator[bytes]:
    while len(header := source.read(LENGTH.size)) == LENGTH.size:
        [length] = LENGTH.unpack(header)
        if len(frame := source.read(length)) < length:
            break
        yield frame
    sys.exit()  # the parent is done with us, or gone


def _lower_priority() -> None:
    """Yields the processor, goes first if memory runs out, and dies with its parent."""
    os.nice(10)  # not the very lowest, which a busy machine would starve
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def main() -> None:
    _lower_priority()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # ends it quietly if the parent has gone
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that a stray print breaks no frame
    frames = _frames(sys.stdin.buffer)
    for frame in frames:
        segments = iter(frames.__next__, b"")
        try:
            findings, model = run(msgspec.msgpack.decode(frame, type=Job), segments)
        except (UpperhandError, MemoryError) as error:
            findings, model = Findings("failed", str(error) or "out of memory"), b""
        for _ in segments:
            pass
        for answer in (msgspec.json.encode(findings), model):
            answers.write(LENGTH.pack(len(answer)))
            answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    main()
