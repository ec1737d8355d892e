"""What crediting must know of the experiments that some verdicts are of."""

from collections.abc import Sequence

import numpy as np

from upperhand.ledger.events import Indices
from upperhand.ledger.experiments import ServedExperiment
from upperhand.ledger.session import Session
from upperhand.ledger.verdicts import Verdicts


def experiments_in(verdicts: Verdicts, session: Session) -> list[ServedExperiment]:
    rosters = (session.mirror.numbered[n] for n in set(verdicts["experiment"].tolist()))
    return [session.experiments[r.name] for r in rosters if r.name in session.experiments]


def metric_codes(experiments: Sequence[ServedExperiment]) -> Indices:
    """As `credit` takes them."""
    codes = {e.number: list(e.roster.metric_rules) for e in experiments if e.settings.metrics}
    table = np.zeros((max(codes, default=-1) + 1, max(map(len, codes.values()), default=0)), int)
    for number, own in codes.items():
        table[number, : len(own)] = own
    return table
