"""What the service and its commands do when the schema registry is away, slow or wrong."""

import asyncio
import re
import ssl
from base64 import b64decode, b64encode
from functools import partial

import pytest
import trustme
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.schema_registry import Writers, serving
from tests.support.service import eventually
from upperhand import local
from upperhand.admin.forget import forget
from upperhand.config import make_config
from upperhand.doctor import examine
from upperhand.doctor.registry import check_registry
from upperhand.inputs.checks import Unusable
from upperhand.inputs.schemas import Schemas
from upperhand.reports.explain import explain
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.schema_registry import SchemaRegistry

TOPIC = "shop.events"
SOURCE = {"kind": "reward", "topic": TOPIC, "format": "avro", "experiment": "e"}
SOURCE |= {"fields": {"id": "decision"}}


def schema(*more):
    fields = [("decision", "long"), ("reward", "double"), *((name, "string") for name in more)]
    listed = [{"name": name, "type": own} for name, own in fields]
    return {"type": "record", "name": "Order", "fields": listed}


@pytest.fixture
async def rig(make_rig, gate, monkeypatch):
    monkeypatch.setenv("UPPERHAND_KAFKA__SCHEMA_REGISTRY", gate.url)
    return await make_rig({"inputs": [SOURCE]}, reward_type="amount", max=100)


async def fetch_once(rig):
    await rig.read({key: (rig.position.get(key, 0), end) for key, end in rig.ends().items()})


@pytest.mark.parametrize(
    "answer",
    [None, (503, b"<html>"), (404, b"<html>"), (401, {"error_code": 401}), (200, b"<html>")],
    ids=["silence", "503", "a proxy's 404", "401", "a login page"],
)
async def test_an_outage_holds_one_input_back_and_loses_nothing(rig, gate, writers, answer):
    old, new = writers.avro(schema()), writers.avro(schema("coupon"))
    await rig.select({"id": 1})
    rig.append(TOPIC, old({"decision": 1, "reward": 1}))
    await rig.read()

    gate.instead = answer
    if not answer:
        gate.is_open.clear()
    rig.append(TOPIC, old({"decision": 1, "reward": 2}))
    rig.append(TOPIC, new({"decision": 1, "reward": 4, "coupon": "x"}))
    rig.append(TOPIC, old({"decision": 1, "reward": 8}))
    rig.append("requests", {"id": 2})
    await fetch_once(rig)
    rig.now += 60_000
    await rig.selector.ends.note(rig.session)
    await fetch_once(rig)
    await rig.selector.closer.close(rig.session)

    assert [selection["id"] for selection in rig.published["selections"]] == ["1", "2"]
    assert await rig.total("reward_sum") == 3
    assert rig.published["outcomes"] == []

    gate.instead = None
    gate.is_open.set()
    await rig.close(70_000)
    assert [outcome["reward"] for outcome in rig.published["outcomes"]] == [15]
    assert rig.published["rejected"] == []
    assert health.is_up("the schema registry")


async def test_an_id_that_the_registry_lacks_is_rejected_and_the_rest_is_read(rig, writers):
    await rig.select({"id": 1})
    rig.append(TOPIC, stray := b"\0\0\x0f\0\0\2")
    rig.append(TOPIC, writers.avro(schema())({"decision": 1, "reward": 2}))
    await rig.close(60_000)
    [rejected], [outcome] = rig.published["rejected"], rig.published["outcomes"]
    assert "has no schema 983040" in rejected["reason"]
    assert b64decode(rejected["payload_base64"]) == stray and outcome["reward"] == 2


async def test_a_schema_that_the_registry_lacked_is_asked_for_again(gate):
    now = 0.0
    kafka = make_config({"kafka": {"schema_registry": gate.url}}).kafka
    schemas = Schemas(SchemaRegistry(kafka), "avro", (), lambda: now)
    lagging = asyncio.create_task(schemas.settle([900_001]))
    await asyncio.to_thread(eventually, lambda: len(gate.calls) > 1, every=0.001)
    gate.known["/schemas/ids/900001"] = {"schema": '"string"'}
    await lagging
    assert schemas.get(900_001)

    await schemas.settle([900_002])
    gate.known["/schemas/ids/900002"] = {"schema": '"string"'}
    with pytest.raises(Unusable):
        schemas.get(900_002)
    now += 10
    await schemas.settle([900_002])
    assert schemas.get(900_002)


async def test_a_rebuild_reads_the_input_again_or_says_that_it_cannot(rig, gate, writers):
    await rig.select({"id": 1})
    rig.append(TOPIC, writers.avro(schema())({"decision": 1, "reward": 2}))
    await rig.read()
    await rig.wipe()

    gate.instead = 503, b""
    with pytest.raises(Unreachable, match=r"the schema registry at .* answered 503"):
        await rig.rebuild()
    gate.instead = None
    await rig.rebuild()
    assert await rig.total("reward_sum") == 2


