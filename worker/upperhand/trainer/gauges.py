"""Sets the trainer's metrics from the stored history, so that they survive a restart."""

from collections.abc import Collection, Mapping
from typing import get_args

from prometheus_client import Gauge

from upperhand import metrics
from upperhand.control.records import TrainingResult
from upperhand.control.state import ControlState
from upperhand.control.watched import Watched

Series = tuple[Gauge, tuple[str, ...]]

_shown: dict[Series, float] = {}


watched = Watched(
    {metrics.LOGGED: [()], metrics.TRAININGS: [(result,) for result in get_args(TrainingResult)]}
)


def start(control: ControlState, most: int) -> None:
    """Counters start at zero, or Prometheus would miss their first step."""
    for cause in ("deleted", "unusable"):
        metrics.UNLOGGED.labels(cause)
    watched.update(control, most)


def count(name: str, result: TrainingResult) -> None:
    metrics.TRAININGS.labels(watched.label(name), result).inc()


def show(control: ControlState, owned: Collection[str], found_unchanged: Mapping[str, int]) -> None:
    """Series of experiments that went to another trainer are removed."""
    values: dict[Series, float | None] = {}
    for name in owned:
        history = control.history(name)
        own: dict[Gauge, float | None] = {
            metrics.RETRAIN_EVERY: control.experiments[name].retrain_every
        }
        if history.serving:
            own[metrics.MODEL_TIME] = history.versions[history.serving].time / 1000
        if run := history.run:
            checked = max(run.last_success or 0, found_unchanged.get(name, 0))
            own |= {
                metrics.TRAINING_SECONDS: run.seconds,
                metrics.TRAINING_ROWS: run.findings.rows,
                metrics.MODEL_SCORE: run.findings.score,
                metrics.BASELINE_SCORE: run.findings.baseline_score,
                metrics.LAST_TRAINING: checked / 1000 or None,
            }
            values |= {(metrics.LIFT, (name, b)): value for b, value in run.findings.lift.items()}
        values |= {(gauge, (name,)): value for gauge, value in own.items()}

    known = {series: value for series, value in values.items() if value is not None}
    for gauge, labels in _shown.keys() - known.keys():
        gauge.remove(*labels)
    for (gauge, labels), value in known.items() - _shown.items():
        gauge.labels(*labels).set(value)
    _shown.clear()
    _shown.update(known)
