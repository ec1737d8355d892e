"""Off-policy estimates on a file or on an experiment's log."""

import asyncio
import csv
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from upperhand.config import Experiment
from upperhand.control.follower import read_control
from upperhand.control.seeding import read_experiment
from upperhand.evaluation.arrays import between
from upperhand.evaluation.evaluate import (
    COLUMNS,
    Evaluation,
    EvenSplit,
    FixedArm,
    FixedSlate,
    Greedy,
    Target,
    evaluate,
)
from upperhand.evaluation.positions import POSITION_COLUMNS
from upperhand.history.file_log import open_log
from upperhand.history.row_ids import keys_of
from upperhand.log import SCHEMA, read_log
from upperhand.models import blobs
from upperhand.personal.model import PersonalModel
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import NO_USER
from upperhand.streaming.clients import KafkaClients


@dataclass(frozen=True)
class Question:
    """Which target to value, and on which period."""

    target: str = "even"
    max_weight: float | None = None
    since: int | None = None
    until: int | None = None

    def answer(self, log: pa.Table, target: Target, experiment: Experiment | None) -> Evaluation:
        return evaluate(between(log, self.since, self.until), target, experiment, self.max_weight)


async def evaluate_experiment(clients: KafkaClients, name: str, question: Question) -> Evaluation:
    experiment = await read_experiment(clients, name)
    target = await _target(question.target, (clients, name))
    columns = dict.fromkeys([*COLUMNS, *POSITION_COLUMNS * bool(experiment.slate)])
    columns |= {"context": None} if experiment.context else {}
    return question.answer(await read_log(clients, name, list(columns)), target, experiment)


def evaluate_file(
    path: Path,
    mapping: Mapping[str, str],
    question: Question,
    owner: tuple[KafkaClients, str] | None = None,
) -> Evaluation:
    """`owner` names the experiment whose model and unit rewards apply."""
    experiment = _experiment_for_file(*owner) if owner else None
    target = asyncio.run(_target(question.target, owner))
    by_period = question.since is not None or question.until is not None
    required = ["time"] * (by_period or isinstance(target, Greedy))
    optional = ["propensity", "eligible", "arms", "exclude", "sticky", "suggested"]
    arms = [target.name] if isinstance(target, FixedArm) else []
    arms += target.names if isinstance(target, FixedSlate) else ()
    with open_log(
        path, mapping, experiment, required=required, optional=optional, arms=arms, context=True
    ) as source:
        rows, repeats = source.read()
    found = question.answer(_as_log(rows), target, experiment)
    left_out = {"repeated": repeats} if repeats else {}
    notes = source.notes()
    if found.per == "user" and not experiment:
        notes.append(
            "A user's rewards are added up, and held to the largest in the file. For amounts and "
            "ratings, add --experiment NAME."
        )
    return replace(found, left_out=left_out | found.left_out, notes=notes)


def _experiment_for_file(clients: KafkaClients, name: str) -> Experiment:
    """The configuration comes first here, so that a file can be evaluated with no Kafka."""
    return clients.config.experiments.get(name) or asyncio.run(read_experiment(clients, name))


def _as_log(rows: pa.Table) -> pa.Table:
    found = dict(zip(rows.column_names, rows.columns, strict=True))
    nobody = np.full(len(rows), NO_USER, np.uint64)
    found["user_key"] = keys_of(found["user"]) if "user" in found else nobody
    absent = {name: pa.nulls(len(rows), SCHEMA.field(name).type) for name in COLUMNS}
    placed = [name for name in ("position", "identity", "context") if name in found]
    return pa.table(absent | found).select([*COLUMNS, *placed])


async def _target(text: str, owner: tuple[KafkaClients, str] | None) -> Target:
    if text == "even":
        return EvenSplit()
    if text.startswith("slate:"):
        names = tuple(next(csv.reader([text.removeprefix("slate:").replace("\n", " ")])))
        if not names or len(set(names)) < len(names):
            raise BadInput("--target slate: needs distinct arms, as in slate:a,b,c")
        return FixedSlate(names)
    if text != "model":
        return FixedArm(text.removeprefix("arm:"))
    if owner is None:
        raise BadInput("with a file, --target model needs --experiment NAME")
    return await _stored_model(*owner)


async def _stored_model(clients: KafkaClients, name: str) -> Greedy:
    """The one that serves, else the latest."""
    control = await read_control(clients)
    history = control.history(name)
    if version := history.versions.get(history.serving or max(history.versions, default=0)):
        wanted = [blob for blob in control.blobs.values() if blob.name == version.blob]
        if found := [data async for _, data in blobs.download(clients, wanted)]:
            return Greedy(PersonalModel.from_bytes(found[0]), version.time)
    raise BadInput(f"{name!r} has no stored model; `upperhand models list` says why")