async def test_explain_tells_of_binary_events_and_of_their_rejection(rig, writers):
    write = writers.avro(schema())
    await rig.select({"id": 1234})
    rig.append(TOPIC, write({"decision": 1234, "reward": 2}))
    rig.append(TOPIC, write({"decision": 1234, "reward": 1e300}))
    rig.append(TOPIC, write({"decision": 5, "reward": 1e300}))
    await rig.read()
    story = await explain(rig.kafka, "e", "1234")
    told = [(event.kind, bool(event.rejected)) for event in story.events]
    assert sorted(told) == [("message", True), ("request", False), ("reward", False)]


async def test_a_rejected_binary_event_does_not_bring_back_an_erased_user(rig, writers):
    await forget(rig.kafka, ["ann"])
    await rig.selector.control.catch_up()
    write = writers.avro(schema("buyer"))
    ann, bob = (write({"decision": 1, "reward": 1e300, "buyer": name}) for name in ("ann", "bob"))
    for value in ann, bob, ann + b"damaged":
        rig.append(TOPIC, value)
    await rig.read()
    payloads = [b64decode(rejected["payload_base64"]) for rejected in rig.published["rejected"]]
    assert payloads == [b"", bob, b""]


def test_a_held_back_topic_of_requests_stops_no_other_topic(make_service, registry, gate, prefix):
    topic = f"{prefix}.pages"
    source = SOURCE | {"kind": "request", "topic": topic, "start": "beginning"}
    experiment = {"arms": ["a"], "count_on": "impression"}
    service = make_service({"e": experiment}, inputs=[source], kafka={"schema_registry": gate.url})
    admin = AdminClient({"bootstrap.servers": service.broker, "log_level": 0})
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    worker, write = service.start(), Writers(registry.url, topic).avro(schema("padding"))

    gate.instead = 503, b""
    # It takes several fetches, and other topics usually wait for such a backlog of requests.
    pages = [write({"decision": n, "reward": 0, "padding": "x" * 200_000}) for n in range(30)]
    service.send(topic, pages)
    eventually(lambda: "the schema registry" in worker.call("/readyz")[1])
    is_up = partial(worker.metric, "upperhand_dependency_up", dependency="schema_registry")
    eventually(lambda: is_up() == 0)
    service.send("impressions", [{"experiment": "e", "id": "elsewhere", "arm": "a"}])
    eventually(lambda: service.total("e", "pulls") == 1)

    async def findings():
        return {finding.subject: finding async for finding in examine(service.config)}

    found = asyncio.run(findings())
    assert found["Schema registry"].level == found["inputs.0"].level == "problem"

    gate.instead = None
    assert len(service.read("selections", 30)) == 30
    eventually(lambda: worker.is_ready() and is_up() == 1)
    assert service.read("rejected") == []
    found = asyncio.run(findings())
    assert found["Schema registry"].level == found["inputs.0"].level == "ok"


async def test_the_account_and_the_authority_are_used_and_no_password_is_shown(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(local.HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    login = "Basic " + b64encode(b"app:s3/cret").decode()

    def answer(request):
        return (200, ["AVRO"]) if request.headers["Authorization"] == login else (401, {})

    async def finding(url, trusted=True, **account):
        kafka = {"schema_registry": url, **{f"schema_registry_{k}": v for k, v in account.items()}}
        kafka |= {"https_ca_location": tmp_path / "ca.pem"} if trusted else {}
        config = make_config({"kafka": kafka})
        found = await check_registry(config)
        assert not re.search("s3.{1,3}cret|app:secret", found.text + repr(config))
        return found.text

    with serving(answer, tls) as url:
        assert "has AVRO" in await finding(url, username="app", password="s3/cret")
        assert "has AVRO" in await finding(url.replace("//", "//app:s3%2Fcret@"))
        assert "schema_registry_password" in await finding(url.replace("//", "//app:secret@"))
        assert "https_ca_location" in await finding(url, trusted=False)
    assert "Cannot connect" in await finding(url.replace("//", "//app:secret@"))


@pytest.mark.parametrize(
    ("kafka", "formats", "named"),
    [
        ({}, ["avro"], "inputs.0.format: avro needs kafka.schema_registry"),
        ({"schema_registry": "http://r"}, ["avro", "json"], "inputs.1.format: an earlier input"),
        ({"schema_registry": "r:8081"}, [], "starts with https://"),
        ({"schema_registry": "http://a,http://b"}, [], "one URL"),
        ({"schema_registry": "http://app:se/cret@r"}, [], "percent-encode"),
        ({"schema_registry": "http://r", "schema_registry_password": "secret"}, [], "each other"),
    ],
)
def test_a_mistake_in_the_settings_is_named(kafka, formats, named):
    inputs = [{"kind": "reward", "topic": "t", "format": format_} for format_ in formats]
    with pytest.raises(BadInput, match=named) as raised:
        make_config({"kafka": kafka, "inputs": inputs})
    assert "cret" not in str(raised.value)
