"""Context's whole way: requests, outcomes, the log, training, and back to the choices."""

import itertools
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from tests.context.logs import ARMS, by_device, device
from tests.support.rig import NOW
from tests.trainer.memory import MemoryTable, MemoryTrainer, stored_rows
from upperhand.admin.arm_import import import_arms
from upperhand.admin.arms import change_arm
from upperhand.admin.forget import forget
from upperhand.admin.models import roll_back
from upperhand.control.follower import ControlFollower
from upperhand.history.export import export_log
from upperhand.history.importing import import_file
from upperhand.inputs.checks import Unusable
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.log import outcomes_of, read_log
from upperhand.messages import RankRequest
from upperhand.ranking.recommender import load_model
from upperhand.reports.explain import explain
from upperhand.reports.ranking import export_model
from upperhand.reports.report import make_report
from upperhand.selector.http_ranker import HttpRanker
from upperhand.selector.model_loader import ModelLoader

BEST = {"phone": "a", "desk": "b", "tablet": "c"}


def sharp(context, arm):
    return 0.6 if by_device(context, arm) > 0.2 else 0.05


class Shop:
    """A selector and a trainer on one Kafka, and visitors who click by their context."""

    def __init__(self, rig, loader, trainer):
        self.rig, self.loader, self.trainer = rig, loader, trainer
        self.ids, self.rng = itertools.count(), np.random.default_rng(0)

    async def visit(self, count, rate=sharp, context=device, **fields):
        requests = [
            {"id": f"d{next(self.ids)}", "context": context(self.rng)} | fields
            for _ in range(count)
        ]
        selections = await self.rig.select(*requests)
        for request, selection in zip(requests, selections, strict=True):
            selection["context"] = request["context"]
            for place in selection.get("slate") or [selection]:
                if self.rng.random() < rate(request["context"], place["arm"]):
                    self.rig.append("rewards", {"id": request["id"], "arm": place["arm"]})
        await self.rig.read()
        return selections

    async def learn(self):
        """Closes the open decisions, and lets the trainer do what is due."""
        await self.rig.close(self.rig.now - NOW + 30_000)
        await self.rig.selector.upkeep.review(self.rig.session)
        self.trainer.now = self.rig.now
        await self.trainer.step(0)
        await self.follow()
        return self.trainer.history("e")

    async def follow(self):
        await self.rig.session.catch_up()
        await self.loader.load(self.rig.session)

    async def log(self, experiment="e"):
        log = await read_log(self.rig.kafka, experiment, clock=lambda: self.rig.now)
        return sorted(outcomes_of(experiment, log), key=lambda outcome: outcome.id)


@pytest.fixture
async def make_shop(make_rig, monkeypatch):
    loader, trainers = ModelLoader(), []
    monkeypatch.setattr("tests.support.rig.Chooser", lambda _: Chooser(loader.models))

    async def make(**experiment):
        usual = {"arms": ARMS, "count_on": "selection", "context": True}
        # Commands go by the real clock, by which the rig's rows are years old.
        rig = await make_rig({"retention": "36500d"}, **usual | experiment)
        trainers.append(trainer := MemoryTrainer(rig.config))
        trainer.kafka, trainer.table, trainer.store = rig.kafka, MemoryTable(rig.kafka), rig.store
        trainer.follower = await ControlFollower(rig.kafka).__aenter__()
        trainer.restart()
        return Shop(rig, loader, trainer)

    yield make
    for trainer in trainers:
        await trainer.follower.__aexit__(None, None, None)


@pytest.fixture
async def shop(make_shop):
    """One whose first model serves."""
    shop = await make_shop()
    await shop.visit(900)
    await shop.learn()
    return shop


def share_of_best(selections):
    return np.mean([one["arm"] == BEST[one["context"]["device"]] for one in selections])


async def test_it_learns_at_each_fifth_of_growth_and_can_be_rolled_back(shop):
    selections = await shop.visit(150)
    assert share_of_best(selections) > 0.9
    assert {one["model"] for one in selections} == {1}
    assert (await shop.learn()).serving == 1, "1,050 rows are not a fifth more than 900"
    await shop.visit(50)
    assert (await shop.learn()).serving == 2

    await roll_back(shop.rig.kafka, "e", 0)
    await shop.follow()
    selections = await shop.visit(300)
    assert share_of_best(selections) < 0.6
    assert not any("model" in one for one in selections)


async def test_propensities_are_the_true_chances(shop):
    selections = await shop.visit(3000, lambda *_: 0, lambda _: {"device": "unheard of"})
    shown = Counter(one["arm"] for one in selections)
    assert len(shown) > 1
    for arm in (arm for arm, count in shown.items() if count > 500):
        weights = [(one["arm"] == arm) / one["propensity"] for one in selections]
        assert np.mean(weights) == pytest.approx(1, abs=5 * np.std(weights) / 3000**0.5 + 0.01)


async def test_eligibility_and_the_holdout_hold_under_a_model(make_shop):
    shop = await make_shop(holdout=0.5)
    await shop.visit(900)
    await shop.learn()
    selections = await shop.visit(400, exclude=["c"])
    held = [one for one in selections if one.get("holdout")]
    assert {one["arm"] for one in selections} == {"a", "b"}
    assert {(one["propensity"], one.get("model")) for one in held} == {(0.5, None)}
    assert share_of_best([one for one in selections if not one.get("holdout")]) > 0.55


