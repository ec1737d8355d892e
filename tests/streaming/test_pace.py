from types import SimpleNamespace

import pytest

from upperhand.streaming.fetch import Pace


@pytest.fixture
def waits(monkeypatch):
    """Call it with each fetch's seconds since the last one, and its records."""

    def after(*fetches):
        pace, now, found = Pace(0.03), 0.0, []
        monkeypatch.setattr("upperhand.streaming.fetch.time", clock := SimpleNamespace())
        for seconds, records in fetches:
            now += seconds
            clock.monotonic = lambda now=now: now
            found.append(pace.after(records))
        return found

    return after


def test_thin_traffic_gathers_for_the_longest_wait(waits):
    assert waits(*[(0.03, 10)] * 3)[-1] == 0.03


def test_a_pause_of_the_broker_does_not_lengthen_the_wait(waits):
    busy = [(0.01, 100)] * 3
    assert waits(*busy, (0.02, 10), *busy) == [0.01] * 7


def test_a_caller_that_waits_for_each_answer_gets_the_shortest_wait(waits):
    assert waits(*[(0.03, 1)] * 3) == [0.01] * 3
