"""Evidence by period: levels, delays, forgetting, changes and snapshots."""

import numpy as np
import pytest

from tests.policies.experiment import Experiment
from upperhand.policies import (
    POLICIES,
    Counter,
    Evidence,
    Observed,
    Rules,
    Statistics,
    estimates,
    evidence_of_log,
    summarise,
    tally,
)

EARNERS = ["ucb", "thompson"]


def remembered(experiment):
    table = tally.tally(experiment.rules, experiment.statistics, experiment.rules.policy == "ucb1")
    return table.table[[tally.EXPOSURE, tally.REWARD]]


def shifting(experiment, seconds=1.0, reviews=True):
    """The worse arm gets most of the pulls while all rates are high, and so has the higher mean."""
    for period in range(60):
        pulls, level = ([400, 3600], 3) if period // 5 % 2 else ([3600, 400], 1)
        experiment.having(pulls, experiment.rng.binomial(pulls, level * np.array([0.04, 0.03])))
        if reviews:
            experiment.wait(seconds)
        else:
            experiment.now += round(1000 * seconds)
    return experiment.wait(0)


def test_the_plain_column_numbers_are_the_counters():
    assert all(getattr(estimates, counter.name) == counter for counter in Counter)


@pytest.mark.parametrize("reviews", [True, False], ids=["reviewed often", "reviewed once"])
@pytest.mark.parametrize("seconds", [1.1, 86_400])
def test_arms_are_compared_within_periods_at_any_traffic_and_cadence(seconds, reviews):
    summary = shifting(Experiment(2, seed=1), seconds, reviews).summary()
    assert summary.mean[1] / summary.mean[0] == pytest.approx(0.75, abs=0.06)
    assert summary.probability_best[0] > 0.99


@pytest.mark.parametrize("policy", EARNERS)
@pytest.mark.parametrize("seed", range(3))
def test_a_worse_arm_that_joins_during_a_sale_does_not_win(policy, seed):
    experiment, rates = Experiment(3, policy, seed), np.array([0.04, 0.02, 0.03])
    experiment.statistics.in_play[2] = False
    experiment.play(rates, 20, size=1000)
    experiment.statistics.in_play[2] = True
    assert experiment.play(1.5 * rates, 100, size=1000)[0] > 0.8
    assert experiment.summary().probability_best.argmax() == 0


def test_an_arm_that_never_shared_a_period_is_not_called_the_best():
    experiment = Experiment(2).having([20_000, 0], [800, 0]).wait()
    summary = experiment.having([0, 20_000], [0, 1000]).wait().summary()
    assert summary.probability_best[1] < 0.8


def test_intervals_hold_for_the_best_arm_when_it_joins_at_a_trough():
    covered, rates = 0, np.array([0.03, 0.04, 0.05])
    for seed in range(20):
        experiment = Experiment(3, seed=seed)
        for second in range(30):
            experiment.statistics.in_play[2] = second >= 17
            experiment.play(rates * (1 + 0.5 * np.sin(np.pi * second / 5)), 1, size=2000)
        summary = experiment.summary()
        covered += summary.low[2] <= rates[2] <= summary.high[2]
    assert covered >= 17


def test_on_small_steady_data_the_mean_is_the_plain_one_though_rewards_were_late():
    experiment, opened = Experiment(2), []
    for pulls in [100, 0], [0, 100], [100, 100]:
        opened.append(experiment.now)
        experiment.having(pulls, 0).wait(1.5)
    for time, clicks in zip(opened, ([10, 0], [0, 30], [12, 27]), strict=True):
        experiment.observe(0, clicks, opened=time)
    assert experiment.wait(0.1).summary().mean == pytest.approx([22 / 200, 57 / 200])