async def test_a_slate_puts_each_visitors_best_arm_first(make_shop):
    shop = await make_shop(slate=2)
    await shop.visit(900)
    await shop.learn()
    assert share_of_best(await shop.visit(200)) > 0.7


async def test_rankings_and_model_files_go_by_context(shop, tmp_path):
    ranker = HttpRanker(shop.rig.selector.supervisor, shop.loader.models, 30)
    await export_model(shop.rig.kafka, "e", tmp_path / "e.model", False, lambda: shop.rig.now)
    for kind, best in BEST.items():
        ranking = await ranker.rank(RankRequest("e", context={"device": kind}))
        assert (ranking.model, ranking.arms[0].arm) == (1, best)
        assert ranking.arms[0].score == pytest.approx(0.6, abs=0.2)
        assert load_model(tmp_path / "e.model").ranking(None, context={"device": kind}) == ranking
    with pytest.raises(Unusable, match="context"):
        await ranker.rank(RankRequest("e", context={"device": {"nested": 1}}))


async def test_the_report_and_explain_tell_what_it_learned(shop):
    report = await make_report(shop.rig.kafka, "e")
    [section] = [section for section in report.sections if section.title == "Context"]
    assert 'depends most on "device"' in section.blocks[0].text
    groups = report.as_json()["context"]["groups"]
    assert {own["value"]: own["arm"] for own in groups if own["key"] == "device"} == BEST

    selections = await shop.visit(20, context=lambda _: {"device": "desk"})
    chosen = next(one for one in selections if one["arm"] == "b")
    await shop.learn()
    [first, *_] = (await explain(shop.rig.kafka, "e", chosen["id"])).influences.keys
    assert (first.key, first.value, first.arm > 1.5, first.others < 0.7) == (
        "device",
        "desk",
        True,
        True,
    )


async def test_forget_takes_the_context_out_of_the_stored_log(make_shop):
    shop = await make_shop(context=["device"])
    await shop.visit(1, context=lambda _: {"device": "phone", "mail": "x"}, user="gone")
    await shop.visit(1, context=lambda _: {"device": "desk", "mail": "y"}, user="stays")
    await shop.learn()
    assert [own.context for own in await shop.log()] == [{"device": "phone"}, {"device": "desk"}]
    await forget(shop.rig.kafka, ["gone"])
    assert [own.context for own in await shop.log()] == [None, {"device": "desk"}]
    for _ in range(2):
        await shop.learn()
    assert stored_rows(shop.trainer.segments())["context"].null_count == 1


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
async def test_an_exports_context_is_imported_unchanged_but_for_erased_users(
    make_shop, tmp_path, name
):
    shop = await make_shop()
    settings = {"count_on": "selection", "context": True, "window": "10s"}
    await shop.rig.restart(experiments={"e": settings | {"arms": ARMS}, "copy": settings})
    contexts = [
        {"=key": "=1+1", "n": -1.5, "flag": True, "tags": ["a", 'b,"c'], "mixed": 3},
        {"=key": "007", "n": 2.25, "mixed": "three"},
        None,
        {"n": 7.5},
    ]
    for number, context in enumerate(contexts):
        await shop.visit(1, lambda *_: 0, lambda _, own=context: own, user=f"u{number}")
    await shop.learn()
    logged = await shop.log()
    await export_log(shop.rig.kafka, "e", tmp_path / name)
    await forget(shop.rig.kafka, ["u3"])
    await import_file(shop.rig.kafka, "copy", tmp_path / name, {})
    logged[3] = replace(logged[3], user=None, context=None)
    assert await shop.log("copy") == [replace(o, experiment="copy", imported=True) for o in logged]
    assert "context" not in shop.rig.published["outcomes"][-1]


async def test_a_new_arm_is_shown_where_its_like_do_well_before_any_training(make_shop, tmp_path):
    def rate(context, arm):
        return 0.6 if (context["device"] == "phone") == (arm[0] == "x") else 0.05

    shop = await make_shop(arms=[{"name": "x0", "features": {"brand": "x"}}])
    (path := tmp_path / "arms.csv").write_text("arm,brand\nx1,x\nx2,x\ny0,y\ny1,y\ny2,y\n")
    assert (await import_arms(shop.rig.kafka, "e", path, {})).added == 5
    await shop.follow()
    await shop.visit(1500, rate)
    await shop.learn()

    await change_arm(shop.rig.kafka, "e", "y0", "pause")
    path.write_text("arm,brand\ny0,y\nx new,x\ny new,y\n")
    found = await import_arms(shop.rig.kafka, "e", path, {})
    assert (found.arms, found.added, found.changed) == (3, 2, 0)
    await shop.follow()
    selections = await shop.visit(300, rate, arms=["x new", "y new", "y0"])
    assert np.mean([rate(one["context"], one["arm"]) for one in selections]) > 0.55
    assert "y0" not in {one["arm"] for one in selections}
