"""The training process: reads jobs and their segments from standard input, and answers each.

Both directions are frames, each a length and that many bytes. An empty frame ends the segments.
"""

import ctypes
import os
import signal
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand import factorization
from upperhand.config import Experiment
from upperhand.errors import UpperhandError
from upperhand.evaluation.report import LIFT_COLUMNS, lift_of
from upperhand.factorization import Rows, Settings
from upperhand.log.assembly import Assembly
from upperhand.log.omissions import Omissions
from upperhand.trainer.history import Findings
from upperhand.users import NO_USER

LENGTH = struct.Struct("<Q")
_PR_SET_PDEATHSIG = 1


class Job(msgspec.Struct):
    settings: dict[str, Any]
    """The experiment's."""
    since: int
    erased: bytes
    periods: tuple[tuple[int, int], ...]


def run(job: Job, segments: Iterable[bytes]) -> tuple[Findings, bytes]:
    experiment = Experiment.model_construct(**job.settings)
    settings = Settings(experiment.method, experiment.reward_type, experiment.low, experiment.high)
    columns = {"user_key", "arm", "reward", "time", "policy"}
    columns |= {"propensity"} if settings.method == "ips" else set()
    columns |= set(LIFT_COLUMNS) if experiment.holdout else set()
    narrow = dict.fromkeys(columns & {"reward", "propensity"}, pa.float32())
    omissions = Omissions(np.frombuffer(job.erased, np.uint64), job.periods)
    assembly = Assembly(sorted(columns), omissions, job.since, narrow)
    for value in segments:
        assembly.add_segment(value)

    log = assembly.finish()
    lift = lift_of(log, experiment) if experiment.holdout and len(log) else None
    bounds = {"low": lift.low, "estimate": lift.difference, "high": lift.high} if lift else {}
    log = dict(zip(log.column_names, log.columns, strict=True))
    rows = _rows(log, settings)
    training = factorization.train(rows, settings, np.random.default_rng())
    findings = Findings(
        "served" if training.model else "skipped" if training.score is None else "not_better",
        training.reason,
        len(rows),
        training.score,
        training.baseline_score,
        {bound: value for bound, value in bounds.items() if value is not None},
    )
    return findings, training.model.to_bytes() if training.model else b""


def _rows(log: dict[str, pa.ChunkedArray], settings: Settings) -> Rows:
    """Those with a user and a reward in range, in time order. Empties `log` to save memory."""
    within = pc.and_(
        pc.greater_equal(log["reward"], np.float32(settings.low)),
        pc.less_equal(log["reward"], np.float32(settings.high)),
    )
    usable = pc.and_(within, pc.not_equal(log["user_key"], np.uint64(NO_USER))).fill_null(False)
    count = pc.sum(usable, min_count=0).as_py()

    def take(column: pa.ChunkedArray, kind: type, read: Callable[[Any], Any] = lambda c: c) -> Any:
        values, done = np.empty(count, kind), 0
        for chunk in (column if count == len(column) else column.filter(usable)).chunks:
            values[done : done + len(chunk)] = read(chunk).to_numpy(zero_copy_only=False)
            done += len(chunk)
        return values

    def dictionary(column: pa.ChunkedArray) -> pa.Array:
        return (
            column.chunk(0).dictionary
            if column.num_chunks
            else pa.array([], column.type.value_type)
        )

    elsewhere = take(log.pop("policy"), np.bool_, lambda chunk: chunk.is_null())
    log["user_key"] = log["user_key"].dictionary_encode()
    keys, names = dictionary(log["user_key"]).to_numpy(), dictionary(log["arm"]).to_pylist()
    user = take(log.pop("user_key"), np.int32, lambda chunk: chunk.indices)
    arm = take(log.pop("arm"), np.int32, lambda chunk: chunk.indices)
    reward, time = take(log.pop("reward"), np.float32), take(log.pop("time"), np.int64)
    propensity = np.broadcast_to(np.float32(np.nan), count)
    if "propensity" in log:
        propensity = take(log.pop("propensity"), np.float32)
    log.clear()
    pa.default_memory_pool().release_unused()
    if (time[1:] < time[:-1]).any():
        order = time.argsort(kind="stable")
        for column in (user, arm, reward, propensity, time, elsewhere):
            if column.flags.writeable:
                column[:] = column[order]
    return Rows(user, arm, reward, propensity, time, elsewhere, keys, names)


def _frames(source: IO[bytes]) -> Iterator[bytes]:
    while len(header := source.read(LENGTH.size)) == LENGTH.size:
        [length] = LENGTH.unpack(header)
        if len(frame := source.read(length)) < length:
            break
        yield frame
    sys.exit()  # the parent is done with us, or gone


def _step_back() -> None:
    """Runs only on idle cores, goes first if memory runs out, and dies with its parent."""
    os.nice(19)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def main() -> None:
    _step_back()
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
