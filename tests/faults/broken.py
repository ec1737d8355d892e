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


def _after_output_of(method, how):
    """Stops where a random signal seldom lands: Redis has the output, and Kafka has not."""
    original = getattr(Ledger, method)

    async def call(self, argument):
        if entry := await original(self, argument):
            setattr(Ledger, method, original)
            print(f"stopping after {method}", flush=True)
            os.kill(os.getpid(), how)
        return entry

    setattr(Ledger, method, call)


def dies_after_commit():
    _after_output_of("commit", signal.SIGKILL)


def dies_after_close():
    _after_output_of("close", signal.SIGKILL)


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
