"""Tickets and /v1/track, on the real server in front of a rig's selector."""

import asyncio
import base64
import contextlib

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

from tests.support.rig import NOW
from upperhand import local
from upperhand.admin.experiments import archive, conclude, set_experiment
from upperhand.admin.rules import Rules
from upperhand.config import make_config
from upperhand.control.records import TicketKey
from upperhand.control.writer import write_control
from upperhand.runtime.errors import BadInput
from upperhand.runtime.health import health
from upperhand.selector.tracking import Tracker
from upperhand.web.routes import routes
from upperhand.web.server import serving
from upperhand.web.tracking import tracking_routes

SHOP = "https://shop.example"
TRACKING = {"http": {"origins": [SHOP], "deadline": "60s"}}
AMOUNTS = {"reward_type": "amount", "max": 100}


@pytest.fixture
async def serve():
    """Call it with a selector, to get what posts to that selector's server from the shop's page."""
    async with contextlib.AsyncExitStack() as stack:
        session = await stack.enter_async_context(aiohttp.ClientSession())

        async def serve(selector):
            config, bind = selector.clients.config, f"127.0.0.1:{local.free_port()}"
            tracker = Tracker(config.topics, selector.supervisor, selector.http)
            own = [*routes(config, selector.http), *tracking_routes(config.http, tracker)]
            await stack.enter_async_context(serving(config.http, bind, CollectorRegistry(), own))
            stack.callback(asyncio.create_task(selector.forwarder.forward_forever()).cancel)

            async def post(body, origin=SHOP, path="/v1/track", method="POST"):
                headers = {"Origin": origin} if origin else {}
                url = f"http://{bind}{path}"
                async with session.request(method, url, json=body, headers=headers) as answer:
                    await answer.read()
                    return answer

            return post

        yield serve


async def ticket_of(rig, id="1", **request):
    [selection] = await rig.select({"id": id, **request})
    return selection["ticket"]


def click(ticket, **more):
    return {"ticket": ticket, "event": "click", **more}


def impression(ticket, **more):
    return {"ticket": ticket, "event": "impression", **more}


async def counts(rig):
    await rig.read()
    return await rig.total("pulls"), await rig.total("reward_sum")


async def test_without_origins_there_is_no_ticket_no_key_and_no_route(make_rig, serve):
    rig = await make_rig()
    assert "ticket" not in (await rig.select({"id": "1"}))[0]
    assert rig.selector.control.state.all_of(TicketKey) == []
    post = await serve(rig.selector)
    assert (await post(click("x"), origin=None)).status == 404


async def test_a_selection_has_one_ticket_on_the_topic_over_http_and_after_a_restart(make_rig):
    rig = await make_rig(TRACKING)
    ticket = await ticket_of(rig, user="someone@example.com")
    await rig.restart()
    rig.now += 1000
    assert (await rig.over_http({"id": "1"}))[0]["ticket"] == await ticket_of(rig) == ticket
    assert await ticket_of(rig, "2") != ticket
    assert b"someone" not in base64.urlsafe_b64decode(ticket.partition(".")[0] + "==")


async def test_only_a_selection_that_has_a_decision_has_a_ticket(make_rig):
    rig = await make_rig(TRACKING)
    assert "ticket" not in (await rig.select({"id": "1", "arms": ["gone"]}))[0]
    health.down("Redis", "it is away", seen_by="test")
    [selection] = await rig.over_http({"id": "2"})
    assert (selection["reason"], "ticket" in selection) == ("unavailable", True)


async def test_selectors_that_each_wrote_a_key_sign_alike_and_accept_each_other(make_rig, serve):
    rig = await make_rig(TRACKING)
    ticket = await ticket_of(rig)
    await write_control(rig.kafka, second := TicketKey("0", b"written at the same moment"))
    await rig.restart()
    assert await ticket_of(rig) == ticket
    assert (await (await serve(await rig.another()))(click(ticket))).status == 202
    assert await counts(rig) == (1, 1)
    assert "moment" not in repr(second)


