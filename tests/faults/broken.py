"""Runs `upperhand` with one defect put in from outside: python broken.py DEFECT ARGUMENTS..."""

import os
import signal
import sys
import time

from upperhand.cli.app import main
from upperhand.selector.fences import Fences
from upperhand.store.ledger import LedgerStore
from upperhand.store.writer import Writer


def no_fence():
    """Whatever Kafka delivers is counted, as in a plain at-least-once consumer."""

    async def align(self, runs):
        return {}

    Fences.align, Fences.moves = align, lambda self, runs: {}


def clock_steps():
    """SIGUSR1 puts the wall clock an hour ahead, and the next one puts it back."""
    ahead, time_ns = [0], time.time_ns
    time.time_ns, time.time = lambda: time_ns() + ahead[0], lambda: time.time_ns() / 1e9
    signal.signal(signal.SIGUSR1, lambda *_: ahead.__setitem__(0, 3600 * 10**9 - ahead[0]))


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
    _die_after(
        LedgerStore, "settle", lambda _, entry, changes, chunks, lead, __: chunks and lead[0]
    )


def dies_after_close():
    """The decisions are gone from Redis, and Kafka lacks their outcomes."""
    _die_after(Writer, "close", lambda changed, *arguments: changed is None and arguments[-2])


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
