"""Which experiments have metric series of their own, so that a scrape has a bounded size."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from prometheus_client import Counter

from upperhand.control.records import Stage
from upperhand.control.state import ControlState
from upperhand.metrics import OTHER_EXPERIMENTS

_ORIGINS = {"file": 0, "admin": 1, "template": 2}


class Watched:
    """Labels counters. Every process picks the same experiments, since it goes by the records."""

    def __init__(self, counters: Mapping[Counter, Sequence[Sequence[str]]]) -> None:
        """`counters` has, for each, the values of the labels that follow `experiment`."""
        self._counters, self._room = counters, 0
        self.names: dict[str, None] = {}
        self._chosen: list[str] = []
        self._chosen_at: tuple[ControlState, int, int] | None = None

    def label(self, name: str) -> str:
        """While there is room, a new experiment need not wait for `update`."""
        if name not in self.names and len(self.names) < self._room:
            self._start([name])
        return name if name in self.names else OTHER_EXPERIMENTS

    def update(self, state: ControlState, most: int) -> None:
        """First come the file's, then those made by hand, and then the newest that are running."""

        def rank(name: str) -> tuple[int, bool, int, str]:
            record = state.experiment_records[name]
            is_over = (stage := state.get(Stage, name)) is not None and stage.state != "running"
            started = record.windows[0][0] if record.windows and record.origin != "file" else 0
            return _ORIGINS[record.origin], is_over, -started, name

        self._room = most
        if self._chosen_at != (state, state.changed_experiments.count, most):
            self._chosen_at = state, state.changed_experiments.count, most
            self._chosen = heapq.nsmallest(most, state.experiments, key=rank)
        for name in self.names.keys() - self._chosen:
            del self.names[name]
            for counter, rests in self._counters.items():
                for rest in rests:
                    with suppress(KeyError):
                        counter.remove(name, *rest)
        self._start(name for name in self._chosen if name not in self.names)

    def _start(self, names: Iterable[str]) -> None:
        """Prometheus cannot see the step with which a series begins, so alerts would miss it."""
        for name in names:
            self.names[name] = None
            for counter, rests in self._counters.items():
                for rest in rests:
                    counter.labels(name, *rest)
