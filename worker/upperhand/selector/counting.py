"""Each selector's own metrics of the messages that it has handled."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from upperhand import metrics
from upperhand.inputs.decoding import Inbox
from upperhand.messages import Message, Selection
from upperhand.runtime.sequences import count_each

_experiment, _reason = attrgetter("experiment"), attrgetter("reason")


@cache
def _series(metric: Any, *labels: str) -> Any:
    return metric.labels(*labels)


def count_messages(metric: Any, messages: Sequence[Message]) -> None:
    for name, count in count_each(list(map(_experiment, messages))).items():
        _series(metric, name).inc(count)


def count_inbox(inbox: Inbox) -> None:
    inbox.count_rejections()
    count_messages(metrics.REQUESTS, inbox.requests.messages)
    count_messages(metrics.IMPRESSIONS, inbox.impressions.messages)
    count_messages(metrics.REWARDS, inbox.rewards.messages)


def count_fallbacks(selections: Sequence[Selection]) -> None:
    pairs = Counter((s.experiment, s.reason) for s in filter(_reason, selections))
    for labels, count in pairs.items():
        _series(metrics.FALLBACKS, *labels).inc(count)