async def test_replays_add_to_no_count_and_do_not_reach_kafka(make_rig, serve):
    rig = await make_rig(TRACKING)
    ticket, posts = (
        await ticket_of(rig),
        [await serve(s) for s in (rig.selector, await rig.another())],
    )
    before = sum(rig.ends().values())
    calls = [post([impression(ticket), click(ticket)] * 50) for post in posts * 10]
    assert {answer.status for answer in await asyncio.gather(*calls)} == {202}
    assert (await posts[0](click(ticket, position=1))).status == 202
    assert sum(rig.ends().values()) - before == 2 * len(posts)
    await rig.close(30_000)
    assert (await counts(rig), (await rig.status())["unmatched"]) == ((1, 1), 0)


async def test_a_ticket_reports_nothing_but_its_own_decision(make_rig, serve):
    rig = await make_rig(TRACKING)
    ticket, post = await ticket_of(rig, arms=["a"]), await serve(rig.selector)
    await ticket_of(rig, "2", arms=["b"])
    extras = {"id": "2", "arm": "b", "reward": 50, "user": "u", "metric": "m"}
    assert (await post([impression(ticket, **extras), click(ticket, **extras)])).status == 202
    await rig.close(30_000)
    [outcome] = rig.published["outcomes"]
    assert [outcome.get(field) for field in extras] == ["1", "a", 1, None, None]


async def test_a_ticket_that_is_altered_or_from_another_prefix_is_refused(make_rig, serve):
    rig, other = await make_rig(TRACKING), await make_rig(TRACKING)
    ticket, post = await ticket_of(rig), await serve(rig.selector)
    claims, second = ticket.partition(".")[0], (await ticket_of(rig, "2")).partition(".")[2]
    for bad in "", "é", claims, f"{claims}.{second}", ticket + "=", await ticket_of(other):
        assert (await post([impression(ticket), click(bad)])).status == 403
    assert await counts(rig) == (0, 0)


async def test_a_ticket_ends_with_its_window_even_if_the_id_is_used_again(make_rig, serve):
    rig = await make_rig(TRACKING)
    ticket, post = await ticket_of(rig), await serve(rig.selector)
    rig.now = NOW + 10_000
    assert (await post(impression(ticket))).status == 202
    await rig.restart(window="1h")
    rig.now += 1
    post = await serve(rig.selector)
    assert await ticket_of(rig) != ticket
    assert (await post(click(ticket))).status == 410
    assert await counts(rig) == (1, 0)


@pytest.mark.parametrize("rewards", [AMOUNTS, {"reward_type": "rating", "min": 1, "max": 5}])
async def test_a_page_cannot_report_an_amount_or_a_rating(make_rig, serve, rewards):
    rig = await make_rig(TRACKING, **rewards)
    ticket, post = await ticket_of(rig), await serve(rig.selector)
    answer = await post(click(ticket))
    assert (answer.status, "metric named `click`" in await answer.text()) == (400, True)
    assert (await post(impression(ticket))).status == 202
    assert await counts(rig) == (1, 0)


async def test_a_ticket_outlives_the_conclusion_of_its_experiment(make_rig, serve):
    rig = await make_rig(TRACKING)
    ticket, post = await ticket_of(rig), await serve(rig.selector)
    await conclude(rig.session, "e", "a")
    assert "ticket" not in (await rig.select({"id": "2"}))[0]
    assert (await post(click(ticket))).status == 202
    assert await counts(rig) == (1, 1)


async def test_a_ticket_of_an_archived_experiment_has_expired(make_rig, serve):
    rig = await make_rig(TRACKING)
    await set_experiment(rig.session, "old", {"count_on": "impression", "window": "10s"})
    ticket, post = await ticket_of(rig, experiment="old", arms=["a"]), await serve(rig.selector)
    await archive(rig.session, "old")
    rules, rig.selector.upkeep.is_leader = Rules(rig.kafka, rig.selector.upkeep), True
    for time in 13_000, 20_000:
        await rig.close(time)
        await rules.apply(rig.session)
        await rig.selector.control.catch_up()
        await rig.session.follow_control()
    assert "old" not in rig.session.experiments
    assert (await post(click(ticket))).status == 410


