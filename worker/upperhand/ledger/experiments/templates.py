"""Creates the experiments that messages name, from the file's templates."""

import asyncio
from collections.abc import Iterable
from itertools import islice

from upperhand.control.follower import ControlFollower
from upperhand.control.records import TemplateCopy
from upperhand.control.seeding import record_of
from upperhand.inputs.checks import Unusable
from upperhand.runtime import limits


class Creator:
    """Holds one process to its share of creations, which it may spend all at once."""

    def __init__(self, control: ControlFollower) -> None:
        self._control = control
        self._allowance, self._counted_at = float(limits.CREATIONS_A_MINUTE), 0
        self._wanted: dict[str, None] = {}
        self._creating = asyncio.Lock()

    def can_create(self, name: str) -> bool:
        """Whether a template matches a name that is new. A retired experiment is not new."""
        state = self._control.state
        is_new = name not in state.experiment_records and name not in state.archives
        return is_new and self._control.config.template_for(name) is not None

    async def create(self, names: Iterable[str], now: int) -> None:
        """Those that it can, as far as the limits allow. Call it after catching up."""
        wanted = dict.fromkeys(filter(self.can_create, names))
        if wanted:
            self._wanted |= wanted
            async with self._creating:  # Calls that wait at the same time share one write.
                await self._write(filter(self.can_create, {**self._wanted, **wanted}), now)

    async def _write(self, names: Iterable[str], now: int) -> None:
        control, rate, self._wanted = self._control, limits.CREATIONS_A_MINUTE, {}
        earned = max(now - self._counted_at, 0) * rate / 60_000
        self._allowance = min(self._allowance + earned, rate)
        self._counted_at = max(now, self._counted_at)
        room = min(int(self._allowance), limits.EXPERIMENTS - len(control.state.experiments))
        copies = [
            TemplateCopy(name, own.scale, own.settings, own.windows, origin="template")
            for name in islice(names, max(room, 0))
            if (template := control.config.template_for(name))
            for own in [record_of(name, template, now)]
        ]
        if copies:
            await control.write(*copies)
            self._allowance -= len(copies)

    def refusal(self, name: str | int) -> Unusable:
        """For a message whose experiment is unknown even so."""
        if not self.can_create(str(name)):
            return Unusable("unknown_experiment", f"unknown experiment {name!r}")
        if len(self._control.state.experiments) >= limits.EXPERIMENTS:
            why = f"there are {limits.EXPERIMENTS:,} already; archive some"
        else:
            why = f"messages may create only {limits.CREATIONS_A_MINUTE:,} a minute"
        return Unusable("too_many_experiments", f"cannot create experiment {name!r}: {why}")