@pytest.mark.parametrize("seconds", [1, 3600, 86_400])
def test_an_arm_whose_rewards_come_late_is_not_taken_for_worse(seconds):
    experiment, start = Experiment(2), Experiment(2).now
    for step in range(1, 25):
        experiment.having(2000, [80, 0])
        experiment.now += 1000 * seconds
        for earlier in range(step):
            arriving = 100 * (np.exp((earlier - step + 1) / 6) - np.exp((earlier - step) / 6))
            experiment.observe(0, [0, arriving], opened=start + earlier * seconds * 1000)
        experiment.wait(0)
    assert experiment.totals[1, Counter.REWARD_SUM] < experiment.totals[0, Counter.REWARD_SUM]
    exposure, reward = remembered(experiment)
    assert reward[1] / exposure[1] / (reward[0] / exposure[0]) == pytest.approx(1.25, abs=0.1)


def test_the_order_of_observations_changes_nothing_and_a_negative_one_takes_back():
    rng, means = np.random.default_rng(0), []
    rows = np.ones((3000, len(Observed)))
    rows[:, Observed.ARM], rows[:, Observed.OPENED] = (
        rng.integers(3, size=3000),
        np.arange(3000) * 64,
    )
    rows[:, Observed.REWARD :] = (rng.random(3000) < 0.2)[:, None]
    mistaken = rows[:500] * [0, 1, 1, 1, 1, 1, 1]
    for parts in [rows], [mistaken, rng.permutation(rows), mistaken * [1, 1, 1, -1, -1, -1, -1]]:
        experiment = Experiment(3)
        for part in parts:
            experiment.evidence.add(part)
        means.append(experiment.wait().summary().mean)
    assert means[0] == pytest.approx(means[1], rel=1e-3)


def test_a_reward_changes_the_choice_before_the_next_review():
    experiment = Experiment(2).having(1000, 30).wait()
    assert experiment.count(experiment.observe(0, [0, 60]).choose(100).arm)[1] > 95


def test_arms_may_appear_between_reviews():
    experiment = Experiment(2).having(5000, 200).wait()
    experiment.evidence.add(np.array([[4, experiment.now, 0, 1, 1, 0, 0]], float))
    experiment.wait()
    totals = np.pad(experiment.totals, ((0, 5), (0, 0)))
    experiment.statistics = Statistics(totals, experiment.evidence, np.ones(7), np.ones(7, bool))
    assert set(experiment.choose(200).arm) >= {2, 3, 4, 5, 6}
    assert len(experiment.summary().mean) == 7


def test_a_snapshot_stays_small_and_goes_on_as_the_original_does():
    experiment, copy = Experiment(10, half_life=1000), Experiment(10, half_life=1000)
    experiment.play(np.linspace(0.01, 0.05, 10), 300)
    experiment.having(100, 5)
    snapshot = experiment.evidence.to_bytes()
    assert len(snapshot) < 6000
    copy.statistics.evidence, copy.now = Evidence.from_bytes(snapshot), experiment.now
    copy.totals[:] = experiment.totals
    for one in experiment, copy:
        one.observe(0, 3, opened=one.now - 5000).wait()
    assert remembered(copy) == pytest.approx(remembered(experiment), rel=1e-4)
    assert Evidence.from_bytes(Evidence().to_bytes()).to_bytes() == Evidence().to_bytes()


def test_catching_up_counts_what_was_missed_and_nothing_twice():
    experiment = Experiment(2).having(1000, [50, 20]).wait().having(100, [5, 2])
    experiment.totals[:, : Counter.IMPORTED_PULLS] *= 2
    for _ in range(2):
        experiment.evidence.catch_up(experiment.totals, experiment.now)
        assert remembered(experiment.wait()) == pytest.approx(
            np.array([[2200] * 2, [110, 44]]), 0.01
        )


