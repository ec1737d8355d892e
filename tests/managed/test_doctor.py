import asyncio
import json

import pytest
import redis

from tests.managed.redis_deployments import DEPLOYMENTS
from tests.support import Service, eventually
from upperhand import local
from upperhand.doctor import examine
from upperhand.recovery.startup import open_for_command
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients

BANNER = {"banner": {"arms": ["a", "b"], "count_on": "impression"}}
EVENTS = [
    {"event": {"type": "view"}, "context": {"decision": "d1"}},
    {"event": {"type": "click"}, "context": {"decision": "d1"}},
]


@pytest.fixture(scope="module")
def sound_redis():
    with local.Redis({"appendonly": "yes"}) as server:
        yield server


@pytest.fixture
def make(broker, sound_redis, tmp_path):
    return lambda **settings: Service(tmp_path, broker.address, sound_redis.url, BANNER, **settings)


def findings(service):
    async def collect():
        return [finding async for finding in examine(service.config)]

    return asyncio.run(collect())


def troubles(service):
    return [finding for finding in findings(service) if finding.level != "ok"]


def first_start(service):
    async def start():
        async with Store(service.config) as store:
            await open_for_command(KafkaClients(service.config), store)

    asyncio.run(start())


def test_before_the_first_start_all_is_well_and_nothing_is_made(make, operator, sound_redis):
    service = make()
    report = json.loads(service.command("doctor", "--json").stdout)
    assert report["ok"] and {finding["level"] for finding in report["findings"]} == {"ok"}
    assert not [topic for topic in operator.topics() if topic.startswith(service.prefix)]
    with redis.Redis.from_url(sound_redis.url) as client:
        assert not client.keys(f"*{service.prefix}*")


def test_what_the_service_makes_for_itself_is_sound(make):
    service = make()
    first_start(service)
    assert troubles(service) == []


def test_one_run_names_each_absent_server_and_the_missing_token(tmp_path):
    kafka, other = (f"{local.HOST}:{local.free_port()}" for _ in range(2))
    service = Service(tmp_path, kafka, f"redis://{other}", BANNER, http={"bind": "0.0.0.0:6066"})
    done = service.command("doctor", check=False)
    assert done.returncode == 1 and done.stderr == ""
    assert all(words in done.stdout for words in (kafka, other, "http.token", "Problems: 3."))


@pytest.mark.parametrize(
    ("topic", "settings", "level", "words"),
    [
        ("requests", {"message.timestamp.type": "CreateTime"}, "warning", "the broker's time"),
        ("rewards", {"retention.ms": "60000"}, "problem", "for 1m, but needs 1.02d"),
        ("outcomes", {"retention.ms": "3600000"}, "problem", "for 1h, but needs 1.02d"),
        ("selections", {"retention.ms": "864000000"}, "problem", "for 10d, but needs 90d"),
        ("rewards", {"retention.bytes": "1000000"}, "warning", "past 1000000 bytes"),
        ("selections", {"retention.ms": "-1"}, "warning", "for ever"),
        ("outcomes", {"cleanup.policy": "compact"}, "problem", "compacted"),
        ("log", {"cleanup.policy": "delete"}, "problem", "expire"),
        ("models", {"max.message.bytes": "100000"}, "problem", "100000 bytes"),
        ("outcomes", None, "problem", "needs 3 partitions"),
    ],
)
def test_a_topics_fault_is_found_and_its_remedy_mends_it(
    topic, settings, level, words, make, operator
):
    service = make()
    service.create_topics()
    name = service.topic(topic)
    if settings:
        [(key, value)] = settings.items()
        operator.carry_out(f"kafka-configs.sh --alter --topic {name} --add-config {key}={value}")
    else:
        operator.carry_out(f"kafka-topics.sh --alter --topic {name} --partitions 3")
    [finding] = eventually(lambda: troubles(service))
    assert finding.level == level and words in finding.text
    operator.carry_out(finding.remedy)
    eventually(lambda: not troubles(service))


@pytest.mark.parametrize(
    "settings",
    [
        {"cleanup.policy": "compact"},
        {"cleanup.policy": "compact", "retention.ms": "1000"},
        {"retention.ms": "3600000"},
    ],
)
def test_its_advice_for_a_mapped_topic_only_ever_keeps_more(settings, make, operator, prefix):
    operator.create(topic := f"{prefix}.orders", **settings)
    service = make(inputs=[{"kind": "reward", "topic": topic, "experiment": "banner"}])
    before = operator.settings(topic)

    [finding] = [finding for finding in troubles(service) if finding.subject == topic]
    operator.carry_out(finding.remedy)

    [(key, value)] = operator.settings(topic).items() - before.items()
    assert key in ("retention.ms", "min.compaction.lag.ms") and int(value) > int(before[key])
    assert not [finding for finding in troubles(service) if finding.subject == topic]


