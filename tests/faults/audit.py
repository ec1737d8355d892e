"""Works out from the record of what was sent, and the published selections, what must be counted.

Nothing here uses the product's rules: only its topics, `status`, the log and two sizes are read.
"""

import asyncio
from array import array
from bisect import bisect_left
from collections import Counter
from datetime import datetime

import confluent_kafka
import msgspec
import numpy as np
import pyarrow.compute as pc

from tests.faults import traffic
from tests.faults.traffic import ARMS, METRIC, NAMES, OPENING, ORDER, RATING, REQUEST, REWARD
from upperhand.ledger.counters.mirror import Mirror
from upperhand.log import read_logs
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients


class _Message(msgspec.Struct, gc=False):
    id: str
    arm: str | None
    time: datetime
    reason: str | None = None
    unprompted: bool = False
    user: str | None = None
    slate: list[dict] = []
    position: int = 1
    experiment: str = ""


class Published:
    """What a topic has said of each decision first, and how often it has said otherwise since."""

    def __init__(self, service, topic):
        settings = {"group.id": "unused", "enable.auto.commit": False, "log_level": 0}
        settings |= {"socket.timeout.ms": 5000, "topic.metadata.refresh.interval.ms": 1000}
        self._consumer = confluent_kafka.Consumer(
            {"bootstrap.servers": service.broker, "reconnect.backoff.max.ms": 500, **settings}
        )
        name, start = service.topic(topic), confluent_kafka.OFFSET_BEGINNING
        partitions = self._consumer.list_topics(name, timeout=30).topics[name].partitions
        self._consumer.assign([confluent_kafka.TopicPartition(name, p, start) for p in partitions])
        self._rows = np.zeros((0, 4), np.int64)
        self.contradictions = 0
        self.sticky_arms = set()
        self.given, self._recorded = {}, array("q")
        """The two times of each answer without Redis."""

    def close(self):
        self._consumer.close()

    def only_given(self):
        """The answers without Redis that Redis did not record after all."""
        numbers = np.setdiff1d(np.array(list(self.given), np.int64), self._recorded)
        return {n: self.given[n] for n in numbers.tolist()}

    def read(self, decisions):
        """Each decision's arm from 1, or 0 if it has none; its `time`; and when Kafka got it."""
        decode, rows = msgspec.json.Decoder(_Message).decode, []
        while records := self._consumer.consume(10_000, 0.1):
            for record in records:
                if not record.error():
                    m = decode(value := record.value())
                    times = round(m.time.timestamp() * 1000), record.timestamp()[1]
                    is_given = m.reason == "unavailable"
                    if m.arm and m.experiment == traffic.CHECKOUT:
                        self.sticky_arms.add((m.user, m.arm))
                    if m.arm and (is_given or not (m.reason or m.unprompted)):
                        content = hash(value.replace(b',"reason":"unavailable"', b""))
                        arms = [place["arm"] for place in m.slate] or [m.arm]
                        for n, arm in enumerate(arms, int(m.id) + m.position - 1):
                            rows.append((n, ARMS.index(arm) + 1, *times, content))
                            if is_given:
                                self.given.setdefault(n, times)
                            else:
                                self._recorded.append(n)
            if len(records) < 10_000:
                break
        rows = np.array(rows, np.int64).reshape(-1, 5)
        ids, size = rows[:, 0], max(decisions, rows[:, 0].max(initial=0) + 1)
        if size > len(self._rows):
            self._rows = np.pad(self._rows, ((0, size), (0, 0)))
        new = rows[self._rows[ids, 0] == 0][::-1]
        self._rows[new[:, 0]] = new[:, 1:]
        self.contradictions += int((self._rows[ids, 3] != rows[:, 4]).sum())
        return self._rows[:decisions, :3].T


