"""Each selector's own metrics of the messages that it has handled."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from upperhand import metrics
from upperhand.control.watched import Watched
from upperhand.inputs.decoding import Inbox
from upperhand.ledger.output import CONCLUDED, REASONS
from upperhand.messages import Message, Request, Selection
from upperhand.runtime.sequences import count_each

_experiment, _reason = attrgetter("experiment"), attrgetter("reason")


watched = Watched(
    {
        metrics.REQUESTS: [()],
        metrics.IMPRESSIONS: [()],
        metrics.REWARDS: [()],
        metrics.FALLBACKS: [(reason,) for reason in REASONS],
    }
)


def count_messages(metric: Any, messages: Sequence[Message]) -> None:
    counts = Counter[str]()
    for name, count in count_each(list(map(_experiment, messages))).items():
        counts[watched.label(name)] += count
    for label, count in counts.items():
        metric.labels(label).inc(count)


def count_inbox(inbox: Inbox) -> None:
    inbox.count_rejections()
    count_messages(metrics.REQUESTS, inbox.requests.messages)
    count_archived(inbox.archived.messages)
    count_messages(metrics.IMPRESSIONS, inbox.impressions.messages)
    count_messages(metrics.REWARDS, inbox.rewards.messages)


def count_archived(requests: Sequence[Request]) -> None:
    if requests:
        metrics.REQUESTS.labels(metrics.OTHER_EXPERIMENTS).inc(len(requests))
        metrics.FALLBACKS.labels(metrics.OTHER_EXPERIMENTS, CONCLUDED).inc(len(requests))


def count_fallbacks(selections: Sequence[Selection]) -> None:
    pairs = Counter((watched.label(s.experiment), s.reason) for s in filter(_reason, selections))
    for labels, count in pairs.items():
        metrics.FALLBACKS.labels(*labels).inc(count)
