from types import SimpleNamespace

import numpy as np
import pytest

from upperhand.config import Experiment
from upperhand.control.records import Stage
from upperhand.control.seeding import scale_of
from upperhand.ledger.counters.roster import Roster
from upperhand.messages import to_time
from upperhand.policies import Counter
from upperhand.reports import charts
from upperhand.reports.blocks import Chart, Series
from upperhand.reports.overview import Overview
from upperhand.reports.status import experiment_figures
from upperhand.reports.verdict import verdict_section


def verdict(counts, stage=None, model=None, **settings):
    """From each arm's impressions and clicks. A click earns the highest reward."""
    experiment = Experiment(count_on="impression", **settings)
    roster = Roster("e", 1, scale_of(experiment))
    roster.add_arms(list(counts))
    pulls, clicks = np.reshape(list(counts.values()), (-1, 2)).T
    roster.totals[:, [Counter.PULLS, Counter.OBSERVED, Counter.EXPOSURE]] = pulls[:, None]
    for power, counter in (1, Counter.REWARD_SUM), (2, Counter.REWARD_SQUARES):
        high, low = experiment.high**power, experiment.low**power
        roster.totals[:, counter] = clicks * high + (pulls - clicks) * low
    roster.evidence.catch_up(roster.totals, 0)
    status = experiment_figures(roster, experiment, model, 0, None)
    overview = Overview("e", experiment, stage or Stage("e"), status)
    return verdict_section(overview.live_verdict(), overview).json["verdict"]


def test_a_clear_lead_is_told_with_its_size_its_sureness_and_no_need_to_wait():
    found = verdict({"Old": (5000, 250), "New": (5000, 400)})
    assert (found["state"], found["leader"], found["runner_up"]) == ("winner", "New", "Old")
    for words in '"New" is the best', "8.00%, against 5.00%", "60% more", "over 99%", "no need":
        assert words in found["text"]


def test_a_small_lead_is_too_early_and_the_forecast_traffic_settles_it():
    found = verdict({"a": (1000, 50), "b": (1000, 55)})
    assert found["state"] == "too early" and "Wait" in found["text"]
    growth = 1.2 * (1 + found["more_trials"] / 2000)
    later = {"a": (1000 * growth, 50 * growth), "b": (1000 * growth, 55 * growth)}
    assert verdict(later)["state"] == "good enough"


def test_a_first_click_is_no_ground_for_a_forecast():
    found = verdict({"a": (1, 1), "b": (0, 0)})
    assert found["more_trials"] is None and "hardly been tried" in found["text"]


def test_arms_that_are_surely_close_need_no_waiting_but_have_no_winner():
    counts = {"a": (100_000, 5000), "b": (100_000, 5020)}
    assert verdict(counts)["state"] == "good enough"
    assert verdict(counts, conclude_within=0.01)["state"] == "too early"


def test_equal_arms_seldom_get_a_winner_however_often_one_looks():
    rng, named = np.random.default_rng(0), 0
    for _ in range(40):
        clicks = rng.binomial(1000, 0.05, (15, 2)).cumsum(axis=0)
        looks = [{"a": (1000 * n, a), "b": (1000 * n, b)} for n, (a, b) in enumerate(clicks, 1)]
        named += any(verdict(counts)["state"] == "winner" for counts in looks)
    assert named <= 2


@pytest.mark.parametrize("newcomer", [(0, 0), (2, 1)])
def test_a_barely_tried_arm_does_not_lead_but_keeps_the_question_open(newcomer):
    found = verdict({"a": (5000, 250), "b": (5000, 400), "new": newcomer})
    assert (found["state"], found["leader"], found["runner_up"]) == ("too early", "b", "a")


@pytest.mark.parametrize("serving", [{"model": SimpleNamespace(version=1)}, {"slate": 2}])
def test_nobody_is_told_to_conclude_where_one_arm_for_all_would_be_a_loss(serving):
    text = verdict({"a": (5000, 250), "b": (5000, 400)}, **serving)["text"]
    assert "Keep it running" in text and "can conclude" not in text


def test_an_arm_out_of_play_does_not_compete():
    found = verdict({"gone": (5000, 900), "a": (5000, 250)}, arms=["a"])
    assert (found["state"], found["leader"]) == ("no rival", "a")


def test_the_leader_is_the_arm_that_earns_most_and_not_the_most_clicked():
    arms = ["cheap", {"name": "dear", "unit_reward": 10}]
    found = verdict({"cheap": (5000, 400), "dear": (5000, 200)}, arms=arms)
    assert found["leader"] == "dear" and "earns 0.4 per impression" in found["text"]


def test_ratings_below_zero_are_compared_in_points():
    found = verdict({"a": (1000, 100), "b": (1000, 300)}, reward_type="rating", min=-2, max=2)
    assert found["state"] == "winner"
    assert "-0.8, against -1.6" in found["text"] and "% more" not in found["text"]


def test_a_concluded_experiment_says_so_and_admits_that_another_arm_leads():
    text = verdict({"a": (5000, 250), "b": (5000, 400)}, Stage("e", "concluded", "a"))["text"]
    assert 'Everybody now sees "a", although "b" leads' in text and "wait" not in text.lower()


@pytest.mark.parametrize("counts", [{}, {"a": (0, 0)}, {"a": (9, 0), "b": (9, 0)}])
def test_with_no_rewards_the_advice_is_to_wait(counts):
    assert "Wait" in verdict(counts)["text"]


def test_a_chart_stacks_its_bars_and_leaves_gaps_in_its_lines():
    starts = [to_time(0), to_time(60_000)]
    bars = charts.draw(Chart("", starts, 60, [Series("a", [10, 0]), Series("b", [30, 20])], True))
    assert bars.heights == ["40", "30", "20", "10", "0"]
    assert bars.paths[0] == "M19.00 75.00h12.00v25.00h-12.00z"
    assert bars.paths[1].startswith("M19.00 0.00h12.00v75.00")
    lines = charts.draw(Chart("", starts, 60, [Series("a", [None, -2]), Series("b", [None] * 2)]))
    assert lines.dots == ["M75.00 100.00h0", ""]
