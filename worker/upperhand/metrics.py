"""Every Prometheus metric, listed once. The reference in the docs is generated from this list."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

# An experiment's first arms have series of their own, and the rest are summed under OTHER_ARMS.
# No arm can have that name, which is empty.
ARM_SERIES = 100
OTHER_ARMS = ""
# When more experiments than this have series, each has them for fewer arms.
FEW_EXPERIMENTS, FEWER_ARM_SERIES = 20, 20
OTHER_EXPERIMENTS = ""

SELECTOR = CollectorRegistry()
TRAINER = CollectorRegistry()


@dataclass(frozen=True)
class Shared:
    """A figure kept in Redis. Every selector reports the same value: take `max`, not `sum`."""

    name: str
    documentation: str
    kind: Literal["counter", "gauge"]
    labels: tuple[str, ...] = ("experiment",)


Sample = tuple[Shared, tuple[str, ...], float]


class SharedCollector:
    """Reports figures that all selectors share, as a function gives them at each scrape."""

    def __init__(self, samples: Callable[[], Iterable[Sample]]) -> None:
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        families: dict[Shared, CounterMetricFamily | GaugeMetricFamily] = {}
        for metric, labels, value in self._samples():
            if metric not in families:
                family = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
                families[metric] = family(metric.name, metric.documentation, labels=metric.labels)
            families[metric].add_metric(labels, value)
        yield from families.values()


def _counter(role: CollectorRegistry, name: str, text: str, *labels: str) -> Counter:
    return Counter(f"upperhand_{name}", text, labels, registry=role)


def _gauge(role: CollectorRegistry, name: str, text: str, *labels: str) -> Gauge:
    return Gauge(f"upperhand_{name}", text, labels, registry=role)


def _histogram(name: str, text: str, buckets: Iterable[float]) -> Histogram:
    return Histogram(f"upperhand_{name}", text, buckets=tuple(buckets), registry=SELECTOR)


def _shared(name: str, text: str, *labels: str) -> Shared:
    kind: Literal["counter", "gauge"] = "counter" if name.endswith("_total") else "gauge"
    return Shared(f"upperhand_{name}", text, kind, labels)


_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_ARM = ("experiment", "arm")

# Each selector's own work.
REQUESTS = _counter(SELECTOR, "requests_total", "Requests read, repeats too.", "experiment")
IMPRESSIONS = _counter(SELECTOR, "impressions_total", "Impressions read.", "experiment")
REWARDS = _counter(SELECTOR, "rewards_total", "Rewards read.", "experiment")
REJECTED = _counter(SELECTOR, "rejected_total", "Messages that could not be used.", "cause")
FALLBACKS = _counter(
    SELECTOR, "fallbacks_total", "Selections that carry a `reason`.", "experiment", "reason"
)
LOST_OFFSETS = _counter(
    SELECTOR, "lost_offsets_total", "Input that Kafka deleted before it was read.", "topic"
)
RECOVERIES = _counter(SELECTOR, "recoveries_total", "Times that Redis was found to have gone back.")
HTTP_CALLS = _counter(SELECTOR, "http_calls_total", "Calls to the /v1 routes.", "route", "status")
LATENCY = _histogram(
    "selection_latency_seconds",
    "From a batch's oldest request reaching Kafka to the delivery of its selections.",
    _SECONDS,
)
HTTP_LATENCY = _histogram("http_select_seconds", "Time to answer /v1/select.", _SECONDS)
BATCH_EVENTS = _histogram("batch_events", "Events in one call to Redis.", (1, 10, 100, 1000, 10000))
LAG = _gauge(SELECTOR, "lag_messages", "Messages unread in this selector's partitions.", "topic")
LAST_PROGRESS = _gauge(
    SELECTOR, "last_progress_timestamp_seconds", "When input was last committed, or found empty."
)
DEPENDENCY_UP = _gauge(SELECTOR, "dependency_up", "1 while the server answers.", "dependency")

# Read from Redis.
SELECTIONS = _shared("selections_total", "Decisions opened by a request.", *_ARM)
PULLS = _shared("pulls_total", "Decisions that were shown.", *_ARM)
REWARD_SUM = _shared("reward_sum", "Reward earned. A changed rating can lower it.", *_ARM)
ARM_MEAN = _shared("arm_mean", "The arm's mean reward.", *_ARM)
ARM_LOW = _shared("arm_mean_low", "Lower end of the mean's 95% interval.", *_ARM)
ARM_HIGH = _shared("arm_mean_high", "Upper end of the mean's 95% interval.", *_ARM)
ARM_BEST = _shared("arm_probability_best", "Probability that the arm is the best.", *_ARM)
ARM_IN_PLAY = _shared("arm_in_play", "1 unless the arm is paused or removed.", *_ARM)
METRIC_SUM = _shared("metric_sum", "The sum of a named metric.", *_ARM, "metric")
METRIC_MEAN = _shared("metric_mean", "The arm's mean of a named metric.", *_ARM, "metric")
METRIC_LOW = _shared("metric_mean_low", "Lower end of that mean's 95% interval.", *_ARM, "metric")
METRIC_HIGH = _shared("metric_mean_high", "Upper end of that mean's 95% interval.", *_ARM, "metric")
GUARDRAIL_PAUSED = _shared(
    "guardrail_paused", "1 for an arm that this metric's guardrail has paused.", *_ARM, "metric"
)
POSITION_BIAS = _shared(
    "position_bias", "What a slate's position earns, over the first.", "experiment", "position"
)
OPEN = _shared("open_decisions", "Decisions whose window has not closed.", "experiment")
WAITING = _shared("waiting_feedback", "Feedback that waits for its decision.", "experiment")
OUTCOMES = _shared("outcomes_total", "Outcomes added to the log.", "experiment")
UNMATCHED = _shared("unmatched_total", "Feedback that found no open decision.", "experiment")
WINDOW = _shared("window_seconds", "The experiment's window.", "experiment")
SERVING_MODEL = _shared("serving_model", "The model version in use, or 0.", "experiment")
EXPERIMENTS = _shared("experiments", "Experiments in each state.", "state")
CLOSING_DELAY = _shared(
    "closing_delay_seconds", "How far the slowest partition holds closing back."
)
REDIS_MEMORY = _shared("redis_memory_bytes", "Memory that Redis uses.")
REDIS_MAX_MEMORY = _shared("redis_max_memory_bytes", "Redis's `maxmemory`, or 0.")

# Each trainer's own work, for the experiments that it owns.
LOGGED = _counter(TRAINER, "logged_outcomes_total", "Outcomes written to the table.", "experiment")
UNLOGGED = _counter(
    TRAINER,
    "unlogged_records_total",
    "Records of the outcomes topic that never reached the table, by cause: unusable or deleted.",
    "cause",
)
TRAINER_LAG = _gauge(TRAINER, "trainer_lag_messages", "Outcomes that this trainer has not read.")
TRAININGS = _counter(
    TRAINER,
    "trainings_total",
    "Training runs, by result: served, not_better, skipped or failed.",
    "experiment",
    "result",
)
TRAINING_SECONDS = _gauge(TRAINER, "training_seconds", "Length of the last run.", "experiment")
TRAINING_ROWS = _gauge(TRAINER, "training_rows", "Rows in the last run.", "experiment")
LAST_TRAINING = _gauge(
    TRAINER,
    "last_training_timestamp_seconds",
    "When the log was last trained on without a failure, or found unchanged.",
    "experiment",
)
RETRAIN_EVERY = _gauge(TRAINER, "retrain_every_seconds", "The `retrain_every` set.", "experiment")
MODEL_TIME = _gauge(
    TRAINER, "model_timestamp_seconds", "When the serving model was trained.", "experiment"
)
MODEL_SCORE = _gauge(
    TRAINER, "model_score", "The last run's loss on held-out rows; lower is better.", "experiment"
)
BASELINE_SCORE = _gauge(
    TRAINER, "baseline_score", "The non-personal baseline's loss on those rows.", "experiment"
)
LIFT = _gauge(
    TRAINER,
    "lift",
    "Lift over the holdout; `bound` is low, estimate or high.",
    "experiment",
    "bound",
)

for _role in (SELECTOR, TRAINER):
    ProcessCollector(namespace="upperhand", registry=_role)
