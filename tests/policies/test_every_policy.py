"""What holds for every registered policy."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.policies.experiment import Experiment, lists
from upperhand.policies import POLICIES, Counter

pytestmark = pytest.mark.parametrize("policy", POLICIES)
DRAWS = 2000


def tastes(rows, arms):
    return (0.5 + (rows[:, None] + arms) % 3 / 2).astype(np.float32)


def paths(size, arms):
    """A batch for each way through `choose`."""
    everything = [range(arms)] * size
    return {
        "plain": {},
        "holdout": {"holdout": np.arange(size) % 2 == 0},
        "only": {"eligibility": lists(everything)},
        "exclude": {"eligibility": lists([[]] * size, only=False)},
        "personal": {"affinity": tastes},
    }


@pytest.mark.parametrize(("crowd", "floor"), [(1, None), (1, 0.3), (2.5, 0.3)])
@pytest.mark.parametrize("path", ["plain", "lists", "personal"])
def test_propensities_match_how_often_arms_are_drawn(policy, path, crowd, floor):
    experiment = Experiment(6, policy, floor=floor)
    experiment.having([40, 40, 41, 43, 40, 40], [8, 8, 8, 10, 7, 30])
    experiment.statistics.in_play[5] = False
    batch = {"holdout": np.array([False, False, True, False, False])}
    if path != "plain":
        rows = [[0, 1, 1, 5], [1, 5, 1], [0, 3], [], [2, 3, 4]]
        batch["eligibility"] = lists(rows, [True, False, False, False, True])
    if path == "personal":
        batch["affinity"] = tastes
    draws = [experiment.choose(5, crowd=crowd, **batch) for _ in range(DRAWS)]
    arms, chances = np.array([d.arm for d in draws]), np.array([d.propensity for d in draws])

    for row in range(5):
        # With true propensities, the mean of 1 / p counts the arms that could have been drawn.
        for arm in np.unique(arms[:, row]):
            logged, drawn = chances[arms[:, row] == arm, row], (arms[:, row] == arm).mean()
            if np.ptp(logged) < 1e-12 and (floor or path == "plain") and policy != "thompson":
                assert drawn == pytest.approx(logged[0], abs=0.04)
            if floor:
                weights = (arms[:, row] == arm) / chances[:, row]
                assert weights.mean() == pytest.approx(1, abs=4.5 * weights.std() / DRAWS**0.5)
        if not floor:
            possible = 1 / chances[chances[:, row] > 0.01, row]
            assert 0.97 <= possible.mean() <= len(np.unique(arms[:, row])) * 1.1


@pytest.mark.parametrize("path", paths(0, 0))
def test_a_paused_winner_is_never_chosen(policy, path):
    experiment = Experiment(4, policy, floor=0.2).having([100, 10, 100, 100], [5, 9, 5, 5])
    experiment.statistics.in_play[1] = False
    assert set(experiment.choose(600, **paths(600, 4)[path]).arm) == {0, 2, 3}


@pytest.mark.parametrize("path", paths(0, 0))
def test_with_no_arm_in_play_nothing_is_offered(policy, path):
    for arms in 0, 3:
        experiment = Experiment(arms, policy)
        experiment.statistics.in_play[:] = False
        assert experiment.choose(2, **paths(2, arms)[path]).arm.tolist() == [-1, -1]
    assert not len(Experiment(3, policy).choose(0, **paths(0, 3)[path]).arm)


@pytest.mark.parametrize("size", [1, 50, 10_000])
@pytest.mark.parametrize("path", ["plain", "only", "exclude"])
def test_new_arms_share_requests_evenly_before_any_feedback(policy, path, size):
    experiment = Experiment(10, policy)
    for _ in range(min(10_000 // size, 2000)):
        experiment.select(size, **paths(size, 10)[path])
    selections = experiment.totals[:, Counter.SELECTIONS]
    assert selections == pytest.approx(
        selections.mean(), rel=0.45 if policy == "thompson" else 0.25
    )


@pytest.mark.parametrize("path", ["plain", "exclude"])
def test_a_batch_spreads_over_a_hundred_thousand_new_arms(policy, path):
    arms = Experiment(100_000, policy).choose(1000, **paths(1000, 0)[path]).arm
    assert np.bincount(arms).max() < 100


def test_a_new_arm_gets_traffic_at_once_and_an_idle_one_keeps_up(policy):
    experiment = Experiment(3, policy).having([100_000, 20, 0], [3000, 0, 0])
    experiment.wait()
    assert experiment.count(experiment.select(100))[2] >= 20
    assert experiment.count(experiment.select(2000))[1] >= 20


def test_the_holdout_gets_an_even_draw_of_its_eligible_arms(policy):
    experiment = Experiment(5, policy).having([1000] * 5, [10, 10, 500, 10, 10])
    excluded = lists([[0, 3]] * 9000, only=False)
    choices = experiment.choose(9000, holdout=np.ones(9000, bool), eligibility=excluded)
    assert experiment.count(choices.arm) == pytest.approx([0, 3000, 3000, 0, 3000], abs=200)
    assert choices.propensity == pytest.approx(1 / 3)


def test_the_floor_is_spread_over_all_arms(policy):
    experiment = Experiment(4, policy, floor=0.2).having([1e5, 1e6, 1e6, 1e6], [9e4, 1, 1, 1])
    choices = experiment.choose(20_000)
    assert experiment.count(choices.arm)[1:] == pytest.approx(1000, abs=130)
    assert choices.propensity[choices.arm > 0] == pytest.approx(0.05)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(data=st.data())
def test_any_statistics_give_an_eligible_arm_and_leave_the_inputs_alone(policy, data):
    def some(values):
        return np.array(data.draw(st.lists(st.sampled_from(values), min_size=5, max_size=5)))

    experiment = Experiment(5, policy, half_life=data.draw(st.sampled_from([None, 1.0])))
    pulls = some([0, 1, 3, 1e3, 1e12])
    experiment.having(pulls, np.floor(pulls * some([0, 0.01, 0.5, 1])))
    experiment.wait(data.draw(st.sampled_from([0, 1, 1e9])))
    experiment.totals[:, :7] = np.maximum(experiment.totals[:, :7] + some([0, -1, 5])[:, None], 0)
    experiment.totals[:, Counter.SELECTIONS] += some([0, 1e6])
    statistics = experiment.statistics
    statistics.in_play[:], statistics.unit_reward[:] = some([True, False]), some([1, 1e-3, 50])
    rows = data.draw(st.lists(st.lists(st.integers(0, 4)), min_size=5, max_size=5))
    only = some([True, False])
    eligibility = lists(rows, only)
    before = copy.deepcopy((statistics, eligibility))

    listed = experiment.choose(5, eligibility=eligibility, holdout=some([False, True]))
    plain = experiment.choose(5)

    playing = set(statistics.in_play.nonzero()[0])
    menus = [playing & set(r) if o else playing - set(r) for r, o in zip(rows, only, strict=True)]
    for choices, eligible in (listed, menus), (plain, [playing] * 5):
        for arm, chance, menu in zip(choices.arm, choices.propensity, eligible, strict=True):
            assert (arm in menu and 0 < chance <= 1) if menu else arm == -1
    for old, new in zip(before, (statistics, eligibility), strict=True):
        assert all(
            np.array_equal(getattr(old, f), getattr(new, f))
            for f in old.__slots__
            if f != "evidence"
        )
    summary = experiment.summary()
    assert np.all((summary.low <= summary.mean) & (summary.mean <= summary.high))
    assert summary.probability_best.sum() == pytest.approx(1 if playing else 0)
    experiment.wait()
    assert np.isfinite(statistics.memory).all()


def test_a_summary_loads_neither_numba_nor_scipy(policy):
    program = f"""
import sys
from tests.policies.experiment import Experiment
Experiment(3, {policy!r}).summary()
sys.exit("numba" in sys.modules or "scipy" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