def test_a_log_gives_the_fair_comparison_and_leaves_nothing_to_catch_up():
    rng, time = np.random.default_rng(0), np.arange(200_000) * 1000
    busy = time // 50_000_000 % 2
    arm = (rng.random(len(time)) < 0.1 + 0.8 * busy).astype(int)
    reward = 1.0 * (rng.random(len(time)) < np.array([0.04, 0.03])[arm] * (1 + 2 * busy))
    reward[::10], order = np.nan, rng.permutation(len(time))
    columns = arm, time, reward, np.ones(len(time)), np.zeros(len(time), np.uint64)
    evidence = evidence_of_log(Rules(), 2, *(column[order] for column in columns))
    totals = evidence.estimates(2).seen
    assert totals[:, Counter.OBSERVED].sum() == 180_000
    mean = summarise(Rules(), Statistics(totals, evidence, np.ones(2), np.ones(2, bool))).mean
    assert mean[1] / mean[0] == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("steps", [[60], [1] * 60, [0, 45, 0.5, 14.5]])
def test_an_idle_arms_evidence_halves_in_a_half_life_at_any_cadence(policy, steps):
    experiment = Experiment(2, policy, half_life=60).having([800, 400], [80, 20]).wait(0)
    for seconds in steps:
        experiment.wait(seconds)
    assert remembered(experiment) == pytest.approx(np.array([[400, 200], [40, 10]]))


def test_imported_history_fades_from_its_capped_weight_and_from_when_it_came():
    experiment = Experiment(1, half_life=60).wait(6000).importing([1e6], [1e5]).wait(0)
    assert remembered(experiment)[:, 0] == pytest.approx([1000, 100])
    assert remembered(experiment.wait(60))[:, 0] == pytest.approx([500, 50])


def test_a_steady_world_keeps_its_plain_means():
    experiment = Experiment(3)
    experiment.play([0.1, 0.2, 0.19], 400)
    plain = experiment.totals[:, Counter.REWARD_SUM] / experiment.totals[:, Counter.OBSERVED]
    assert experiment.summary().mean == pytest.approx(plain, rel=0.005)


def test_the_worst_arm_is_found_when_it_silently_becomes_the_best():
    found = 0
    for seed in range(8):
        experiment = Experiment(4, seed=seed, floor=0)
        experiment.play([0.01, 0.03, 0.04, 0.05], 50, size=2000)
        experiment.play([0.08, 0.03, 0.04, 0.05], 50, size=2000)
        found += experiment.play([0.08, 0.03, 0.04, 0.05], 5)[0] > 0.9
    assert found >= 7


def test_a_long_standing_winner_that_breaks_is_dropped_soon():
    experiment = Experiment(2)
    experiment.play([0.05, 0.03], 100, size=10_000)
    experiment.play([0.0, 0.03], 150, size=1000)  # its whole record still has the higher mean
    assert experiment.play([0.0, 0.03], 5)[1] > 0.95


def test_a_changed_rating_keeps_a_mean_and_an_interval_on_its_own_scale():
    experiment = Experiment(2, low=1, high=5, silence_is_zero=False, floor=0.5)
    for first in 4, 1:

        def ratings(arms, first=first):
            return np.array([first, 3])[arms] + experiment.rng.integers(2, size=len(arms))

        experiment.play([1, 1], 60, rewards=ratings)
    summary = experiment.summary()
    assert summary.mean == pytest.approx([1.5, 3.5], abs=0.1)
    assert 0.01 < summary.high[0] - summary.low[0] < 0.2


def test_rewards_that_are_held_up_and_then_come_at_once_cost_no_evidence():
    experiment, rates, held_up = Experiment(3), np.array([0.02, 0.05, 0.03]), []
    experiment.play(rates, 100, size=2000)
    for _ in range(50):
        held_up.append((experiment.now, 1000 * experiment.play([0, 0, 0], 1, size=1000)))
    assert sum(pulls[1] for _, pulls in held_up) > 0.8 * 50_000
    for opened, pulls in held_up:
        experiment.observe(0, experiment.rng.binomial(pulls.astype(int), rates), opened=opened)
    assert experiment.wait().play(rates, 50, size=1000)[1] > 0.85
    assert experiment.summary().mean == pytest.approx(rates, rel=0.3)