def test_its_remedies_take_an_account_from_no_rights_to_a_clean_report(make, ways, operator):
    service = make(kafka=ways["PLAIN"] | {"sasl_username": "limited"})
    done = set()

    def mended():
        found = troubles(service)
        for remedy in {finding.remedy for finding in found} - done:
            operator.carry_out(remedy)
            done.add(remedy)
        return not found

    eventually(mended)
    assert sum("--create" in remedy for remedy in done) == len(service.config.topics)
    assert sum("--group" in remedy for remedy in done) == 2


def test_an_account_that_may_only_read_is_told_so(make, ways, operator):
    service = make(kafka=ways["PLAIN"] | {"sasl_username": "limited"})
    make(prefix=service.prefix).create_topics()
    service.save()
    operator.allow("topic", service.prefix, ["read", "describe_configs"])
    operator.allow("group", service.prefix, ["read"])
    expected = {"the account may not write this topic"}
    eventually(lambda: {finding.text for finding in troubles(service)} == expected)


@pytest.mark.parametrize(
    ("settings", "level", "words"),
    [
        ({"maxmemory-policy": "allkeys-lru"}, "problem", "deletes statistics"),
        ({"maxmemory-policy": "volatile-lru"}, "warning", "volatile-lru"),
        ({"appendonly": "no"}, "warning", "none, so after a restart"),
        ({"appendonly": "no", "save": "60 1"}, "warning", "snapshots only"),
        ({"appendonly": "no", "rename-command": 'CONFIG ""'}, "warning", "no append-only file"),
        ({"user": "default on nopass ~* +@all -@scripting"}, "problem", "refuses scripts"),
        ({"user": "default on nopass ~* +@all -info"}, "warning", "may not see"),
    ],
)
def test_a_fault_of_redis_is_found(settings, level, words, make):
    with local.Redis({"appendonly": "yes"} | settings) as server:
        [finding] = troubles(make(redis={"url": server.url}))
    assert finding.level == level and words in finding.text and finding.remedy


def test_a_replica_is_not_taken_for_the_primary(make, sound_redis):
    following = {"appendonly": "yes", "replicaof": f"{local.HOST} {sound_redis.port}"}
    with local.Redis(following) as server:
        [finding] = troubles(make(redis={"url": server.url}))
    assert "is a replica" in finding.text


@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_it_sees_the_settings_of(deployment, make, managed_redis):
    section, _ = managed_redis(deployment)
    assert [finding.subject for finding in troubles(make(redis=section))] == ["Redis persistence"]


def test_a_wiped_redis_and_a_changed_scale_are_problems(make):
    service = make()
    first_start(service)
    with local.Redis({"appendonly": "yes"}) as empty:
        [finding] = troubles(make(prefix=service.prefix, redis={"url": empty.url}))
    assert finding.level == "problem" and "upperhand rebuild" in finding.remedy

    service.settings["experiments"] = {
        "banner": BANNER["banner"] | {"reward_type": "amount", "max": 9}
    }
    service.save()
    [finding] = troubles(service)
    assert finding.level == "problem" and "experiments.banner.reward_type" in finding.text


@pytest.mark.parametrize(
    ("mapping", "level", "words"),
    [
        ({}, "ok", 'usable (1), such as {"experiment":"banner","id":"d1"}'),
        ({"fields": {"id": "context.decision_id"}}, "problem", "missing required field `id`"),
        ({"where": {"event.type": "Click"}}, "warning", 'event.type is "view" or "click"'),
        ({"where": {"type": "click"}}, "warning", "type is absent"),
        (
            {"fields": {"id": "context.decision", "user": "usr"}},
            "warning",
            "no recent impression has usr",
        ),
    ],
)
def test_a_mapping_is_tried_on_recent_messages(mapping, level, words, make, operator, prefix):
    topic = f"{prefix}.site-events"
    operator.create(topic, **{"message.timestamp.type": "LogAppendTime"})
    source = {"kind": "impression", "topic": topic, "experiment": "banner"}
    source |= {"where": {"event.type": "click"}, "fields": {"id": "context.decision"}}
    service = make(inputs=[source | mapping])
    service.send(topic, EVENTS)
    finding = next(finding for finding in findings(service) if finding.subject == "inputs.0")
    assert finding.level == level and words in finding.text


def test_a_missing_input_topic_and_unusable_requests_are_found(make, prefix):
    make(prefix=prefix).create_topics()
    service = make(prefix=prefix, inputs=[{"kind": "reward", "topic": f"{prefix}.typo"}])
    service.send("requests", [{"experiment": "banner", "id": 1}, {"experiment": "baner", "id": 2}])
    missing, unusable = troubles(service)
    assert "inputs.0.topic" in missing.remedy
    assert "1 of 2" in unusable.text and "'baner'" in unusable.text
