"""Each client against the real service, through a proxy that can delay calls and lose answers."""

import uuid

import pytest

from tests.clients.proxy import Proxy
from tests.support import Service, eventually
from upperhand import local
from upperhand_client import Decision, Refused, Unavailable

TOKEN, PATIENT = "open-sesame", 60
CLICKS = {"arms": ["a", "b", "c"], "count_on": "impression"}
AMOUNTS = CLICKS | {"reward_type": "amount", "max": 1000}
EXPERIMENTS = {
    "banner": CLICKS,
    "email": CLICKS | {"count_on": "selection"},
    "basket": AMOUNTS,
    "stars": CLICKS | {"reward_type": "rating", "min": 1, "max": 5},
    "shelf": CLICKS | {"slate": 3},
    "checkout": AMOUNTS
    | {"rewards_by": "user", "baseline": "request", "holdout": 1, "context": True}
    | {"metrics": {"unsubscribe": {"better": "lower"}}},
    "marker": CLICKS,
}


@pytest.fixture(scope="module")
def service(kafka, redis_server, tmp_path_factory):
    folder, http = tmp_path_factory.mktemp("clients"), {"token": TOKEN, "deadline": "30s"}
    with Service(folder, kafka.address, redis_server.url, EXPERIMENTS, http=http) as service:
        service.settings["kafka"]["partitions"] = 1
        service.start()
        yield service


@pytest.fixture
def proxy(service):
    with Proxy(f"http://{service.workers[0].address}").running() as proxy:
        yield proxy


