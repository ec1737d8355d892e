import asyncio

import numpy as np
import pytest
from msgspec.structs import replace

from upperhand.config import Experiment
from upperhand.evaluation.report import LIFT_COLUMNS, figures_of, lift_of
from upperhand.log import Omissions, segments, table_of
from upperhand.log.builder import LogBuilder
from upperhand.messages import Outcome, to_time
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import text_keys
from upperhand.store import lifecycle
from upperhand.store.connection import Store

ARMS = ["<script>alert(1)</script>", "$\\x$ [red]\x1b[2J"]
EXPERIMENT = Experiment(count_on="impression", holdout=0.2)
START = 1_700_000_000_000


def traffic(count=6000, rates=(0.1, 0.3), best=0.9):
    """The policy shows the second arm with probability `best`; a fifth of users are held out."""
    rng, outcomes = np.random.default_rng(0), []
    for n in range(count):
        user = int(rng.integers(count // 2))
        second = 0.5 if user % 5 == 0 else best
        arm = int(rng.random() < second)
        reward, propensity = float(rng.random() < rates[arm]), second if arm else 1 - second
        fields = str(n), ARMS[arm], reward, to_time(START + n * 60_000), f"u{user}", propensity
        outcomes.append(Outcome("banner", *fields, "ucb", holdout=user % 5 == 0, eligible=2))
    return outcomes


def test_a_report_counts_each_outcome_once_and_finds_the_lift(site):
    outcomes = traffic()
    site.send("outcomes", outcomes + outcomes[:500])
    site.add("banner", "arm,reward\nold,1\n")
    report = site.json("report", "banner")
    assert report["funnel"]["closed"] == 6000
    assert report["funnel"]["rewarded"] == sum(outcome.reward for outcome in outcomes)
    pulls = sum(outcome.arm == ARMS[0] for outcome in outcomes)
    assert report["arms"][ARMS[0]]["pulls"] == sum(report["timeline"]["arms"][ARMS[0]]["pulls"])
    assert report["arms"][ARMS[0]]["pulls"] == pulls
    assert report["arms"]["old"]["imported_pulls"] == 1
    assert (report["verdict"]["state"], report["verdict"]["leader"]) == ("winner", ARMS[1])
    assert report["lift"]["verdict"] == "better"
    assert report["lift"]["low"] < 0.28 - 0.2 < report["lift"]["high"]

    estimates = site.json("evaluate", "banner")
    assert estimates["dr"]["low"] < 0.2 < estimates["dr"]["high"] < 0.25
    assert estimates["left_out"] == {"no propensity": 1}
    site.run("export", "banner", site.folder / "log.csv")
    assert site.json("evaluate", site.folder / "log.csv") == estimates


def test_arm_names_stay_text_in_the_terminal_and_the_page(site):
    site.send("outcomes", traffic(600))
    printed = site.run("report", "banner", "--html", site.folder / "report.html")
    assert "too early" in printed
    assert "[red]\\x1b[2J" in printed
    page = (site.folder / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    assert page.count("<figure") == 3


def test_the_report_names_a_heavy_user_who_does_not_sway_the_comparison(site):
    outcomes = traffic(3000, rates=(0.1, 0.3))
    for outcome in outcomes[::10]:
        outcome.user, outcome.arm, outcome.reward = "<b>bot\x1b", ARMS[0], 1.0
    site.send("outcomes", outcomes)
    report = site.json("report", "banner")
    assert [(x["user"], x["pulls"]) for x in report["heavy_users"]] == [("<b>bot\x1b", 300)]
    worse, better = (report["arms"][arm] for arm in ARMS)
    assert worse["mean"] > better["mean"]
    assert better["compared"]["probability_best"] > 0.99
    assert "<b>bot\\x1b had 300" in site.run("report", "banner", "--html", site.folder / "a.html")
    assert "&lt;b&gt;bot" in (site.folder / "a.html").read_text()


def test_an_arm_that_joined_during_a_sale_is_compared_with_the_others_then():
    rng, outcomes = np.random.default_rng(0), []
    for n in range(20_000):
        arm = "new" if n >= 10_000 and n % 2 else "old"
        rate = {"old": 0.2, "new": 0.16}[arm] * (1 + 2 * (n >= 10_000))
        time = to_time(START + n * 1000)
        outcomes.append(Outcome("banner", str(n), arm, float(rng.random() < rate), time))
    figures = figures_of(table_of(outcomes), EXPERIMENT)
    old, new = figures.arms["old"], figures.arms["new"]
    assert new.mean > old.mean and not figures.heavy_users
    assert new.compared.against_leader.low < -0.08 < new.compared.against_leader.high < 0


def test_an_experiment_with_no_outcomes_has_a_report(site):
    printed = site.run("report", "copy", "--html", site.folder / "report.html")
    assert "no results yet" in printed and "Set holdout" in printed
    assert site.json("report", "copy")["lift"] is None


def test_report_and_explain_answer_from_kafka_while_redis_is_rebuilt(site):
    site.add("banner", "id,arm,reward\nd1,a,1\n")

    async def wipe():
        async with Store(site.config) as store:
            await store.redis.delete(store.key(lifecycle.ROOT))

    asyncio.run(wipe())
    assert site.json("report", "banner")["imported"] == 1
    assert site.json("explain", "banner", "d1")["state"] == "closed"


def test_visitors_who_could_not_be_held_out_are_not_compared():
    outcomes = traffic(best=0.5)
    eager = [Outcome("banner", f"x{o.id}", o.arm, 1, o.time, policy="ucb") for o in outcomes]
    assert lift_of(table_of(outcomes + eager), EXPERIMENT).verdict == "too early"


@pytest.mark.parametrize("holdout", [False, True])
def test_a_stored_user_named_undefined_changes_the_lift_no_more_than_no_user(holdout):
    named = traffic(3000, best=0.5)
    nobody = [replace(o, id=f"x{o.id}", user="undefined", reward=1, holdout=holdout) for o in named]
    table = table_of(named + nobody)
    keys = text_keys(table["user"].to_pylist())
    table = table.set_column(table.column_names.index("user_key"), "user_key", [keys])
    builder = LogBuilder(LIFT_COLUMNS, Omissions(), 0)
    for _, segment in segments.encode("banner", table, 0):
        builder.add_segment(segment)
    assert lift_of(builder.finish(), EXPERIMENT) == lift_of(table_of(named), EXPERIMENT)


def test_the_model_gets_credit_for_matching_users_but_not_for_the_better_arm():
    def gain(matched):
        outcomes = traffic()
        for n, outcome in enumerate(outcomes):
            if not outcome.holdout:
                outcome.model, outcome.affinity = 4, 1.5
                outcome.reward = max(outcome.reward, float(matched and n % 5 == 0))
        return figures_of(table_of(outcomes), EXPERIMENT).model

    assert gain(matched=False).gain.verdict == "too early"
    model = gain(matched=True)
    assert (model.versions, model.share, model.gain.verdict) == ([4], 1, "better")
    assert model.expected_gain == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["copy", "home/top.v2"])
def test_evaluate_takes_a_configured_name_for_the_experiment(site, name, monkeypatch):
    site.add(name, "arm,reward,propensity\n" + "a,1,0.5\nb,0,0.5\n" * 200)
    site.file("notes", name="copy")
    monkeypatch.chdir(site.folder)
    assert site.json("evaluate", name)["snips"]["value"] == 0.5


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["explain", "banner", ""], "an id is 1 to 256"),
        (["explain", "banner", "\udcff"], "UTF-8"),
        (["evaluate", "x" * 300], "unknown experiment"),
        (["report", "banner", "--html", "."], "it is a folder"),
    ],
)
def test_an_unusable_argument_is_bad_input(site, words, cause):
    site.send("outcomes", traffic(10))
    with pytest.raises(BadInput, match=cause):
        site.run(*words)