class Audit:
    def __init__(self, service, sent):
        self._service, self._sent = service, sent
        self.selections = Published(service, "selections")
        self.outcomes = Published(service, "outcomes")
        self._handed_in = {}

    def close(self):
        self.selections.close()
        self.outcomes.close()

    def waits(self, first=0, last=None):
        """For the requests among these events, the seconds to their answers; infinite if none."""
        sent = self._sent
        last = len(sent.time) if last is None else last
        columns = sent.decision, sent.kind, sent.time
        decision, kind, time = (np.array(column[first:last]) for column in columns)
        arm, _, published = self.selections.read(sent.decisions)
        asked = decision[kind == REQUEST]
        return np.where(arm[asked], (published[asked] - time[kind == REQUEST]) / 1000, np.inf)

    def check(self):
        """Counts of what is lost and doubled so far, by what and where. Empty when all is exact."""
        sent, found = self._sent, Counter()
        selected, opened, _ = self.selections.read(sent.decisions + 1)
        self.outcomes.read(sent.decisions)
        found["lost", "answers"] = int(np.isinf(self.waits()).sum())
        found["lost", "HTTP answers on the topic"] = sum(
            selected[n] != ARMS.index(arm) + 1 for n, arm in sent.over_http.items()
        )
        found["doubled", "selections that differ"] = self.selections.contradictions
        found["doubled", "outcomes that differ"] = self.outcomes.contradictions
        kept = self.selections.sticky_arms
        found["doubled", "arms of sticky users"] = len(kept) - len(dict(kept))

        found["lost", "records that never closed"] = asyncio.run(self._left_in_redis())

        selected = selected.copy()
        selected[[n for n in self._given_too_late() if n < len(selected)]] = 0
        truth = _Truth(sent, selected, opened)
        columns = [
            "id",
            "arm",
            "reward",
            "unprompted",
            "imported",
            "arms",
            "position",
            "context",
            "metrics",
        ]
        logs = asyncio.run(read_logs(KafkaClients(self._service.config), NAMES, columns))
        for number, name in enumerate(NAMES):
            status = self._service.status(name)
            for what, expected, actual in truth.counters(number, status):
                side = "lost" if actual < expected else "doubled"
                found[side, f"{name} {what}"] += round(abs(actual - expected))
            for side, what, count in truth.log_errors(number, logs[name]):
                found[side, f"{name} {what}"] += int(count)
        return +found

    def _given_too_late(self):
        """An answer without Redis counts if the requests topic had it within its window.

        Its copy on `selections` may have come much sooner or later, when one broker is away.
        """
        given, window = self.selections.only_given(), round(self._sent.window * 1000)
        heads = {n: n - (n % 10 == traffic.SECOND_PLACE) for n in given}
        if unseen := [
            opened for n, (opened, _) in given.items() if heads[n] not in self._handed_in
        ]:
            asyncio.run(self._read_handed_in(since=min(unseen) - window))
        return [
            n
            for n, (opened, published) in given.items()
            if self._handed_in.get(heads[n], published) - opened > window
        ]

    async def _read_handed_in(self, since):
        config = self._service.config
        async with KafkaClients(config).reader() as reader:
            async for _, records in reader.scan_topic(config.topics.requests, since):
                for record in records:
                    if record.headers:
                        n = int(msgspec.json.decode(record.value)["id"])
                        first = self._handed_in.get(n, record.timestamp)
                        self._handed_in[n] = min(first, record.timestamp)

    async def _left_in_redis(self):
        """The counter of open decisions could be 0 while Redis still held some."""
        async with Store(self._service.config) as store:
            ledger = (await Mirror.load(store)).ledger
            left = [await store.redis.hlen(ledger.key(key)) for key in ("records", "chunks")]
            return sum(left) + await store.redis.zcard(ledger.key("index"))


