"""One log line a minute for something that can happen thousands of times a second."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable


class Throttle:
    """Counts causes, and passes the counts to `report`: at once, and then at most once a period."""

    def __init__(self, report: Callable[[Counter[str]], None], period: float = 60.0) -> None:
        self._report, self._period = report, period
        self._counts = Counter[str]()
        self._resting = False
        self._lock = threading.RLock()

    def add(self, causes: Iterable[str]) -> None:
        with self._lock:
            self._counts.update(causes)
            if not self._resting:
                self._flush()

    def _flush(self) -> None:
        with self._lock:
            counts, self._counts = self._counts, Counter()
            self._resting = bool(counts)
            if counts:
                self._report(counts)
                timer = threading.Timer(self._period, self._flush)
                timer.daemon = True
                timer.start()
