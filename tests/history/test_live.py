"""The commands beside a running service."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support import Service, eventually
from upperhand.cli.app import app
from upperhand.runtime.errors import BadInput

BANNER = {"arms": ["a", "b"], "count_on": "impression"}
EXPERIMENTS = {
    "slow": BANNER | {"window": "1h"},
    "quick": BANNER | {"window": "3s"},
    "tastes": {"count_on": "impression", "reward_type": "rating", "min": 1, "max": 5},
}


@pytest.fixture(scope="module")
def service(kafka, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with Service(folder, kafka.address, redis_server.url, EXPERIMENTS) as service:
        service.start(role=None)
        yield service


def run(service, *words):
    words = [*map(str, words), "--config", str(service.path)]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def explain(service, experiment, id_):
    return json.loads(run(service, "explain", experiment, id_, "--json"))


def test_an_open_decision_is_told_with_its_feedback_and_what_was_rejected(service):
    names = {"experiment": "slow", "id": 'é "1"'}
    [selection] = service.select([names | {"user": "ann"}])
    service.send("impressions", [names, names | {"id": 'é "12"'}])
    service.send("rewards", [names | {"reward": "much"}])
    service.read("rejected", 1)
    eventually(lambda: service.total("slow", "pulls") == 1)

    story = explain(service, "slow", names["id"])
    assert (story["state"], story["selection"], story["outcome"]) == ("open", selection, None)
    assert sorted(event["kind"] for event in story["events"]) == [
        "impression",
        "message",
        "request",
    ]
    printed = run(service, "explain", "slow", names["id"])
    assert f"selected {selection['arm']} for ann with probability 0.5 among 2 arms" in printed
    assert "rejected: " in printed
    funnel = json.loads(run(service, "report", "slow", "--json"))["funnel"]
    assert funnel == {"selections": 1, "pulls": 1, "closed": 0, "rewarded": 0}

    run(service, "forget", "ann")
    assert "ann" not in run(service, "explain", "slow", names["id"], "--json")


def test_a_closed_decision_is_told_with_the_reward_that_came_too_late(service):
    shown, unseen = ({"experiment": "quick", "id": id_} for id_ in (41, "unseen"))
    service.send("impressions", [shown])
    service.select([shown, unseen])
    eventually(lambda: (status := service.status("quick"))["outcomes"] and not status["open"])
    service.read("outcomes", 1)
    service.send("rewards", [shown, shown | {"id": "stray"}])

    story = explain(service, "quick", "41")
    assert (story["state"], story["outcome"]["reward"]) == ("closed", 0)
    assert [event["kind"] for event in story["events"] if event.get("late")] == ["reward"]
    assert "reward, too late to count" in run(service, "explain", "quick", "41")
    assert explain(service, "quick", "unseen")["state"] == "never shown"
    assert explain(service, "quick", "stray")["state"] == "no decision"
    with pytest.raises(BadInput, match="has the id '4'"):
        explain(service, "quick", "4")


def test_decisions_that_share_an_id_are_told_apart(service):
    names, outcomes = {"experiment": "quick", "id": "twice"}, service.status("quick")["outcomes"]
    [first] = service.select([names])
    service.send("rewards", [names])
    eventually(lambda: service.status("quick")["outcomes"] > outcomes)
    [second] = service.select([names])
    eventually(lambda: not service.status("quick")["open"])

    story = explain(service, "quick", "twice")
    assert (story["state"], story["selection"], story["outcome"]) == ("never shown", second, None)
    assert ([event["kind"] for event in story["events"]], story["earlier_outcomes"]) == (
        ["request"],
        1,
    )
    earlier = json.loads(
        run(service, "explain", "quick", "twice", "--until", second["time"], "--json")
    )
    assert (earlier["selection"], earlier["outcome"]["reward"]) == (first, 1)
    assert [event["kind"] for event in earlier["events"]] == ["request", "reward"]


def test_imported_ratings_train_a_model_that_can_be_evaluated(service):
    rng = np.random.default_rng(0)

    def ratings(name, year):
        user, arm = rng.integers(100, size=3000), rng.integers(10, size=3000)
        rating = np.where(user % 2 == arm % 2, 5, 2) - rng.integers(2, size=3000)
        rows = zip(user, arm, rating, strict=True)
        lines = [f"{u},{a},{r},0.1,{year}-01-01" for u, a, r in rows]
        (service.folder / name).write_text("\n".join(["user,arm,reward,propensity,time", *lines]))
        return service.folder / name

    with pytest.raises(BadInput, match="no stored model"):
        run(service, "evaluate", "tastes", "--target", "model")
    run(service, "import", "tastes", ratings("past.csv", 2020))
    assert service.total("tastes", "imported_pulls") == 3000
    eventually(
        lambda: (
            run(service, "models", "retrain", "tastes", "--wait")
            and service.status("tastes")["model"]
        ),
        timeout=240,
    )
    with pytest.raises(BadInput, match="the model was trained on it"):
        run(service, "evaluate", "tastes", "--target", "model")
    later = ratings("later.csv", 2190)
    found = run(service, "evaluate", later, "--target", "model", "--experiment", "tastes", "--json")
    assert json.loads(found)["snips"]["value"] > 4.2
