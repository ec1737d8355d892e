"""POST /v1/rank on a real selector, and the commands that must answer as it does."""

import asyncio
import threading
from contextlib import AsyncExitStack

import aiohttp
import msgspec
import pytest
from prometheus_client import CollectorRegistry

import upperhand
from upperhand import local
from upperhand.admin.experiments import archive, set_experiment
from upperhand.admin.forget import forget
from upperhand.control.records import ArmRecord
from upperhand.control.writer import write_control
from upperhand.ranking.ranker import Ranker
from upperhand.reports.ranking import export_model, read_recommender
from upperhand.runtime.errors import UpperhandError
from upperhand.selector.http_ranker import HttpRanker
from upperhand.selector.model_loader import ModelLoader
from upperhand.store.models import Models, Serving
from upperhand.web.ranking import ranking_route
from upperhand.web.server import serving

ARMS = ["0", "1", "2", "3"]


class Site:
    def __init__(self, rig, client):
        self.rig, self.client, self.loader = rig, client, ModelLoader()
        self.ids = iter(range(10**9))

    async def post(self, body, **options):
        async with self.client.post("/v1/rank", json=body, **options) as response:
            return response.status, await response.json()

    async def rank(self, **fields):
        status, answer = await self.post({"experiment": "e"} | fields)
        assert status == 200, answer
        return answer

    async def arms(self, **fields):
        return [one["arm"] for one in (await self.rank(**fields))["arms"]]

    async def serve(self, data):
        models = Models(self.rig.store)
        await models.stage("blob", data)
        assert await models.switch({"e": Serving(7, "blob")}, 0, None)
        await self.loader.load(self.rig.session)

    async def show(self, arm, pulls, clicks, **fields):
        for pull, number in zip(range(pulls), self.ids, strict=False):
            self.rig.append("impressions", {"id": number, "arm": arm} | fields)
            if pull < clicks:
                self.rig.append("rewards", {"id": number})
        await self.rig.read()
        await self.rig.selector.upkeep.review(self.rig.session)


@pytest.fixture
async def make_site(make_rig):
    async with AsyncExitStack() as stack:

        async def make(settings=None, **experiment):
            rig, bind = await make_rig(settings, **experiment), f"127.0.0.1:{local.free_port()}"
            client = await stack.enter_async_context(aiohttp.ClientSession(f"http://{bind}"))
            site, http = Site(rig, client), rig.config.http
            route = ranking_route(http, HttpRanker(rig.selector.supervisor, site.loader.models, 30))
            await stack.enter_async_context(serving(http, bind, CollectorRegistry(), [route]))
            return site

        yield make


async def test_with_no_model_arms_go_by_their_means_and_one_lucky_pull_does_not_win(make_site):
    site = await make_site(arms=["poor", "lucky", "good"])
    for arm, pulls, clicks in ("poor", 400, 8), ("lucky", 1, 1), ("good", 400, 120):
        await site.show(arm, pulls, clicks)
    answer = await site.rank(user="ann")
    assert [one["arm"] for one in answer["arms"]] == ["good", "lucky", "poor"]
    assert answer["arms"][0]["score"] == pytest.approx(0.3, abs=0.02)
    assert (answer["model"], answer["known_user"]) == (None, False)


async def test_a_model_ranks_for_each_user_and_nothing_is_recorded(make_site, clicks_model):
    site = await make_site(arms=None)
    await site.serve(clicks_model)
    before = await site.rig.status()
    assert sorted(await site.arms(user=4, count=2)) == ["0", "2"]
    assert sorted(await site.arms(user="5", count=2)) == ["1", "3"]
    assert await site.arms(user=4, arms=[1, "new", 2, 0], exclude=[0]) == ["2", "new", "1"]
    answer = await site.rank(user=4)
    assert (answer["model"], answer["known_user"]) == (7, True)
    assert [one["score"] for one in answer["arms"]] == pytest.approx([0.5, 0.5, 0.1, 0.1], abs=0.08)
    assert await site.rank(user="stranger") == await site.rank(user="undefined")
    assert await site.rig.status() == before
    assert site.rig.published["selections"] == []


