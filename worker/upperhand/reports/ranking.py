"""An experiment's ranker as a command reads it from the servers, with no selector."""

from pathlib import Path

import pyarrow.compute as pc

from upperhand.config import Config
from upperhand.control.seeding import record_of
from upperhand.evaluation.arrays import array, numbered
from upperhand.ledger.choosing.ranking import live_ranker
from upperhand.ledger.experiments.served import ServedExperiment, ServedModel
from upperhand.log import read_log
from upperhand.personal.model import PersonalModel
from upperhand.ranking.model_file import check_replaceable
from upperhand.ranking.ranker import Ranker
from upperhand.ranking.rated import Rated
from upperhand.ranking.recommender import Recommender
from upperhand.reports.status import read_stored
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.runtime.errors import UpperhandError
from upperhand.runtime.user_keys import user_keys
from upperhand.store.connection import Store
from upperhand.store.models import Models
from upperhand.streaming.clients import KafkaClients


async def read_recommender(
    clients: KafkaClients, name: str, rated_by: str | None = None, clock: Clock = milliseconds
) -> Recommender:
    """It needs Kafka only to learn what the user `rated_by` has rated."""
    ranker, experiment = await _read_ranker(clients.config, name, clock)
    if rated_by is None:
        return Recommender(ranker)
    return Recommender(ranker, await _read_rated(clients, experiment, ranker, rated_by, clock))


async def export_model(
    clients: KafkaClients, name: str, path: Path, with_rated: bool, clock: Clock = milliseconds
) -> int:
    """Returns the model's version."""
    check_replaceable(path)
    ranker, experiment = await _read_ranker(clients.config, name, clock)
    if ranker.version is None:
        raise UpperhandError(f"no model serves {name!r}; `upperhand models list` says why")
    rated = await _read_rated(clients, experiment, ranker, None, clock) if with_rated else None
    Recommender(ranker, rated).save(path, with_rated=with_rated)
    return ranker.version


async def _read_ranker(config: Config, name: str, clock: Clock) -> tuple[Ranker, ServedExperiment]:
    async with Store(config) as store:
        with store.reaching():
            stored = await read_stored(store, name)
            served = await _serving_model(Models(store), name)
    settings, roster = stored.experiment(config, name)
    experiment = ServedExperiment(record_of(name, settings, clock()), settings, roster)
    roster.review(clock())
    return live_ranker(experiment, served), experiment


async def _serving_model(models: Models, name: str) -> ServedModel | None:
    tried = None
    while (serving := (await models.serving()).get(name)) and serving != tried:
        if data := await models.load(serving.blob):
            return ServedModel(serving.version, PersonalModel.from_bytes(data))
        tried = serving  # It was replaced while it was read.
    return None


async def _read_rated(
    clients: KafkaClients,
    experiment: ServedExperiment,
    ranker: Ranker,
    only_user: str | None,
    clock: Clock,
) -> Rated:
    log = await read_log(clients, experiment.name, ["user_key", "arm", "reward"], clock=clock)
    if only_user is not None:
        log = log.filter(pc.equal(log["user_key"], user_keys([only_user])[0]))
    arm, names = numbered(log["arm"])
    ratings = experiment.settings.reward_type == "rating"
    places = ranker.arms.places(names)[arm]
    return Rated.of(array(log["user_key"]), places, array(log["reward"]), ratings)
