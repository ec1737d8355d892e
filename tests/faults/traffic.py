"""Steady traffic for three experiments, and a record of what was sent and when Kafka took it."""

import heapq
import http.client
import itertools
import json
import random
import threading
import time
from array import array
from contextlib import closing

import confluent_kafka

REQUEST, IMPRESSION, REWARD, OPENING, RATING = range(5)
"""An OPENING is an impression that names its arm. A RATING has no decision."""
TOPICS = "requests", "impressions", "rewards", "impressions", "rewards"
NAMES = CLICKS, SALES, STARS = "clicks", "sales", "stars"
ARMS = "a", "b", "c", "d"
MOST = 10
# By the last digit of a decision's id. Those that end in LISTED narrow their arms.
EXPERIMENT_OF = (0, 0, 0, 0, 0, 0, 1, 1, 2, 0)
LISTED = 9
_TICK = 0.05


def experiments(window):
    common = {"arms": list(ARMS), "count_on": "impression", "window": f"{window}s"}
    return {
        CLICKS: common,
        SALES: common | {"count_on": "selection", "reward_type": "amount", "max": MOST},
        STARS: common | {"reward_type": "rating", "min": 1, "max": 5},
    }


class Traffic:
    """`rate` is in decisions a second; each brings about two and a half events.

    Amounts have no `reward_id`, so one that is counted twice shows in the sums.
    """

    def __init__(self, service, window, rate, selectors):
        self.service, self.window, self.rate, self._selectors = service, window, rate, selectors
        self.decision, self.kind, self.value = array("q"), array("b"), array("b")
        self.time = array("q")
        """When Kafka took each event, by the broker's own account."""
        self.over_http = {}
        self.decisions = self.unavailable = 0
        self._random, self._order = random.Random(0), itertools.count()
        self._due, self._failures = [], []
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def __enter__(self):
        self._stopping.clear()
        settings = {"enable.idempotence": True, "message.timeout.ms": 0, "log_level": 0}
        self._producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": self.service.broker,
                "queue.buffering.max.messages": 0,
                "reconnect.backoff.max.ms": 500,
                "socket.timeout.ms": 5000,  # By default it waits a minute for a frozen broker.
                "topic.metadata.refresh.interval.ms": 1000,
                "on_delivery": self._delivered,
                **settings,
            }
        )
        self._threads = [threading.Thread(target=work) for work in (self._send, self._call)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failed, *_):
        """Returns once Kafka has everything, the late feedback too."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        if not failed:
            while self._due:
                self._send_due()
            assert self._producer.flush(180) == 0
            assert not self._failures, self._failures[0]

    def _delivered(self, error, message):
        if error:
            self._failures.append(error)
        else:
            self.time[int(message.key())] = message.timestamp()[1]

    def _new_ids(self, count):
        with self._lock:
            self.decisions += count
            return range(self.decisions - count, self.decisions)

    def _send(self):
        last = time.monotonic()
        while not self._stopping.is_set():
            count = int((time.monotonic() - last) * self.rate)
            last += count / self.rate
            ids = self._new_ids(count)
            self._produce([(n, OPENING if n % 10 == 8 else REQUEST, 0) for n in ids])
            self._plan_feedback(ids)
            self._send_due()

    def _call(self):
        """Asks over HTTP, once: a visitor whose call fails is shown nothing."""
        while not self._stopping.wait(2 * _TICK):
            ids = [n for n in self._new_ids(10) if n % 10 != 8]
            try:
                answers = _select(self._random.choice(self._selectors()).address, ids)
            except (IndexError, OSError, http.client.HTTPException):
                continue
            recorded = {int(s["id"]): s["arm"] for s in answers if "reason" not in s}
            self.over_http |= recorded
            given = [int(s["id"]) for s in answers if s.get("reason") == "unavailable"]
            self.unavailable += len(given)
            self._plan_feedback([*recorded, *given])

    def _plan_feedback(self, ids):
        draw, soon, later, around_the_end = self._random.random, [], [], []
        for n in ids:
            experiment = NAMES[EXPERIMENT_OF[n % 10]]
            if experiment == CLICKS:
                if draw() < 0.9:
                    soon.append((n, IMPRESSION, 0))
                values = [1] * (draw() < 0.4)
            elif experiment == SALES:
                values = [1 + int(draw() * 4) for _ in range(int(draw() * 5))]
            else:
                values = [1 + int(draw() * 5)] * (draw() < 0.7)
                if draw() < 0.3:
                    soon.append((n, RATING, 3))
            for value in values:
                (later if draw() < 0.9 else around_the_end).append((n, REWARD, value))
        delays = 0.1 * draw(), 0.8 * draw(), 0.8 + 0.4 * draw()
        with self._lock:
            for delay, events in zip(delays, (soon, later, around_the_end), strict=True):
                at = time.monotonic() + delay * self.window
                heapq.heappush(self._due, (at, next(self._order), events))

    def _send_due(self):
        while self._due and self._due[0][0] <= time.monotonic():
            with self._lock:
                events = heapq.heappop(self._due)[2]
            self._produce(events)
        self._producer.poll(0)
        time.sleep(_TICK)

    def _produce(self, events):
        topics = [self.service.topic(name) for name in TOPICS]
        for n, kind, value in events:
            key = b"%d" % len(self.time)
            self.decision.append(n)
            self.kind.append(kind)
            self.value.append(value)
            self.time.append(0)
            self._producer.produce(topics[kind], _message(n, kind, value), key)


def _select(address, ids):
    body = b"[%b]" % b",".join(_message(n, REQUEST, 0) for n in ids)
    with closing(http.client.HTTPConnection(address, timeout=2)) as connection:
        connection.request("POST", "/v1/select", body)
        return json.load(connection.getresponse())


def _message(n, kind, value):
    head = f'{{"experiment":"{NAMES[EXPERIMENT_OF[n % 10]]}"'
    user, arm = f',"user":"u{n % 997}"', f',"arm":"{ARMS[n // 10 % len(ARMS)]}"'
    if kind == REQUEST:
        rest = user + ',"arms":["a","c"]' * (n % 10 == LISTED)
    elif kind == RATING:
        return f'{head}{user}{arm},"reward":{value}}}'.encode()
    else:
        rest = {IMPRESSION: "", OPENING: user + arm, REWARD: f',"reward":{value}'}[kind]
    return f'{head},"id":{n}{rest}}}'.encode()
