from datetime import datetime

from tests.support import eventually

BANNER = {"arms": ["a", "b", "c"], "count_on": "impression", "window": "3s"}


def test_a_request_becomes_a_selection_a_pull_and_an_outcome(make_service):
    service = make_service({"banner": BANNER})
    worker = service.start()

    [selection] = service.select([{"experiment": "banner", "id": 1, "user": 42}])
    service.send("impressions", [{"experiment": "banner", "id": "1"}])
    service.send("rewards", [{"experiment": "banner", "id": "1"}])

    assert selection["arm"] in BANNER["arms"]
    assert (selection["id"], selection["user"], selection["policy"]) == ("1", "42", "ucb")
    assert datetime.fromisoformat(selection["time"]).utcoffset().total_seconds() == 0
    assert service.read("outcomes", 1) == [selection | {"reward": 1}]
    status = eventually(lambda: (s := service.status("banner"))["open"] == 0 and s)
    arm = status["arms"][selection["arm"]]
    assert (arm["selections"], arm["pulls"], arm["observed"], arm["reward_sum"]) == (1, 1, 1, 1)
    assert (status["outcomes"], status["unmatched"]) == (1, 0)
    assert worker.stop() == 0
    assert len(worker.log().splitlines()) == 1
