"""What one experiment's observations say about its arms."""

import math
from typing import Any, Self

import cramjam
import msgspec
import numpy as np

from upperhand.policies import changes, delays, estimates, levels
from upperhand.policies.estimates import Estimates
from upperhand.policies.inputs import Counter, Floats, Observed, Rules, Totals
from upperhand.policies.periods import AGE, COUNT, EXPOSURE, REWARD, SQUARES, SUMS, TIMED, Periods
from upperhand.policies.registry import POLICIES
from upperhand.policies.rewards import click_size, dispersion_of, scale_of, scaled, scatter

RECENT_CLICKS = 10.0  # "today's traffic" is that of about so many of the latest clicks
# If rewards stop, the level falls to nothing. Pulls must still count toward an arm's due, or one
# doubtful arm would take all traffic. So they count at least this share of the last good level.
LEAST_LEVEL = 0.25
TICK_MS = 64  # the ledger rounds the time of an opening down to this

_SUM_NAMES = ("count", "reward", "squares", "exposure", "timed", "age")
_CHANGES = slice(Counter.OBSERVED, Counter.IMPORTED_PULLS)


class Evidence:
    """One experiment's observations, by period. Each process keeps and reviews its own copy."""

    def __init__(self) -> None:
        self.periods = Periods()
        self._waiting: list[Floats] = []
        self._by_delay = np.zeros((1, 0))
        # Observations of decisions that opened until these times are dropped, or have no delays.
        self._changed_at, self._untimed_until = np.zeros(0), -math.inf
        self._reviewed: int | None = None
        counters = np.zeros((0, len(Counter)))
        self._estimates = Estimates(np.zeros((0, estimates.WIDTH)), counters, counters, 1.0, 1.0)

    def add(self, observations: Floats) -> None:
        """Keeps rows of `Observed` for the next review. The caller must not change them later."""
        self._waiting.append(observations)

    def catch_up(self, totals: Totals, now_ms: int) -> None:
        """Takes the live totals that it has not been told of as one period, with no delays."""
        missing = totals[:, _CHANGES] - self.estimates(len(totals)).seen[: len(totals), _CHANGES]
        for rows in self._waiting:
            rows = rows[rows[:, Observed.ARM] < len(totals)]
            np.subtract.at(missing, rows[:, Observed.ARM].astype(int), rows[:, Observed.COUNT :])
        arms = np.flatnonzero(missing.any(axis=1))
        if len(arms):
            self.add(np.c_[arms, np.full(len(arms), now_ms), np.zeros(len(arms)), missing[arms]])
            self._untimed_until = now_ms
        if self._reviewed is None:
            self._reviewed = now_ms

    def review(self, rules: Rules, totals: Totals, now_ms: int) -> None:
        """Takes in what was added, which `totals` should include. Any cadence will do."""
        rows = np.concatenate([np.empty((0, len(Observed))), *self._waiting])
        self._waiting = []
        self._grow(max(len(totals), int(rows[:, Observed.ARM].max(initial=-1)) + 1))
        before = now_ms if self._reviewed is None else self._reviewed
        self._reviewed = max(now_ms, before)
        self._age(rules, totals, (self._reviewed - before) / 1000)
        if len(rows):
            self._file(rules, np.ascontiguousarray(rows.T), self._reviewed)
        if len(self.periods.ends):
            self._estimate(rules)

    def estimates(self, arms: int) -> Estimates:
        """The result of the last review, with rows for at least so many arms."""
        if len(self._changed_at) < arms:
            self._grow(arms)
        return self._estimates

    def by_period(self) -> tuple[Floats, Floats]:
        """The sums of `Periods.cells`, and the part of the exposure whose rewards should be in."""
        cells = np.maximum(self.periods.cells, 0.0)
        if not len(self.periods.ends):
            return cells, cells[EXPOSURE]
        return cells, self._mature(cells, spread_of(cells[: SQUARES + 1].sum(axis=1))[0])[0]

    def forget(self, arms: list[int]) -> None:
        """Afterwards these rows are as those of new arms."""
        self._grow(max(arms) + 1)
        self.periods.cells[:, :, arms] = self._by_delay[:, arms] = 0.0
        self._changed_at[arms] = -np.inf
        for by_arm in self._estimates[:3]:
            by_arm[arms] = 0.0
        self._waiting = [rows[~np.isin(rows[:, Observed.ARM], arms)] for rows in self._waiting]

    def _grow(self, arms: int) -> None:
        more = arms - len(self._changed_at)
        if more > 0:
            self.periods.cells = np.pad(self.periods.cells, ((0, 0), (0, 0), (0, more)))
            self._by_delay = np.pad(self._by_delay, ((0, 0), (0, more)))
            self._changed_at = np.pad(self._changed_at, (0, more), constant_values=-np.inf)
            by_arm, seen, forgotten = (np.pad(x, ((0, more), (0, 0))) for x in self._estimates[:3])
            self._estimates = self._estimates._replace(arms=by_arm, seen=seen, forgotten=forgotten)

    def _age(self, rules: Rules, totals: Totals, seconds: float) -> None:
        cells, arms = self.periods.cells, len(totals)
        cells[AGE] += seconds * cells[TIMED]
        seen, forgotten = self._estimates.seen[:arms], self._estimates.forgotten[:arms]
        if rules.half_life is not None:
            kept = 0.5 ** (seconds / rules.half_life)
            cells *= kept
            self._by_delay *= kept
            forgotten += (1.0 - kept) * (seen - forgotten)
            # An import can shrink, as when its rows expire. The forgotten share then stays.
            now, before = totals[:, Counter.IMPORTED_PULLS], seen[:, Counter.IMPORTED_PULLS]
            forgotten[:, Counter.IMPORTED_PULLS] *= np.minimum(now / np.maximum(before, 1.0), 1.0)
        seen[:] = totals

    def _file(self, rules: Rules, columns: Floats, now_ms: int) -> None:
        number, opened, delay, count, exposure, total, squares = columns
        arm, opened = number.astype(np.intp), np.minimum(opened, now_ms)
        age, timed = (now_ms - opened - TICK_MS / 2) / 1000, opened > self._untimed_until
        reward, squares = scaled(count, total, squares, scale_of(rules))
        sums = np.array(
            [count, reward, squares, exposure, exposure * timed, exposure * timed * age]
        )
        if rules.half_life is not None:
            sums *= 0.5 ** ((now_ms - opened) / 1000 / rules.half_life)
        timed_reward = sums[REWARD] * timed
        sums[:TIMED] *= opened > self._changed_at[arm]
        self.periods.add(arm, opened, sums)

        # A rating is not counted as a pull until it comes, so its delay misleads nobody.
        if rules.silence_is_zero:
            bins, arms = self._by_delay.shape
            places = delays.bin_of(delay / 1000) * arms + arm
            size = max(bins, int(places.max()) // arms + 1) * arms
            by_delay = np.bincount(places, timed_reward, size).reshape(-1, arms).astype(np.float64)
            by_delay[:bins] += self._by_delay
            self._by_delay = by_delay

    def _estimate(self, rules: Rules) -> None:
        periods = self.periods
        cells = np.maximum(periods.cells, 0.0)
        sums, exposure, reward = cells[: SQUARES + 1].sum(axis=1), cells[EXPOSURE], cells[REWARD]
        dispersion, noise = spread_of(sums)
        mature, prompt = self._mature(cells, dispersion)
        fit = levels.fit(mature, reward, noise, periods)
        periods.levels, periods.volatility = fit.levels, fit.volatility

        clicks = reward.sum(axis=1) / dispersion + 1e-9
        recent = np.exp((clicks.cumsum() - clicks.sum()) / RECENT_CLICKS)
        factors, sizes = np.exp(fit.levels), exposure.sum(axis=1) + 1e-100
        last_good = (recent * clicks) @ factors / (recent @ clicks)
        counted = np.maximum(factors, LEAST_LEVEL * last_good * recent)
        # Rates are stated at the average level, or at today's if that is lower, to stay below 1.
        unit = min(factors @ sizes / sizes.sum(), counted[-1])
        unit *= (factors @ mature.sum(axis=1) + 1e-100) / (factors @ sizes)
        factors, counted = factors / unit, counted / unit
        mature, exposure = mature * factors[:, None], exposure * counted[:, None]
        by_arm, all_by_arm = mature.sum(axis=0), exposure.sum(axis=0)
        pooled = (sums[REWARD].sum() + dispersion) / (by_arm.sum() + 2.0 * dispersion)
        rates = np.minimum((sums[REWARD] + dispersion) / (by_arm + dispersion / pooled), 0.999)

        shares = recent @ cells[EXPOSURE]
        shares /= shares.sum() + 1e-100
        variance = levels.comparison_variance(mature, shares, fit.covariance)
        worth = levels.worth(variance, rates, by_arm / dispersion)

        owed, change = np.zeros(len(rates)), None
        if POLICIES[rules.policy].watchful:
            final = reward + rates * (exposure - mature)
            click = dispersion * click_size(rules.silence_is_zero, dispersion)
            owed = changes.owed_exposure(exposure, final, fit.levels, rates, shares @ rates, click)
            ripe = mature >= changes.RIPE * cells[EXPOSURE] * factors[:, None]
            change = changes.find_change(mature * ripe, reward * ripe, rates, factors, dispersion)
        fair = worth * (by_arm, sums[REWARD], all_by_arm - by_arm)
        self._estimates = self._estimates._replace(
            arms=np.concatenate([sums, fair, owed[None]]).T.copy(),
            level=min(float(counted[-1]), 1e6),
            promptness=prompt**8,
        )
        if change is not None:
            self._drop(*change)
        periods.merge(fit.step_variances, rates / (dispersion * (by_arm + 1.0)))

    def _mature(self, cells: Floats, dispersion: float) -> tuple[Floats, float]:
        """The exposure whose rewards should be in, and the share of rewards that take a second."""
        if len(self._by_delay) == 1:
            return cells[EXPOSURE], 1.0
        levelled = cells[TIMED] * np.exp(self.periods.levels)[:, None]
        age = cells[AGE] / (cells[TIMED] + 1e-100)
        share, prompt = delays.arrived(self._by_delay, levelled, age, dispersion)
        return cells[EXPOSURE] - np.minimum(cells[TIMED], cells[EXPOSURE]) * (1.0 - share), prompt

    def _drop(self, period: int, arm: int) -> None:
        """Forgets an arm's record up to the end of a period, except for what its delays were."""
        self.periods.cells[:TIMED, : period + 1, arm] = 0.0
        self._changed_at[arm] = max(self.periods.ends[period], self._changed_at[arm])

    def to_bytes(self) -> bytes:
        """A snapshot whose fields are found by name, and whose size does not grow with age."""
        periods, (by_arm, seen, forgotten, level, promptness) = self.periods, self._estimates
        rough = dict(zip(_SUM_NAMES, periods.cells, strict=True))
        rough |= {"by_delay": self._by_delay, "estimates": by_arm}
        exact = {
            "ends": periods.ends,
            "levels": periods.levels,
            "changed_at": self._changed_at,
            "waiting": np.concatenate([np.empty((0, len(Observed))), *self._waiting]),
        }
        for counter in Counter:
            exact[f"seen {counter.name}"] = seen[:, counter]
            exact[f"forgotten {counter.name}"] = forgotten[:, counter]
        arrays = {
            name: (dtype, array.shape, array.astype(dtype).tobytes())
            for dtype, named in (("<f4", rough), ("<f8", exact))
            for name, array in named.items()
        }
        numbers = {
            "reviewed": self._reviewed,
            "untimed_until": self._untimed_until,
            "volatility": periods.volatility,
            "level": level,
            "promptness": promptness,
        }
        return bytes(cramjam.zstd.compress(msgspec.msgpack.encode((numbers, arrays)), level=1))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """A sum or a counter that the snapshot lacks is 0."""
        numbers, packed = msgspec.msgpack.decode(cramjam.zstd.decompress(data))
        arrays: dict[str, Any] = {
            name: np.frombuffer(content, dtype).reshape(shape).astype(np.float64)
            for name, (dtype, shape, content) in packed.items()
        }
        self, arms = cls(), len(arrays["changed_at"])
        cells = np.zeros((SUMS, len(arrays["ends"]), arms))
        for at, name in enumerate(_SUM_NAMES):
            cells[at] = arrays.get(name, 0.0)
        seen, forgotten = np.zeros((2, arms, len(Counter)))
        for counter in Counter:
            seen[:, counter] = arrays.get(f"seen {counter.name}", 0.0)
            forgotten[:, counter] = arrays.get(f"forgotten {counter.name}", 0.0)
        self.periods = Periods(cells, arrays["ends"], arrays["levels"], numbers["volatility"])
        self._waiting, self._by_delay = [arrays["waiting"]], arrays["by_delay"]
        self._changed_at, self._untimed_until = arrays["changed_at"], numbers["untimed_until"]
        self._reviewed = numbers["reviewed"]
        self._estimates = Estimates(
            arrays["estimates"], seen, forgotten, numbers["level"], numbers["promptness"]
        )
        return self


def spread_of(sums: Floats) -> tuple[float, float]:
    """The dispersion, and a reward sum's variance over its mean, from each arm's plain sums."""
    deviations, click_deviations = scatter(*sums)
    dispersion = float(dispersion_of(deviations.sum(), click_deviations.sum()))
    mean = sums[REWARD].sum() / (sums[COUNT].sum() + 1e-100)
    return dispersion, dispersion * max(1.0 - float(mean), 0.1)
