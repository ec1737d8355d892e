"""What crediting must know of the experiments that some verdicts are of."""

from collections.abc import Sequence

import numpy as np

from upperhand.ledger.counters.facets import metric_code
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.rules.events import Indices
from upperhand.ledger.rules.verdicts import Verdicts
from upperhand.ledger.session import Session


def experiments_in(verdicts: Verdicts, session: Session) -> list[ServedExperiment]:
    rosters = (session.mirror.numbered[n] for n in set(verdicts["experiment"].tolist()))
    return [session.experiments[r.name] for r in rosters if r.name in session.experiments]


def metric_codes(experiments: Sequence[ServedExperiment]) -> Indices:
    """As `credit` takes them."""
    rows = {
        e.number: [(metric_code(name), since) for name, since in metrics_of(e).items()]
        for e in experiments
        if e.settings.metrics
    }
    shape = max(rows, default=-1) + 1, max(map(len, rows.values()), default=0), 2
    table = np.zeros(shape, np.int64)
    for number, own in rows.items():
        table[number, : len(own)] = own
    return table


def metrics_of(experiment: ServedExperiment) -> dict[str, int]:
    """Each counts for the decisions that opened from this time on, as only those are its pulls."""
    since = experiment.record.metrics_since
    return {name: since.get(name, 0) for name in experiment.settings.metrics}