async def test_an_event_that_kafka_did_not_take_can_be_sent_again(make_rig, serve):
    rig = await make_rig(TRACKING)
    ticket, post = await ticket_of(rig), await serve(rig.selector)
    health.down("Kafka", "broker-7.internal is away", seen_by="test")
    assert (await post(click(ticket))).status == 503
    health.up("Kafka", seen_by="test")
    assert (await post(click(ticket))).status == 202
    assert await counts(rig) == (1, 1)


@pytest.mark.parametrize("token", [{}, {"token": "open-sesame"}], ids=["no token", "token"])
async def test_only_listed_origins_may_call_and_only_this_route(make_rig, serve, token):
    rig = await make_rig({"http": TRACKING["http"] | token})
    ticket, post = await ticket_of(rig), await serve(rig.selector)
    for origin in "http://shop.example", "https://shop.example.com", "null":
        for method in "OPTIONS", "POST":
            answer = await post(click(ticket), origin, method=method)
            assert (answer.status, answer.headers.get("Access-Control-Allow-Origin")) == (403, None)
    assert (await post({"experiment": "e", "id": "1"}, path="/v1/rewards")).status in (401, 403)
    assert await counts(rig) == (0, 0)
    assert (await post(None, method="OPTIONS")).headers["Access-Control-Allow-Origin"] == SHOP
    assert (await post(click(ticket), origin=None)).status == 202


async def test_a_bad_event_is_refused_with_its_cause(make_rig, serve):
    rig = await make_rig(TRACKING)
    ticket, post = await ticket_of(rig), await serve(rig.selector)
    for body, status, cause in [
        ({"ticket": ticket, "event": "purchase"}, 400, "$.event"),
        ({"event": "click"}, 400, "`ticket`"),
        (click(ticket, position=2), 400, "last `position` is 1"),
        ([click(ticket)] * 101, 400, "<= 100"),
        (click("x" * 70_000), 413, "exceeds"),
    ]:
        answer = await post(body)
        assert (answer.status, cause in await answer.text()) == (status, True)


def test_an_origin_is_read_as_a_browser_would_send_it(monkeypatch):
    written = "HTTPS://Shop.Example:443/, http://localhost:5173,https://bücher.example"
    monkeypatch.setenv("UPPERHAND_HTTP__ORIGINS", written)
    sent = [SHOP, "http://localhost:5173", "https://xn--bcher-kva.example"]
    assert make_config({}).http.origins == sent


@pytest.mark.parametrize("bad", ["*", "null", "shop.example", f"{SHOP}/cart", "https://*.example"])
def test_what_is_not_one_origin_is_refused(bad):
    with pytest.raises(BadInput, match=r"http\.origins\.0: expected an origin"):
        make_config({"http": {"origins": [bad]}})


async def test_a_click_on_an_amount_experiment_counts_once_toward_its_click_metric(make_rig, serve):
    rig = await make_rig(TRACKING, **AMOUNTS, metrics={"click": {}})
    ticket = await ticket_of(rig)
    for selector in rig.selector, await rig.another():
        assert (await (await serve(selector))(click(ticket))).status == 202
    await rig.close(30_000)
    [outcome] = rig.published["outcomes"]
    assert (outcome["reward"], outcome["metrics"]) == (0, {"click": 1})


async def test_a_slates_ticket_reports_only_the_places_that_it_has(make_rig, serve):
    rig = await make_rig(TRACKING, arms=["a", "b", "c"], slate=3)
    ticket, post = await ticket_of(rig, count=2), await serve(rig.selector)
    assert [(await post(click(ticket, position=p))).status for p in (None, 3)] == [400, 400]
    assert (await post([impression(ticket, position=1), click(ticket, position=2)])).status == 202
    await rig.close(30_000)
    assert [(o["position"], o["reward"]) for o in rig.published["outcomes"]] == [(1, 0), (2, 1)]
