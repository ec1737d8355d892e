import asyncio
import threading

import pytest

from tests.support import eventually
from upperhand.runtime.health import STALLED_AFTER, Health
from upperhand.runtime.throttle import Throttle


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def test_a_loop_is_stalled_only_when_no_dependency_explains_it(clock):
    health = Health(clock)
    health.beat("consume")
    health.down("Redis", "away")
    clock.now += 10 * STALLED_AFTER
    assert (health.stalled(), health.unready()) == ([], ["Redis: away"])
    health.up("Redis")
    assert health.stalled() == []
    health.beat("consume")
    assert health.unready() == []
    clock.now += 2 * STALLED_AFTER
    assert health.stalled() == ["consume"]
    assert health.unready() == ["the consume loop makes no progress"]


def test_a_dependency_that_comes_and_goes_does_not_hide_a_silent_loop(clock):
    health = Health(clock)
    health.beat("consume")
    for _ in range(4):
        clock.now += STALLED_AFTER / 2
        health.down("Kafka", "away")
        health.up("Kafka")
    assert health.unready() == ["the consume loop makes no progress"]


async def pass_time(clock, seconds):
    """In steps, so that the watcher sees the event loop turn."""
    for _ in range(10):
        clock.now += seconds / 10
        await asyncio.sleep(0.02)


async def test_a_stall_is_logged_once_with_the_place_where_the_loop_waits(clock, caplog):
    async def wait_for_ever():
        health.beat("consume")
        await asyncio.Future()

    health = Health(clock)
    task = asyncio.create_task(wait_for_ever())
    with health.watching(every=0.002):
        await pass_time(clock, 2 * STALLED_AFTER)
    task.cancel()
    [line] = caplog.messages
    assert line.startswith("the consume loop has made no progress") and "wait_for_ever" in line


async def test_a_start_that_never_ends_is_logged_once(clock, caplog):
    with Health(clock).watching(every=0.002):
        await pass_time(clock, 2 * STALLED_AFTER)
    [line] = caplog.messages
    assert "not yet begun to read from Kafka" in line


async def test_a_blocked_event_loop_is_logged_while_it_is_blocked(clock, caplog):
    with Health(clock).watching(every=0.002):
        clock.now += 2 * STALLED_AFTER
        [line] = eventually(lambda: caplog.messages, every=0.01)
    assert line.startswith("the event loop has made no progress") and "it is busy in" in line


def test_a_throttle_reports_at_once_and_then_once_for_each_period(monkeypatch):
    timers, reports = [], []
    monkeypatch.setattr(threading.Timer, "start", lambda timer: timers.append(timer))
    throttle = Throttle(reports.append)
    for causes in "a", "ab", "", "b":
        throttle.add(causes)
    assert (reports, timers[0].interval) == ([{"a": 1}], 60)
    timers.pop().function()
    timers.pop().function()
    assert (reports[1:], timers) == ([{"a": 1, "b": 2}], [])
    throttle.add("c")
    assert reports[2:] == [{"c": 1}]
