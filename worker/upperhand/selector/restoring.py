"""Puts back in the ledger what Kafka shows that it once had: selections and imports."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from upperhand.config import Config
from upperhand.control.topic import Control
from upperhand.inputs.checks import DECODING_ERRORS
from upperhand.messages import Selection, to_milliseconds
from upperhand.runtime.user_keys import user_keys
from upperhand.selector.live import Live
from upperhand.selector.session import Session
from upperhand.store import imports
from upperhand.store.batch import Commit, Openings
from upperhand.store.catalog import register_arms
from upperhand.store.mirror import Mirror
from upperhand.store.records import PULLED, RESTORED, SELECTED, Decision
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.runs import Record

if TYPE_CHECKING:
    from upperhand.log.omissions import Omissions

_BATCH = 5000
_decode = msgspec.json.Decoder(Selection).decode


def decode_selections(records: Iterable[Record]) -> list[Selection]:
    """Those that opened a decision."""
    selections = []
    for record in records:
        try:
            selection = _decode(record.value or b"")
        except DECODING_ERRORS:
            continue
        if selection.arm and not selection.reason and selection.time.tzinfo:
            selections.append(selection)
    return selections


async def reopen(selections: Sequence[Selection], session: Session, omissions: "Omissions") -> None:
    """Opens their decisions again, unless the ledger has or had them."""
    experiments, mirror = session.experiments, session.mirror
    selections = [
        selection
        for selection in selections
        if selection.experiment in experiments
        and not (omissions.periods and omissions.excludes(to_milliseconds(selection.time)))
    ]
    anonymise(selections, omissions)
    named: dict[str, dict[str, None]] = {}
    for s in selections:
        named.setdefault(s.experiment, {}).update(dict.fromkeys([s.arm or "", *(s.arms or ())]))
    for name, arms in named.items():
        if new := experiments[name].unknown(arms):
            await register_arms(mirror.store, experiments[name].number, new)
            await mirror.refresh()
    for first in range(0, len(selections), _BATCH):
        some = selections[first : first + _BATCH]
        openings = Openings(
            [s.id for s in some],
            [s.user or None for s in some],
            list(range(len(some))),
            [experiments[s.experiment].number for s in some],
            [_decision(s, experiments[s.experiment]) for s in some],
        )
        await session.from_kafka.commit(Commit(openings, restoring=True))


def anonymise(messages: Sequence[Any], omissions: "Omissions") -> None:
    """Takes the `user` out of erased users' messages."""
    if len(omissions.erased):
        users = [None if (user := m.user) is None else str(user) for m in messages]
        for place in np.flatnonzero(np.isin(user_keys(users), omissions.erased)).tolist():
            messages[place].user = None


def _decision(s: Selection, live: Live) -> Decision:
    numbers = live.roster.numbers
    return Decision(
        stage=PULLED if live.rules.pull_at_selection else SELECTED,
        arm=numbers.get(s.arm or "", 0),
        opened=to_milliseconds(s.time),
        window=live.window,
        lead=RESTORED,
        affinity=s.affinity or 1,
        has_user=bool(s.user),
        propensity=s.propensity or 0,
        policy=s.policy,
        model=s.model or 0,
        holdout=s.holdout,
        eligible=s.eligible or 0,
        only=[numbers[arm] for arm in s.arms or () if arm in numbers] or False,
        exclude=[numbers[arm] for arm in s.exclude or () if arm in numbers] or False,
    )


def import_marks(control: Control) -> dict[str, str]:
    """For each experiment, what its latest import left in the ledger once the totals were set."""
    return {key[1]: value["mark"] for key, value in control.items() if key[0] == "imported"}


async def restore_imports(config: Config, mirror: Mirror, control: Control) -> None:
    for name, mark in import_marks(control).items():
        if name in mirror.rosters and not await imports.has_mark(mirror, mark):
            while True:
                turn = await imports.next_turn(mirror, name)
                # In a thread, since Arrow is slow to import and a log may be long.
                totals = await asyncio.to_thread(_imported_totals, config, name)
                if await imports.set_imported(mirror, name, turn, totals):
                    break
            await imports.leave_mark(mirror, mark)


def _imported_totals(config: Config, name: str) -> dict[str, tuple[float, float, float]]:
    from upperhand.evaluation.arrays import imported_totals
    from upperhand.log import read_log

    log = asyncio.run(
        read_log(KafkaClients(config), name, ("arm", "reward", "imported", "unprompted"))
    )
    return imported_totals(log.filter(log["imported"]))
