import asyncio
import json

import msgspec
import pytest
from typer.testing import CliRunner

from upperhand.cli.app import app
from upperhand.config import load_config
from upperhand.ledger.counters.imports import IMPORTED
from upperhand.ledger.counters.mirror import Mirror
from upperhand.log import outcomes_of, read_log
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import Publisher, RecordSet
from upperhand.streaming.topics import ensure_topics

EXPERIMENTS = """
[experiments.banner]
count_on = "impression"
holdout = 0.2
[experiments.copy]
count_on = "impression"
[experiments."home/top.v2"]
count_on = "impression"
[experiments.listed]
count_on = "impression"
arms = ["a", "b"]
[experiments.basket]
count_on = "impression"
reward_type = "amount"
max = 100
[experiments.stars]
count_on = "impression"
reward_type = "rating"
min = 1
max = 5
"""


class Site:
    """A prefix on the real servers, on which the service has never run."""

    def __init__(self, folder, text):
        self.folder, self.path = folder, folder / "upperhand.toml"
        self.path.write_text(text)
        self.config = load_config(self.path)

    def run(self, *arguments):
        arguments = [*map(str, arguments), "--config", str(self.path)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def file(self, text, name="rows.csv"):
        (self.folder / name).write_text(text)
        return self.folder / name

    def add(self, experiment, text):
        return self.json("import", experiment, self.file(text))

    def send(self, topic, messages):
        async def send():
            await ensure_topics(self.config)
            values = [msgspec.json.encode(message) for message in messages]
            async with Publisher(self.config) as publisher:
                await publisher.publish([RecordSet(getattr(self.config.topics, topic), values)])

        asyncio.run(send())

    def log(self, experiment):
        outcomes = outcomes_of(
            experiment, asyncio.run(read_log(KafkaClients(self.config), experiment))
        )
        return sorted(outcomes, key=lambda outcome: (outcome.time, outcome.id))

    def totals(self, experiment):
        """Each arm's imported pulls, reward sum and sum of squares."""

        async def read():
            async with Store(self.config) as store:
                return (await Mirror.load(store)).rosters[experiment]

        roster = asyncio.run(read())
        return dict(zip(roster.arms, roster.totals[:, IMPORTED].tolist(), strict=True))


@pytest.fixture
def site(kafka, redis_server, prefix, tmp_path):
    servers = f"""prefix = "{prefix}"
data_dir = "{tmp_path / "data"}"
kafka = {{ brokers = ["{kafka.address}"], partitions = 1 }}
redis.url = "{redis_server.url}"
"""
    return Site(tmp_path, servers + EXPERIMENTS)
