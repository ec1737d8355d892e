import numpy as np
import pytest

from benchmarks import worlds
from benchmarks.closed_loop_play import Loop, play
from upperhand.factorization import train
from upperhand.policies import Batch, Counter, Eligibility, Evidence, Rules, Statistics, choose


def statistics_of(pulls, rates):
    totals = np.zeros((len(rates), len(Counter)))
    totals[:, : Counter.REWARD_SUM] = np.array(pulls)[:, None]
    totals[:, Counter.REWARD_SUM] = totals[:, Counter.REWARD_SQUARES] = np.multiply(pulls, rates)
    return Statistics(totals, Evidence(), np.ones(len(rates)), np.ones(len(rates), bool))


def batch_of(affinities, **rest):
    affinities = np.array(affinities, np.float32)
    return Batch(len(affinities), affinity=lambda rows, arms: affinities[rows][:, arms], **rest)


def test_each_user_gets_their_favourite_and_its_affinity_is_reported():
    statistics = statistics_of([10_000] * 3, [0.1, 0.1, 0.12])
    batch = batch_of([[2, 0.5, 0.5], [0.5, 3, 1], [1, 1, 1]])
    choices = choose(Rules(floor=0), statistics, batch, np.random.default_rng(0))
    assert choices.arm.tolist() == [0, 1, 2]
    assert choices.affinity.tolist() == [2, 3, 1]


@pytest.mark.parametrize("floor", [0, 0.3])
def test_the_propensity_is_how_often_the_arm_is_drawn(floor):
    rng, draws = np.random.default_rng(0), 4000
    statistics = statistics_of([300] * 4, [0.1] * 4)
    batch = batch_of([[2, 1.9, 1.85, 0.2]])
    choices = [choose(Rules(floor=floor), statistics, batch, rng) for _ in range(draws)]
    counts = np.bincount([choice.arm[0] for choice in choices], minlength=4)
    assert (counts[:3] > 200).all()
    for choice in choices:
        assert choice.propensity[0] == pytest.approx(counts[choice.arm[0]] / draws, abs=0.03)


def test_sharing_between_close_arms_fades_as_evidence_grows():
    def share_of_favourite(pulls):
        statistics, batch = statistics_of([pulls] * 3, [0.1] * 3), batch_of([[2, 1.9, 0.2]] * 200)
        return np.mean(choose(Rules(), statistics, batch, np.random.default_rng(0)).arm == 0)

    assert share_of_favourite(1000) < 0.8
    assert share_of_favourite(10_000_000) > 0.98


def test_a_favourite_that_is_paused_or_excluded_is_never_chosen():
    statistics = statistics_of([1000] * 3, [0.1] * 3)
    statistics.in_play[0] = False
    excluded = Eligibility(np.arange(51, dtype=np.int32), np.ones(50, np.int32), np.zeros(50, bool))
    batch = batch_of([[9, 5, 0.1]] * 50, eligibility=excluded)
    choices = choose(Rules(floor=0.2), statistics, batch, np.random.default_rng(0))
    assert (choices.arm == 2).all()
    np.testing.assert_allclose(choices.propensity, 1)


def test_unknown_users_are_spread_as_the_non_personal_policy_spreads_them():
    statistics, rng = (
        statistics_of([5000, 1000, 300, 5000], [0.1, 0.09, 0.07, 0.02]),
        np.random.default_rng(0),
    )
    personal, plain = (
        np.bincount(choose(Rules(), statistics, batch, rng).arm, minlength=4) / 5000
        for batch in (batch_of(np.ones((5000, 4))), Batch(5000))
    )
    np.testing.assert_allclose(personal, plain, atol=0.07)


def test_a_new_arm_is_tried_although_every_user_has_a_favourite():
    statistics = statistics_of([20_000, 20_000, 0], [0.1, 0.1, 0])
    batch = batch_of([[1.8, 0.2, 1], [0.2, 1.8, 1]] * 500)
    tries = np.count_nonzero(choose(Rules(), statistics, batch, np.random.default_rng(0)).arm == 2)
    assert 10 < tries < 500


def test_imported_ratings_alone_make_selections_follow_tastes():
    rng = np.random.default_rng(0)
    world = worlds.chosen_ratings("what they liked", rng)
    rows, (users, arms) = world.rows, world.truth.shape
    model = train(rows, world.settings, rng).model
    statistics = statistics_of([0] * arms, [0] * arms)
    for power in range(3):
        sums = np.bincount(rows.arm, rows.reward**power, arms)
        statistics.totals[:, Counter.IMPORTED_PULLS + power] = sums
    rules = Rules(low=1, high=5, silence_is_zero=False)
    affinities = model.affinity(model.user_rows(rows.user_keys), model.arm_rows(rows.arm_names))
    personal, plain = (
        world.truth[np.arange(users), choose(rules, statistics, batch, rng).arm].mean()
        for batch in (batch_of(affinities), Batch(users))
    )
    assert personal > plain + 0.1


LOOP = Loop(decisions=60_000, batch=200, delay=200, window=1000, retrain_every=6000)
NON_PERSONAL = Loop(decisions=60_000, batch=200, delay=200, window=1000, retrain_every=None)


def test_in_a_closed_loop_tastes_turn_into_clicks():
    rates = worlds.click_rates("strong tastes", np.random.default_rng(0), (200, 15), rank=3)
    assert play(rates, LOOP, 0).regret < 0.8 * play(rates, NON_PERSONAL, 0).regret


def test_a_model_that_has_sorted_the_users_out_goes_on_being_served():
    rates = np.array([[0.3, 0.05, 0.05], [0.05, 0.3, 0.05]] * 100)
    result = play(rates, LOOP, 0)
    assert result.models_served >= result.trainings - 1
    assert result.regret < 0.3 * play(rates, NON_PERSONAL, 0).regret


def test_in_a_closed_loop_users_all_alike_lose_nothing():
    rates = worlds.click_rates("all alike", np.random.default_rng(0), (200, 15))
    result = play(rates, LOOP, 0)
    assert (result.trainings, result.models_served) == (9, 0)
    assert result.regret == play(rates, NON_PERSONAL, 0).regret
