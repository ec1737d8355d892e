"""Keeps erased users, and their context, out of what the ledger writes."""

import numpy as np

from upperhand.ledger.batch import Envelope
from upperhand.ledger.rules.events import HAS_CONTEXT, INDEXED, STICKY, NewEvents
from upperhand.ledger.session import Session


def hide_erased(new: NewEvents, session: Session, envelope: Envelope | None = None) -> None:
    """Only the echo to the caller may name a user who was erased."""
    named = new.users
    if (users := session.without_erased(named)) is named:
        return
    erased = [place for place, user in enumerate(users) if user is None and named[place]]
    # While Kafka has the user's messages, a rebuild must match their rewards as they were matched.
    is_only_copy = envelope is not None and envelope.over_http
    new.events["flags"][np.array(erased)] &= ~(STICKY | HAS_CONTEXT | INDEXED * is_only_copy)
    new.users = users
    if envelope is not None:
        envelope.echoes = named[: envelope.answered]
    for place in erased if "context" in new.details else ():
        new.details["context"][place] = None