class _Truth:
    def __init__(self, sent, selected, opened):
        columns = sent.decision, sent.kind, sent.value, sent.time
        decision, kind, value, time = map(np.array, columns)
        ids, window = np.arange(len(selected)), round(sent.window * 1000)
        self.experiment = np.take(traffic.EXPERIMENT_OF, ids % 10)
        self.selected, self.arm, opened = selected > 0, selected.copy(), opened.copy()
        named = decision[kind == OPENING]
        self.arm[named], opened[named] = named // 10 % len(ARMS) + 1, time[kind == OPENING]
        asked = opened.copy()
        asked[decision[kind == REQUEST]] = time[kind == REQUEST]
        seconds = ids[ids % 10 == traffic.SECOND_PLACE]
        asked[seconds] = asked[seconds - 1]
        requested = decision[(kind == REQUEST) & (decision % 10 == 3)]
        visits = requested[self.selected[requested]]
        orders = kind == ORDER
        decision[orders] = _visits_of(decision[orders], time[orders], visits, asked, opened, window)

        feedback = (kind != REQUEST) & (kind != RATING)
        in_time = (asked[decision] - window <= time) & (time <= opened[decision] + window)
        counts = feedback & in_time & (self.arm[decision] > 0)
        counts &= ~orders | (np.minimum(asked, opened)[decision] <= time)
        self.unmatched = np.bincount(self.experiment[decision[feedback & ~counts]], minlength=5)
        self.ratings = int((kind == RATING).sum())
        self.pulled = np.bincount(decision[counts], minlength=len(ids)) > 0
        self.pulled |= self.selected & np.isin(self.experiment, [1, 3])
        rewards = counts & ((kind == REWARD) | orders)
        earned = np.bincount(decision[rewards], value[rewards], len(ids))
        self.reward = earned.clip(
            0, np.take([1, traffic.MOST, 5, traffic.MOST, 1], self.experiment)
        )
        self.left = np.bincount(decision[counts & (kind == METRIC)], minlength=len(ids)) > 0
        self.observed = self.pulled & ((self.experiment != 2) | (earned > 0))

    def counters(self, number, status):
        """Yields each counter's name, its right value and its actual one."""
        own = self.experiment == number
        weights = {
            "selections": self.selected,
            "pulls": self.pulled,
            "observed": self.observed,
            "reward_sum": self.reward,
        }
        for counter, weight in weights.items():
            sums = np.bincount(self.arm[own], weight[own], len(ARMS) + 1)[1:]
            for arm, expected in zip(ARMS, sums, strict=True):
                yield counter, expected, status["arms"][arm][counter]
        if NAMES[number] == traffic.CHECKOUT:
            for place, arm in enumerate(ARMS, 1):
                left = status["arms"][arm]["metrics"]["left"]["sum"]
                yield "metric", self.left[self.arm == place].sum(), left
        yield "open", 0, status["open"]
        yield "waiting", 0, status["waiting"]
        yield "outcomes", self.pulled[own].sum() + self.ratings * (number == 2), status["outcomes"]
        yield "unmatched", self.unmatched[number], status["unmatched"]

    def log_errors(self, number, log):
        ratings = (pc.sum(log["unprompted"]).as_py() or 0) - self.ratings * (number == 2)
        yield "lost" if ratings < 0 else "doubled", "ratings in the log", abs(ratings)
        log = log.filter(pc.invert(log["unprompted"]))
        ids = log["id"].cast("int64").to_numpy() + log["position"].fill_null(1).to_numpy() - 1
        surplus = np.bincount(ids, minlength=len(self.arm)) - (
            self.pulled & (self.experiment == number)
        )
        yield "lost", "pulls in the log", (surplus < 0).sum()
        yield "doubled", "pulls in the log", surplus[surplus > 0].sum()
        reward = log["reward"].fill_null(0).to_numpy()
        yield "lost", "rewards in the log", (reward < self.reward[ids]).sum()
        yield "doubled", "rewards in the log", (reward > self.reward[ids]).sum()
        arm = pc.index_in(log["arm"].cast("string"), pc.cast(list(ARMS), "string")).to_numpy() + 1
        yield "lost", "arms in the log", (arm != self.arm[ids]).sum()
        listed = log["arms"].is_valid().to_numpy()
        yield "lost", "eligible lists in the log", (listed != (ids % 10 == traffic.LISTED)).sum()
        has_context = log["context"].is_valid().to_numpy()
        yield (
            "lost",
            "contexts in the log",
            (has_context != (NAMES[number] == traffic.CAROUSEL)).sum(),
        )
        left = pc.map_lookup(log["metrics"], "left", "last").fill_null(0).to_numpy()
        yield "lost", "metrics in the log", (left != self.left[ids]).sum()


def _visits_of(planned, times, visits, asked, opened, window):
    """For each order, its user's latest decision that was open then; else its planned one."""
    by_buyer = {}
    for n in visits.tolist():
        by_buyer.setdefault(traffic.buyer_of(n), []).append(
            (min(asked[n], opened[n]), opened[n], str(n))
        )
    for own in by_buyer.values():
        own.sort()
    found = []
    for n, time in zip(planned.tolist(), times.tolist(), strict=True):
        own = by_buyer.get(traffic.buyer_of(n), [])
        end = bisect_left(own, (time + 1,))
        still_open = (
            int(id_) for _, at, id_ in own[max(end - 64, 0) : end][::-1] if time <= at + window
        )
        found.append(next(still_open, n))
    return found
