"""What holds for the slates of every registered policy."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.policies.experiment import Experiment, lists
from upperhand.policies import POLICIES, Batch, Counter, choose_slates, placement_of

BIAS = np.array([1.0, 0.6, 0.4])
every_policy = pytest.mark.parametrize("policy", POLICIES)


def slates(experiment, size, counts=3, bias=BIAS, **batch):
    counts, statistics = np.resize(np.int32(counts), size), experiment.statistics
    batch = Batch(size, **batch)
    return choose_slates(experiment.rules, statistics, batch, counts, bias, experiment.rng)


def tastes(rows, arms):
    return (0.8 + (rows[:, None] + arms) % 3 / 5).astype(np.float32)


def paths(size):
    return {
        "plain": {},
        "exclude": {"eligibility": lists([[]] * size, only=False)},
        "personal": {"affinity": lambda rows, arms: np.ones((len(rows), len(arms)), np.float32)},
    }


@every_policy
@pytest.mark.parametrize("path", ["plain", "lists", "personal"])
def test_each_places_propensity_matches_how_often_its_arm_is_drawn(policy, path):
    experiment, draws = Experiment(7, policy, floor=0.2), 1200
    experiment.having(np.array([900, 900, 901, 930, 900, 900, 900]), [99, 90, 90, 88, 70, 300, 85])
    experiment.statistics.in_play[5] = False
    batch = {"holdout": np.array([False, False, True, False])}
    if path != "plain":
        rows = [[0, 1, 1, 5, 4, 6], [1, 5, 1], [0], [2, 3]]
        batch["eligibility"] = lists(rows, [True, False, False, True])
    if path == "personal":
        batch["affinity"] = tastes
    drawn = [slates(experiment, 4, [3, 2, 3, 3], **batch) for _ in range(draws)]
    arms, chances = np.array([d.arm for d in drawn]), np.array([d.propensity for d in drawn])

    for row, place in zip(*np.nonzero(arms[0] >= 0), strict=True):
        for arm in np.unique(arms[:, row, place]):
            # Whatever the propensity depends on, its inverse must undo the chance of the draw.
            weights = (arms[:, row, place] == arm) / chances[:, row, place]
            assert weights.mean() == pytest.approx(1, abs=5 * weights.std() / draws**0.5)


@every_policy
def test_a_large_batch_has_each_arm_at_each_place_as_often_as_it_says(policy):
    experiment = Experiment(8, policy, floor=0.05)
    experiment.having(np.full(8, 2000), [200, 190, 185, 180, 178, 175, 150, 60])
    choices = slates(experiment, 100_000)
    for arms, chances in zip(choices.arm.T, choices.propensity.T, strict=True):
        shares = np.bincount(arms)[arms] / len(arms)
        assert (np.abs(shares - chances) < 4.5 * np.sqrt(chances / len(arms))).all()


@every_policy
@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_slate_is_as_many_distinct_eligible_arms_as_it_can_be(policy, data):
    arms = data.draw(st.integers(1, 40))
    experiment = Experiment(arms, policy, floor=data.draw(st.sampled_from([0, 0.3, 1])))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    pulls = rng.choice([0, 1, 50, 10**9], arms)
    experiment.having(pulls, rng.binomial(pulls, rng.choice([0, 0.1, 1], arms)))
    experiment.statistics.in_play[:] = rng.random(arms) < 0.8
    experiment.statistics.unit_reward[:] = rng.choice([0, 1, 1, 1e6], arms)
    rows = data.draw(st.lists(st.lists(st.integers(-1, arms), max_size=40), min_size=1, max_size=6))
    only, counts = rng.random(len(rows)) < 0.5, rng.integers(1, 5, len(rows))
    batch = {"holdout": rng.random(len(rows)) < 0.2}
    if data.draw(st.booleans()):
        batch["eligibility"] = lists(rows, only)
    else:
        rows, only = [[]] * len(rows), [False] * len(rows)
    if data.draw(st.booleans()):
        batch["affinity"] = lambda rows, arms: np.float32((rows[:, None] + arms) % 3)

    choices = slates(experiment, len(rows), counts, **batch)
    playing = set(experiment.statistics.in_play.nonzero()[0])
    for row, slate in enumerate(choices.arm):
        eligible = playing & set(rows[row]) if only[row] else playing - set(rows[row])
        count = min(counts[row], 3, len(eligible))
        assert len(set(slate[:count]) & eligible) == count
        assert (slate[count:] == -1).all()
        chances = choices.propensity[row]
        assert ((chances[:count] > 0) & (chances[:count] <= 1)).all()
        assert not chances[count:].any()


@pytest.mark.parametrize("policy", ["ucb", "ucb1", "thompson"])
@pytest.mark.parametrize("path", paths(0))
def test_well_known_arms_are_shown_best_first(policy, path):
    experiment = Experiment(6, policy).having(np.full(6, 1e6), np.array([1, 4, 2, 6, 3, 5]) * 1e5)
    in_order = (slates(experiment, 500, **paths(500)[path]).arm == [3, 5, 1]).all(axis=1)
    assert in_order.mean() > 0.97


@pytest.mark.parametrize("path", paths(0))
def test_an_even_split_gives_every_arm_every_place(path):
    experiment = Experiment(10, "even").having(np.full(10, 1e6), np.arange(10) * 1e5)
    arms = slates(experiment, 5000, **paths(5000)[path]).arm
    assert np.bincount(arms.ravel()) == pytest.approx(1500, abs=10)
    assert np.bincount(arms[:, 0]) == pytest.approx(500, abs=90)


@every_policy
def test_the_holdout_gets_even_slates(policy):
    experiment = Experiment(5, policy).having(np.full(5, 1e4), np.arange(5) * 1e3)
    choices = slates(experiment, 5000, holdout=np.ones(5000, bool))
    assert (choices.propensity == 0.2).all()
    assert np.bincount(choices.arm[:, 0]) == pytest.approx(1000, abs=120)


def test_each_user_gets_the_arms_that_they_like_and_their_affinities():
    experiment = Experiment(6).having(np.full(6, 1e6), np.full(6, 1e5))
    likings = np.float32([[2, 1.6, 1.2, 0.5, 0.4, 0.3], [0.3, 0.4, 0.5, 1.2, 1.6, 2]])
    choices = slates(experiment, 400, affinity=lambda rows, arms: likings[rows % 2][:, arms])
    assert (choices.arm[::2] == [0, 1, 2]).mean() > 0.95
    assert (choices.arm[1::2] == [5, 4, 3]).mean() > 0.95
    assert (choices.affinity == likings[np.arange(400)[:, None] % 2, choices.arm]).all()


def test_an_arm_is_not_blamed_for_a_place_that_is_seldom_in_view():
    by_place = np.zeros((2, 3, len(Counter)))
    by_place[0, 0, : Counter.PULLS], by_place[1, 1, : Counter.PULLS] = 100_000, [100_000, 2000]
    experiment = Experiment(3).having(np.array([100_000, 2000, 50_000]), [20_000, 300, 2500])
    experiment.totals[:, Counter.SELECTIONS] = [100_000, 100_000, 0]
    experiment.totals[2, Counter.SHOWN] = 0
    assert (slates(experiment, 200, 2).arm[:, 1] == 2).mean() > 0.9
    experiment.statistics.placement = placement_of(by_place, experiment.totals)
    assert (slates(experiment, 200, 2).arm[:, 1] == 1).mean() > 0.9


@every_policy
@pytest.mark.parametrize("path", paths(0))
def test_choosing_changes_none_of_its_inputs_and_follows_the_seed(policy, path):
    experiment = Experiment(9, policy, floor=0.2).having(np.full(9, 50), np.arange(9))
    twin = copy.deepcopy(experiment)
    first, second = (slates(one, 50, **paths(50)[path]) for one in (experiment, twin))
    assert (first.arm == second.arm).all()
    assert (experiment.totals[:, Counter.SELECTIONS] == 50).all()


def test_a_doubtful_arm_is_ranked_by_its_optimism_and_recorded_with_its_affinity():
    experiment = Experiment(3, floor=0).having(np.full(3, 1e6), np.full(3, 1e5))
    likely, hoped = np.float32([[1.2, 1, 0.9]] * 200), np.float32([[1.2, 1, 9]] * 200)
    choices = slates(experiment, 200, 1, affinity=lambda *_: likely, optimism=lambda *_: hoped)
    assert (choices.arm[:, 0] == 2).all()
    assert choices.affinity[:, 0] == pytest.approx(0.9)


def test_history_is_judged_by_the_places_in_which_it_was_shown():
    pulls = np.array([[90_000, 10_000], [10_000, 90_000]])
    clicks = pulls * [0.1, 0.15] * [[1], [0.3]]
    experiment = Experiment(2, floor=0).importing(pulls.sum(axis=0), clicks.sum(axis=0))
    by_place = np.zeros((2, 2, len(Counter)))
    by_place[:, :, Counter.IMPORTED_PULLS :] = np.stack([pulls, clicks, clicks], axis=2)
    assert experiment.summary().mean[0] > experiment.summary().mean[1]
    placement = experiment.statistics.placement = placement_of(by_place, experiment.totals)
    assert placement.bias == pytest.approx([1, 0.3], rel=0.02)
    assert experiment.summary().mean == pytest.approx([0.1, 0.15], rel=0.02)
    assert (slates(experiment, 100, 1, placement.bias).arm[:, 0] == 1).mean() > 0.6
