"""Runs `upperhand` with one defect put in from outside: python broken.py DEFECT ARGUMENTS..."""

import os
import signal
import sys

from upperhand.cli.app import main
from upperhand.selector.fences import Fences
from upperhand.store.ledger import LedgerStore
from upperhand.store.writer import Writer


def no_fence():
    """Whatever Kafka delivers is counted, as in a plain at-least-once consumer."""

    async def align(self, runs):
        return {}

    Fences.align, Fences.moves = align, lambda self, runs: {}


def _die_after(owner, method, applies):
    """At a moment at which a random signal seldom lands."""
    original = getattr(owner, method)

    async def call(self, *arguments):
        result = await original(self, *arguments)
        if applies(result, *arguments):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, method, call)


def dies_after_append():
    """Redis has the events and has moved the fences, but nothing is counted."""
    _die_after(Writer, "append", lambda entry, batch, events, *rest: entry and rest[-1].fences)


def dies_after_settle():
    """The batch is counted, and Kafka lacks its selections."""
    _die_after(LedgerStore, "settle", lambda _, entry, changes, chunks, lead: chunks and lead[0])


def dies_after_close():
    """The decisions are gone from Redis, and Kafka lacks their outcomes."""
    _die_after(Writer, "close", lambda changed, *arguments: changed is None and arguments[-1])


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
