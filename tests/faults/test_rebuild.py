import json
import signal
import subprocess
import time
from datetime import UTC, datetime

import pytest

from tests.faults.stage import Topics, start_broken
from tests.support import eventually
from tests.support.service import UPPERHAND
from upperhand.ledger.chunks import Chunk

CLICKS = {"arms": ["a", "b", "c"], "count_on": "impression", "window": "1s"}
STARS = {"count_on": "impression", "reward_type": "rating", "min": 1, "max": 5, "window": "1h"}
COUNTS = "selections", "pulls", "observed", "reward_sum", "imported_pulls", "imported_reward_sum"


def play(service, ids, experiment="clicks", **fields):
    """Two in three are shown, and every other one of those is rewarded."""
    messages = [{"experiment": experiment, "id": n} for n in ids]
    service.send("requests", [m | {"user": f"u{m['id']}"} | fields for m in messages])
    service.send("impressions", [m for m in messages if m["id"] % 3])
    service.send("rewards", [m | {"reward": 4} for m in messages if m["id"] % 3 == 1])


def counts(service, experiment="clicks"):
    status = service.status(experiment)
    arms = {name: [arm[key] for key in (*COUNTS, "state")] for name, arm in status["arms"].items()}
    return status | {"arms": arms}


def closed(service, outcomes):
    def done():
        status = service.status("clicks")
        return (status["outcomes"], status["open"]) == (outcomes, 0)

    eventually(done)


def checkpoint_passes(service):
    now = time.time() * 1000

    def passed():
        records = service.records("control")
        marks = [json.loads(r.value()) for r in records if r.key() == b'["checkpoint"]']
        return marks and marks[-1]["time"] > now - 1000

    service.send("requests", [{"experiment": "clicks", "id": f"never shown {now}"}])
    eventually(lambda: passed() and not service.status("clicks")["open"])


def test_a_wiped_redis_is_refused_until_a_rebuild_has_restored_everything(breakable, tmp_path):
    service = breakable({"clicks": CLICKS, "stars": STARS})
    (history := tmp_path / "history.csv").write_text("arm,reward\na,1\na,0\nb,1\n")
    service.command("import", "clicks", history)
    worker = service.start()
    service.command("arms", "add", "clicks", "d")
    play(service, range(300))
    play(service, range(30), "stars", arms=["x", "y"])
    service.send("rewards", [{"experiment": "clicks", "id": "stray"}])
    service.send("rewards", [{"experiment": "stars", "user": "u", "arm": "z", "reward": 2}])
    closed(service, 203)
    eventually(lambda: service.status("clicks")["unmatched"] == 1)
    service.command("arms", "pause", "clicks", "a")
    before = counts(service), counts(service, "stars")
    selected = {s["id"]: s for s in service.read("selections", 330) if s["experiment"] == "stars"}
    assert worker.stop() == 0

    service.redis.flushall()
    refused = service.command("run", "--role", "selector", check=False)
    service.command("forget", "u2")
    report = json.loads(service.command("rebuild", "--json").stdout)

    assert refused.returncode == 1
    assert "upperhand rebuild" in refused.stderr
    assert (report["outcomes"], report["open"]) == (204, 30)
    assert (counts(service), counts(service, "stars")) == before
    [chunks] = service.redis.keys(f"{{{service.prefix}}}:*:chunks")
    users = Chunk.decode(service.redis.hvals(chunks)).users
    assert "u1" in users
    assert "u2" not in users

    service.start()
    service.send("rewards", [{"experiment": "stars", "id": n, "reward": 5} for n in (0, 1)])
    [again] = service.select([{"experiment": "stars", "id": 5, "user": "u5"}])
    assert again == selected["5"]
    eventually(lambda: service.total("stars", "reward_sum") == 10 * 4 + 5 + 1)
    assert counts(service) == before[0]


def test_an_excluded_period_stays_out_until_it_is_readmitted(breakable):
    service = breakable({"clicks": CLICKS})
    service.start()
    play(service, range(30))
    closed(service, 20)
    good, start = counts(service), datetime.now(UTC).isoformat()
    play(service, range(30, 90))
    closed(service, 60)
    everything = counts(service)

    service.command("rebuild", "--exclude", f"{start}..2100-01-01")
    assert counts(service)["arms"] == good["arms"]
    assert counts(service)["outcomes"] == 20
    service.command("export", "clicks", log := service.folder / "log.csv")
    assert len(log.read_text().splitlines()) == 1 + 20

    service.command("rebuild", "--readmit")
    assert counts(service)["arms"] == everything["arms"]
    play(service, range(90, 120))
    closed(service, 80)


def test_outcomes_that_were_in_the_outbox_at_the_wipe_reach_the_log(breakable):
    service = breakable({"clicks": CLICKS})
    service.create_topics()
    play(service, range(30))
    assert start_broken(service, "dies_after_close").process.wait(120) == -signal.SIGKILL
    assert service.status("clicks")["outcomes"] > len(service.read("outcomes"))

    service.redis.flushall()
    service.command("rebuild")

    outcomes = {o["id"]: o["reward"] for o in service.read("outcomes", 20)}
    assert outcomes == {str(n): n % 3 == 1 for n in range(30) if n % 3}


def test_an_interrupted_rebuild_changes_nothing_and_can_be_repeated(breakable):
    service = breakable({"clicks": CLICKS})
    worker = service.start()
    play(service, range(300))
    closed(service, 200)
    before = counts(service)

    command = [*UPPERHAND, "rebuild", "--config", service.path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as rebuilding:
        next(line for line in rebuilding.stderr if "Joining" in line)
        rebuilding.kill()
    assert counts(service) == before
    assert worker.is_ready()
    (blocked := service.folder / "a file").touch()
    service.settings["data_dir"] = str(blocked / "data")
    service.save()
    service.command("rebuild")

    eventually(worker.is_ready)
    assert counts(service) == before
    assert len(service.redis.keys(f"{{{service.prefix}}}:*:state")) == 1


def test_old_input_is_not_needed(breakable):
    service = breakable({"clicks": CLICKS})
    service.start()
    play(service, range(300))
    closed(service, 200)
    checkpoint_passes(service)
    before = counts(service)

    for topic in "requests", "impressions", "rewards":
        Topics(service).expire(topic)
    service.redis.flushall()
    service.command("rebuild")

    assert counts(service) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--exclude", "yesterday"], "FROM..TO"),
        (["--exclude", "1h..2h"], "FROM must be before TO"),
        ([], "nothing to rebuild from"),
    ],
)
def test_a_mistaken_rebuild_is_refused(make_service, words, cause):
    done = make_service({"clicks": CLICKS}).command("rebuild", *words, check=False)

    assert done.returncode == 2
    assert cause in done.stderr