@pytest.fixture
def connect(language, proxy):
    clients = []

    def connect(url=proxy.url, **options):
        clients.append(language.open(url, **{"token": TOKEN, "deadline": PATIENT} | options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close(0)


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def gains(service):
    """Call it with an experiment, to get what tells each arm's new pulls and rewards."""

    def counts(experiment):
        arms = service.status(experiment)["arms"]
        return {name: (arm["pulls"], arm["reward_sum"]) for name, arm in arms.items()}

    def since_now(experiment):
        before = counts(experiment)

        def gained(client):
            assert client.flush(PATIENT)
            # Each topic has one partition, so once the marker counts, all before it has been read.
            pulls, clicks = counts("marker")["a"]
            marker = {"experiment": "marker", "id": uuid.uuid4().hex}
            service.send("impressions", [marker | {"arm": "a"}])
            service.send("rewards", [marker])
            eventually(lambda: counts("marker")["a"] == (pulls + 1, clicks + 1), every=0.02)
            changes = {
                arm: (pulls - before[arm][0], round(rewards - before[arm][1], 6))
                for arm, (pulls, rewards) in counts(experiment).items()
            }
            return {arm: change for arm, change in changes.items() if any(change)}

        return gained

    return since_now


def test_a_decision_is_selected_shown_and_clicked(client, gains):
    gained = gains("banner")
    first, second = (client.select("banner", user=7, exclude=["a", "c"]) for _ in range(2))
    assert (first.arm, first.reason, first.selection["user"]) == ("b", None, "7")
    assert first.id != second.id
    client.impression(first)
    client.impression(second)
    client.reward(Decision("banner", first.id))
    assert gained(client) == {"b": (2, 1)}


@pytest.mark.parametrize("experiment", ["banner", "email"])
@pytest.mark.parametrize("order", ["selection first", "feedback first", "no selection"])
def test_a_fallback_gets_its_own_feedback_whenever_the_service_selects(
    client, proxy, gains, experiment, order
):
    gained, proxy.mishaps["select"] = gains(experiment), ["hold"]
    decision = client.select(experiment, arms=["b"], fallback="a")
    assert (decision.arm, decision.reason) == ("a", "fallback")
    if order == "selection first":
        assert proxy.release()["arm"] == "b"
    client.reward(decision)
    assert gained(client) == {"a": (1, 1)}
    if order == "feedback first":
        assert proxy.release()["arm"] == "b"
        assert gained(client) == {"a": (1, 1)}


@pytest.mark.parametrize(("experiment", "pulls"), [("banner", {}), ("email", {"a": (1, 0)})])
def test_a_fallback_is_a_pull_when_a_selection_would_be(client, proxy, gains, experiment, pulls):
    gained, proxy.mishaps["select"] = gains(experiment), ["hold"]
    decision = client.select(experiment, arms=["b"], default="a")
    proxy.release()
    assert gained(client) == pulls
    client.impression(decision)
    assert gained(client) == {"a": (1, 0)}


def test_a_fallback_that_is_not_an_arm_gives_its_click_to_no_other(client, proxy, gains):
    gained, proxy.mishaps["select"] = gains("banner"), ["hold"]
    decision = client.select("banner", fallback="house ad")
    proxy.release()
    client.reward(decision)
    assert gained(client) == {}
    assert proxy.bodies("rewards") == []
    assert client.dropped == 2


def test_a_fallback_that_is_reported_after_its_window_opens_no_decision(client, proxy, gains):
    gained, proxy.mishaps["select"] = gains("banner"), [502]
    decision = client.select("banner", fallback="a")
    decision.fallback["time"] -= 601
    client.impression(decision)
    assert gained(client) == {}


def test_an_answer_that_misses_the_deadline_gives_way_to_the_fallback(client, proxy, gains):
    gained, proxy.mishaps["select"] = gains("email"), ["stall"]
    decision = client.select("email", arms=["b"], fallback="a", deadline=0.2)
    assert (decision.arm, "did not answer" in decision.error) == ("a", True)
    client.reward(decision)
    assert gained(client) == {"a": (1, 1)}


def test_the_deadline_covers_an_answer_that_keeps_arriving(client, proxy):
    proxy.mishaps["select"] = ["trickle"]
    with pytest.raises(Unavailable, match="did not answer within"):
        client.select("banner", deadline=0.1)


def test_a_request_whose_connection_breaks_is_repeated_under_its_id(client, proxy):
    proxy.mishaps["select"] = ["lose"]
    assert client.select("banner").selection == proxy.answers[0] == proxy.answers[1]


@pytest.mark.parametrize(
    ("experiment", "token", "mishaps", "cause"),
    [
        ("typo", TOKEN, [], "unknown experiment 'typo'"),
        ("banner", "a-guess", [], "send the token"),
        ("banner", TOKEN, [200, 200], "not Upperhand's"),
    ],
)
def test_a_refusal_names_its_cause(connect, proxy, experiment, token, mishaps, cause):
    client, proxy.mishaps["select"] = connect(token=token), list(mishaps)
    with pytest.raises(Refused, match=cause):
        client.select(experiment)
    assert cause in client.select(experiment, fallback="a").error


def test_with_no_arm_to_offer_the_fallback_is_shown_and_nothing_is_reported(client, proxy):
    decision = client.select("banner", arms=["gone"], fallback="a")
    client.impression(decision)
    client.reward(decision)
    assert (decision.arm, decision.reason, client.flush()) == ("a", "no_eligible_arm", True)
    assert len(proxy.calls) == 1


def test_a_sticky_user_whose_arm_cannot_be_looked_up_gets_the_fallback(client, proxy, gains):
    gained, proxy.mishaps["select"] = gains("banner"), [{"arm": None, "reason": "unavailable"}]
    client.reward(client.select("banner", user="u1", fallback="a"))
    assert gained(client) == {"a": (1, 1)}


@pytest.mark.parametrize("reason", ["overloaded", "concluded"])
def test_nothing_is_reported_for_an_arm_that_has_no_decision(client, proxy, reason):
    proxy.mishaps["select"] = [{"arm": "b", "reason": reason}]
    client.reward(decision := client.select("banner", fallback="a"))
    assert (decision.arm, client.flush(), len(proxy.calls)) == ("b", True, 1)


def test_amounts_count_once_through_lost_answers_and_errors(client, proxy, gains):
    gained, proxy.mishaps["rewards"] = gains("basket"), ["lose", 503, "lose"]
    decision = client.select("basket", arms=["c"])
    client.reward(decision, 10)
    client.reward(decision, 10)
    client.reward(decision, 2.5, reward_id="order-1")
    client.reward(decision, 2.5, reward_id="order-1")
    assert gained(client) == {"c": (1, 22.5)}
    assert len(proxy.bodies("rewards")) >= 4


def test_feedback_goes_in_batches_and_a_bad_message_spoils_no_other(connect, service, gains):
    gained, later = gains("banner"), Proxy(f"http://{service.workers[0].address}")
    client = connect(later.url)
    for n in range(200):
        client.record("banner", "nonesuch" if n == 150 else "c", user=n, propensity=0.5)
    with later.running():
        assert gained(client) == {"c": (199, 0)}
    assert client.dropped == 1
    assert len(later.calls) < 20


def test_the_last_rating_counts_though_the_first_had_to_be_sent_again(client, proxy, gains):
    gained, proxy.mishaps["rewards"] = gains("stars"), [503]
    decision = client.select("stars", arms=["a"])
    client.reward(decision, 5)
    eventually(lambda: proxy.bodies("rewards"), every=0.01)
    client.reward(decision, 2)
    assert gained(client) == {"a": (1, 2)}


def test_a_rating_with_no_decision_is_not_repeated_if_it_may_have_arrived(client, proxy):
    proxy.mishaps["rewards"] = ["lose"]
    client.rating("stars", "u1", "a", 4)
    assert client.flush(PATIENT)
    rating = {"experiment": "stars", "user": "u1", "arm": "a", "reward": 4}
    assert (proxy.bodies("rewards"), proxy.answers) == ([[rating]], [{"accepted": 1}])


def test_feedback_waits_for_a_service_that_is_away(connect, service, gains):
    gained, later = gains("stars"), Proxy(f"http://{service.workers[0].address}")
    client = connect(later.url)
    client.rating("stars", "u1", "a", 4)
    client.reward(client.select("stars", fallback="b"), 3)
    assert not client.flush(0.05)
    with later.running():
        assert gained(client) == {"b": (1, 3)}
    assert (client.dropped, sum(map(len, later.bodies("rewards")))) == (0, 2)


@pytest.mark.parametrize(("limit", "lost"), [({"max_waiting": 3}, 2), ({"retry_for": 0.01}, 5)])
def test_an_outage_cannot_pile_up_feedback_without_end(connect, limit, lost):
    client = connect(f"http://127.0.0.1:{local.free_port()}", **limit)
    for n in range(5):
        client.impression(Decision("banner", str(n)))
    eventually(lambda: client.dropped == lost, every=0.01)
    client.close(0)
    assert client.dropped == 5


def test_a_ranking_lists_the_eligible_arms_best_first(client):
    arms = client.rank("banner", user="u1", exclude=["a"]).arms
    assert {entry.arm for entry in arms} == {"b", "c"}
    assert arms[0].score >= arms[1].score
    assert client.rank("banner", count=1).model is None


def test_a_slate_counts_the_places_that_were_shown(client, gains):
    gained, shelf = gains("shelf"), client.select("shelf", count=2)
    first, second = shelf.slate
    client.impression(shelf, positions=[1])
    client.reward(shelf, arm=second)
    assert gained(client) == {first: (1, 0), second: (1, 1)}


@pytest.mark.parametrize("place", [{"position": 2}, {"arm": "a"}], ids=["position", "arm"])
def test_a_fallback_slate_replaces_one_that_came_late(client, proxy, gains, place):
    gained, proxy.mishaps["select"] = gains("shelf"), ["hold"]
    shelf = client.select("shelf", exclude=["a"], fallback=["c", "a", "b"])
    assert len(proxy.release()["slate"]) == 2
    client.reward(shelf, **place)
    assert gained(client) == {"a": (1, 1)}
    client.impression(shelf)
    assert gained(client) == {"a": (1, 1), "b": (1, 0), "c": (1, 0)}


def test_rewards_by_user_refunds_and_metrics_reach_the_default_in_shadow_mode(
    client, proxy, service, gains
):
    def unsubscribed():
        return service.status("checkout")["arms"]["c"]["metrics"]["unsubscribe"]["sum"]

    gained, before, user = gains("checkout"), unsubscribed(), uuid.uuid4().hex
    decision = client.select("checkout", user=user, default="c", context={"tags": ["new"]})
    assert (decision.arm, decision.selection["holdout"]) == ("c", True)
    proxy.mishaps["rewards"] = ["lose"]
    client.reward_user("checkout", user, 30)
    client.reward_user("checkout", user, -10)
    client.reward(decision, metric="unsubscribe")
    # A reward by user is matched a moment after it has been read.
    eventually(lambda: gained(client) == {"c": (1, 20)})
    assert unsubscribed() == before + 1


def test_a_fallback_keeps_its_user_and_context(client, proxy, service, gains):
    gained, proxy.mishaps["select"], user = gains("checkout"), [502], uuid.uuid4().hex
    client.impression(client.select("checkout", user=user, context={"cart": 2.5}, default="a"))
    assert gained(client) == {"a": (1, 0)}
    [sent] = eventually(lambda: [i for i in service.read("impressions") if i.get("user") == user])
    assert (sent["arm"], sent["context"]) == ("a", {"cart": 2.5})
    client.reward_user("checkout", user, 5)
    eventually(lambda: gained(client) == {"a": (1, 5)})
