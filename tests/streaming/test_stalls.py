import pytest

from upperhand.runtime.health import Health
from upperhand.streaming.runs import Partition
from upperhand.streaming.stalls import FetchState, StallWatch

ORDERS = Partition("orders", 3)


@pytest.fixture
def health():
    health = Health()
    health.beat("consume")
    return health


def watch_for(seconds, health, state_at):
    now = 0
    watch = StallWatch(health, lambda: now)
    for now in range(seconds):
        watch.check({ORDERS: state_at(now)})
    return watch


@pytest.mark.parametrize(
    "state_at",
    [lambda second: FetchState(5, 5, 5, second), lambda second: FetchState(second, 9999, 9999, 0)],
    ids=["idle", "in a backlog"],
)
def test_a_partition_that_is_answered_or_moves_is_not_stalled(state_at, health):
    watch_for(3600, health, state_at)

    assert health.unready() == []


@pytest.mark.parametrize(
    "state_at",
    [
        lambda _: FetchState(5, 5, 5, 0),
        lambda _: FetchState(None, None, None, None),
        lambda second: FetchState(5, 9, 9, second),
    ],
    ids=["a silent leader", "no leader", "answers with no records"],
)
def test_a_stall_is_logged_once_and_fails_readiness_until_it_ends(state_at, health, caplog):
    watch = watch_for(100, health, state_at)

    [cause] = health.unready()
    assert cause.startswith("the topic orders: partition 3 has had no records or answer")
    assert [record.getMessage() for record in caplog.records] == [f"waiting for {cause}"]
    watch.check({ORDERS: FetchState(9, 9, 9, 1000)})
    assert health.unready() == []


def test_an_open_transaction_is_a_stall_only_once_it_should_have_been_aborted(health):
    watch_for(600, health, lambda second: FetchState(5, 5, 9, second))
    assert health.unready() == []

    watch_for(1000, health, lambda second: FetchState(5, 5, 9, second))
    assert "held at offset 5 by an open transaction" in health.unready()[0]


def test_an_outage_of_the_cluster_is_not_reported_again_for_each_topic(health):
    health.down("Kafka", "no answer")

    watch_for(100, health, lambda _: FetchState(5, 5, 5, 0))

    assert health.unready() == ["Kafka: no answer"]
