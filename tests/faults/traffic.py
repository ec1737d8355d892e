"""Steady traffic for five experiments, and a record of what was sent and when Kafka took it."""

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
import msgspec

REQUEST, IMPRESSION, REWARD, OPENING, RATING, ORDER, METRIC = range(7)
"""An OPENING is an impression that names its arm. A RATING has no decision. An ORDER names a user
in place of its decision, and may be a refund."""
TOPICS = "requests", "impressions", "rewards", "impressions", "rewards", "rewards", "rewards"
NAMES = CLICKS, SALES, STARS, CHECKOUT, CAROUSEL = (
    "clicks",
    "sales",
    "stars",
    "checkout",
    "carousel",
)
ARMS = "a", "b", "c", "d"
MOST = 10
# By the last digit of a decision's id. Those that end in LISTED narrow their arms.
EXPERIMENT_OF = (0, 0, 0, 3, 4, 4, 1, 1, 2, 0)
LISTED = 9
# The second place of a slate is kept as a decision of its own, under the number after its id.
SECOND_PLACE = 5
BUYERS = 23
_TICK = 0.05


def experiments(window):
    common = {"arms": list(ARMS), "count_on": "impression", "window": f"{window}s"}
    sales = common | {"count_on": "selection", "reward_type": "amount", "max": MOST}
    return {
        CLICKS: common,
        SALES: sales,
        CHECKOUT: sales
        | {"sticky": "1d", "rewards_by": "user", "policy": "even", "metrics": {"left": {}}},
        CAROUSEL: common | {"slate": 2, "context": True},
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
            ids = [n for n in self._new_ids(count) if n % 10 != SECOND_PLACE]
            self._produce([(n, OPENING if n % 10 == 8 else REQUEST, 0) for n in ids])
            self._plan_feedback(ids, ORDER)
            self._send_due()

    def _call(self):
        """Asks over HTTP, once: a visitor whose call fails is shown nothing."""
        while not self._stopping.wait(2 * _TICK):
            ids = [n for n in self._new_ids(10) if n % 10 not in (8, SECOND_PLACE)]
            try:
                answers = _select(self._random.choice(self._selectors()).address, ids)
            except (IndexError, OSError, http.client.HTTPException):
                continue
            recorded = {int(s["id"]): s["arm"] for s in answers if "reason" not in s}
            self.over_http |= recorded
            given = [int(s["id"]) for s in answers if s.get("reason") == "unavailable" and s["arm"]]
            self.unavailable += len(given)
            self._plan_feedback([*recorded, *given], REWARD)

    def _plan_feedback(self, ids, purchase):
        draw, soon, later, around_the_end = self._random.random, [], [], []
        for n in [*ids, *(n + 1 for n in ids if n % 10 == SECOND_PLACE - 1)]:
            experiment, kind = NAMES[EXPERIMENT_OF[n % 10]], REWARD
            if experiment in (CLICKS, CAROUSEL):
                if draw() < 0.9:
                    soon.append((n, IMPRESSION, 0))
                values = [1] * (draw() < 0.4)
            elif experiment == SALES:
                values = [1 + int(draw() * 4) for _ in range(int(draw() * 5))]
            elif experiment == CHECKOUT:
                kind, values = purchase, [int(draw() * 9) - 2 for _ in range(int(draw() * 4))]
                later += [(n, METRIC, 1)] * (draw() < 0.2)
            else:
                values = [1 + int(draw() * 5)] * (draw() < 0.7)
                if draw() < 0.3:
                    soon.append((n, RATING, 3))
            for value in values:
                (later if draw() < 0.9 else around_the_end).append((n, kind, value))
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
    body = b"[%b]" % b",".join(_message(n, REQUEST, 0, over_http=True) for n in ids)
    with closing(http.client.HTTPConnection(address, timeout=2)) as connection:
        connection.request("POST", "/v1/select", body)
        return json.load(connection.getresponse())


def buyer_of(n):
    """Those who come over HTTP are other users, whose rewards name their decisions."""
    return n // 10 % BUYERS


def _message(n, kind, value, over_http=False):
    experiment, is_second = NAMES[EXPERIMENT_OF[n % 10]], n % 10 == SECOND_PLACE
    message = {"experiment": experiment, "id": n - is_second}
    user = f"{'h' if over_http else 'k'}{buyer_of(n)}" if experiment == CHECKOUT else f"u{n % 997}"
    if kind in (REQUEST, OPENING, RATING, ORDER):
        message["user"] = user
    if kind in (OPENING, RATING):
        message["arm"] = ARMS[n // 10 % len(ARMS)]
    if kind in (REWARD, RATING, ORDER):
        message["reward"] = value
    if kind in (RATING, ORDER):
        del message["id"]
    if kind == METRIC:
        message["metric"] = "left"
    if kind == REQUEST and n % 10 == LISTED:
        message["arms"] = ["a", "c"]
    if experiment == CAROUSEL:
        position = 1 + is_second
        fields = {"context": {"hour": n % 24}}, {"positions": [position]}, {"position": position}
        message |= fields[kind]
    return msgspec.json.encode(message)