async def test_an_arm_that_is_newer_than_the_model_goes_by_its_own_mean(make_site, clicks_model):
    site = await make_site(arms=[*ARMS, "flop", "hit"])
    await site.serve(clicks_model)
    for arm, clicks in {"flop": 0, "hit": 90, **dict.fromkeys(ARMS, 30)}.items():
        await site.show(arm, 100, clicks)
    ranked = await site.arms(user=4)
    assert (ranked[0], ranked[-1]) == ("hit", "flop")


async def test_only_arms_in_play_are_ranked_and_by_what_they_earn(make_site, clicks_model):
    site = await make_site(arms=["0", {"name": "1", "unit_reward": 20}, "2"])
    await site.serve(clicks_model)
    await write_control(site.rig.kafka, ArmRecord("e", "2", "paused"))
    await site.rig.session.control.catch_up()
    assert await site.arms(user=4) == await site.arms(user=4, arms=[*ARMS, "new"]) == ["1", "0"]


async def test_an_erased_user_is_a_stranger_at_once(make_site, clicks_model):
    site = await make_site(arms=ARMS)
    await site.serve(clicks_model)
    await forget(site.rig.kafka, ["4"])
    await site.rig.session.control.catch_up()
    assert await site.rank(user=4) == await site.rank() != await site.rank(user=6)


async def test_the_command_and_an_exported_file_answer_as_the_route_does(
    make_site, clicks_model, tmp_path
):
    site = await make_site(arms=["0", {"name": "1", "unit_reward": 2}, "2", "new"])
    rig, path = site.rig, tmp_path / "e.model"
    with pytest.raises(UpperhandError, match="no model serves"):
        await export_model(rig.kafka, "e", path, False)
    await site.serve(clicks_model)
    await site.show("0", 1, 1, user="4")
    await site.show("2", 1, 0, user="4")
    await site.show("2", 1, 1, user="5")
    await rig.close(60_000)
    await rig.selector.upkeep.review(rig.session)
    assert await export_model(rig.kafka, "e", path, True, rig.session.clock) == 7
    live = await read_recommender(rig.kafka, "e", "4", rig.session.clock)
    for model in live, upperhand.load_model(path):
        for user in "4", "stranger":
            assert msgspec.to_builtins(model.ranking(user)) == await site.rank(user=user)
        unrated = model.ranking("4", exclude_rated=True)
        assert msgspec.to_builtins(unrated) == await site.rank(user=4, exclude=["0"])


async def test_a_selection_does_not_wait_for_a_ranking(make_site, monkeypatch):
    site, began, may_end = await make_site(), threading.Event(), threading.Event()
    rank = Ranker.rank

    def slowly(*arguments):
        began.set()
        assert may_end.wait(60)
        return rank(*arguments)

    monkeypatch.setattr(Ranker, "rank", slowly)
    ranking = asyncio.create_task(site.arms())
    await asyncio.to_thread(began.wait)
    [selection] = await site.rig.over_http({"id": 1})
    assert (selection["arm"] in "ab", ranking.done()) == (True, False)
    may_end.set()
    assert sorted(await ranking) == ["a", "b"]


async def test_an_archived_experiment_is_refused_as_such(make_site):
    site = await make_site()
    await set_experiment(site.rig.session, "old", {"count_on": "selection", "arms": ["a"]})
    assert await site.arms(experiment="old") == ["a"]
    await archive(site.rig.session, "old")
    assert await site.post({"experiment": "old"}) == (
        400,
        {"error": "experiment 'old' is archived"},
    )


async def test_a_bad_call_is_refused_with_its_cause(make_site):
    site = await make_site({"http": {"token": "secret"}}, arms=None)
    token = {"Authorization": "Bearer secret"}
    assert (await site.post({"experiment": "e"}))[0] == 401
    empty = {"arms": [], "model": None, "known_user": False}
    assert await site.post({"experiment": "e"}, headers=token) == (200, empty)
    for body, cause in [
        ({"experiment": "other"}, "unknown experiment"),
        ({"experiment": "e", "count": 0}, "$.count"),
        ({"experiment": "e", "count": 10_001}, "$.count"),
        ({"experiment": "e", "arms": [0] * 10_001}, "$.arms"),
        ([{"experiment": "e"}], "Expected `object`"),
    ]:
        status, answer = await site.post(body, headers=token)
        assert (status, cause in answer["error"]) == (400, True)
