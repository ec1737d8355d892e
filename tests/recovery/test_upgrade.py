"""The last release of format 1 really runs, and this one then takes over."""

import subprocess

import numpy as np
import pytest

from tests.support import eventually
from tests.support.releases import EarlierRelease

FORMAT_1 = "99b9490"
ARMS = [str(n) for n in range(10)]
EXPERIMENTS = {
    "stars": {"arms": ARMS, "count_on": "impression", "reward_type": "rating", "min": 1, "max": 5}
    | {"window": "1h"},
    "quick": {"arms": ARMS, "count_on": "selection", "window": "1s"},
    "slow": {"arms": ARMS, "count_on": "impression", "window": "25s"},
}
COUNTS = "selections", "pulls", "observed", "reward_sum", "imported_pulls", "state"


@pytest.fixture
def old_release(tmp_path):
    try:
        return EarlierRelease(FORMAT_1, tmp_path)
    except subprocess.CalledProcessError:
        pytest.skip("this clone has no history; the samples of format 1 are tested all the same")


def counts(service):
    statuses = {name: service.status(name) for name in EXPERIMENTS}
    return {
        name: {arm: [row[key] for key in COUNTS] for arm, row in status["arms"].items()}
        for name, status in statuses.items()
    }


def write_ratings(path):
    rng = np.random.default_rng(0)
    user, arm = rng.integers(100, size=3000), rng.integers(10, size=3000)
    rating = np.where(user % 2 == arm % 2, 5, 2) - rng.integers(2, size=3000)
    rows = (f"u{u},{a},{r}" for u, a, r in zip(user, arm, rating, strict=True))
    path.write_text("\n".join(["user,arm,reward", *rows]))
    return path


def messages(experiment, ids, **fields):
    return [{"experiment": experiment, "id": n, **fields} for n in ids]


def test_this_release_takes_over_from_the_last_of_format_1(make_service, old_release):
    service = make_service(EXPERIMENTS)
    rated = [request | {"user": f"u{request['id']}"} for request in messages("stars", range(50))]
    slow = messages("slow", range(90), user="ann", exclude=["0"])
    with old_release.running():
        service.command("import", "stars", write_ratings(service.folder / "ratings.csv"))
        old = [service.start("selector", wait=False), service.start("trainer", wait=False)]
        service.command("arms", "pause", "quick", "3")
        service.command("forget", "u99")
        service.command("models", "retrain", "stars", "--wait")
        eventually(lambda: old[0].is_ready() and old[0].metric("upperhand_serving_model"))
    model = service.status("stars")["model"]
    service.select(messages("quick", range(40)))
    service.send("rewards", messages("quick", range(10)))
    service.read("outcomes", 3040)
    first = service.select(rated + slow)
    service.send("rewards", messages("stars", range(20), reward=2))
    service.send("impressions", messages("slow", range(60)) + messages("slow", ["own"], arm="0"))
    service.send("rewards", messages("slow", [*range(20), "stray"]))
    eventually(
        lambda: (service.total("stars", "pulls"), service.total("slow", "reward_sum")) == (20, 20)
    )
    eventually(lambda: service.total("slow", "pulls") == 61)
    before = counts(service)
    refused = service.command("arms", "pause", "quick", "4", check=False)
    assert "upgrade the service first" in refused.stderr

    service.start(None)

    for worker in old:
        assert worker.process.wait(60) == 2
        assert "upgrade Upperhand" in worker.log()
    assert counts(service) == before
    assert all(selection["model"] == model for selection in first[:50])
    assert service.select(rated) == first[:50]
    assert service.select(messages("stars", ["new"], user="u1"))[0]["model"] == model
    service.send("rewards", messages("stars", range(10, 30), reward=5))
    eventually(lambda: service.total("stars", "reward_sum") == 10 * 2 + 20 * 5)

    eventually(lambda: service.status("slow")["unmatched"] == 1, timeout=90)
    outcomes = [o for o in service.read("outcomes", 3101) if o["experiment"] == "slow"]
    expected = [s | {"reward": int(int(s["id"]) < 20), "exclude": ["0"]} for s in first[50:110]]
    assert sorted(outcomes, key=lambda o: int(o["id"].replace("own", "60")))[:-1] == expected
    after = counts(service)
    assert (after["slow"], after["quick"]) == (before["slow"], before["quick"])
    service.command("export", "quick", log := service.folder / "log.csv")
    assert len(log.read_text().splitlines()) == 1 + 40

    service.command("rebuild")
    assert counts(service) == after
