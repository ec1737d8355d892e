"""Runs `upperhand` with one defect put in from outside: python broken.py DEFECT ARGUMENTS..."""

import os
import signal
import sys

from upperhand.cli.app import main
from upperhand.selector.fences import Fences
from upperhand.store.ledger import Ledger


def no_fence():
    """Whatever Kafka delivers is counted, as in a plain at-least-once consumer."""

    async def align(self, runs):
        return {}

    Fences.align, Fences.moves = align, lambda self, runs: {}


def _die_after(method, applies):
    """Where a random signal seldom lands: Redis has the output, and Kafka has not."""
    original = getattr(Ledger, method)

    async def call(self, argument):
        if (entry := await original(self, argument)) and applies(argument):
            os.kill(os.getpid(), signal.SIGKILL)
        return entry

    setattr(Ledger, method, call)


def dies_after_commit():
    _die_after("commit", lambda commit: commit.fences and commit.openings.ids)


def dies_after_close():
    _die_after("close", lambda claim: True)


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
