from dataclasses import replace

import numpy as np
import pytest

from benchmarks.guardrails import BATCH_MS, HARMFUL, HARMLESS, UNSUBSCRIBE, WITHIN, Counted, play
from upperhand.config import Metric
from upperhand.evaluation.guardrails import find_harm
from upperhand.policies import Evidence, Rules


def evidence_of(*batches, size=1.0):
    """Each batch is a list of every arm's pulls and events."""
    counted = Counted(Rules("even", high=max(size, 1.0) * 10 ** (size > 1)), len(batches[0]))
    for number, batch in enumerate(batches, 1):
        pulls, events = np.transpose(batch)
        arm = np.repeat(range(len(pulls)), events)
        counted.add(number * BATCH_MS, pulls, arm, np.full(len(arm), size), np.zeros(len(arm)))
    return counted.statistics.evidence


def sure(evidence, metric=UNSUBSCRIBE, in_play=(True, True), **options):
    harm = find_harm(evidence, metric, np.array(in_play), **options)
    return np.flatnonzero(harm.certainty >= 1).tolist()


def test_an_arm_is_blamed_only_for_harm_beyond_its_tolerance_in_the_bad_direction():
    evidence = evidence_of(*[[(10_000, 150), (10_000, 100)]] * 10)
    assert sure(evidence) == [0]
    assert find_harm(evidence, UNSUBSCRIBE, np.ones(2, bool)).ratio == pytest.approx([1.5, 2 / 3])
    assert sure(evidence, Metric(better="lower", tolerance=0.5)) == []
    assert sure(evidence, Metric(better="higher", tolerance=0.1)) == [1]
    assert sure(evidence, Metric(better="higher", tolerance=1)) == []
    assert sure(evidence, Metric(better="lower")) == []


def test_an_arm_that_was_shown_most_on_a_bad_day_is_not_blamed_for_the_day():
    calm, bad = [(1000, 10), (9000, 90)], [(9000, 450), (1000, 50)]
    assert sure(evidence_of(*[calm] * 30, *[bad] * 30)) == []


def test_a_baseline_arm_is_the_only_measure_and_is_never_blamed():
    evidence = evidence_of(*[[(10_000, 300), (10_000, 300), (10_000, 100)]] * 3)
    assert sure(evidence, in_play=[True] * 3, baseline=0) == []
    assert sure(evidence, in_play=[True] * 3, baseline=2) == [0, 1]


def test_an_arm_that_is_out_of_play_is_neither_tested_nor_a_measure():
    evidence = evidence_of(*[[(10_000, 300), (10_000, 300), (50_000, 0)]] * 3)
    assert sure(evidence, in_play=[True, True, False]) == []
    assert sure(evidence, in_play=[True, False, False]) == []


def test_only_periods_after_an_arms_own_start_count_for_it():
    harmful, harmless = [(10_000, 300), (10_000, 100)], [(10_000, 100), (10_000, 100)]
    since = np.array([2.5 * BATCH_MS, 0])
    assert sure(evidence_of(harmful, harmful, harmless, harmless)) == [0]
    assert sure(evidence_of(harmful, harmful, harmless, harmless), since=since) == []
    assert sure(evidence_of(*[harmful] * 5), since=since) == [0]


def test_harm_that_begins_after_a_long_clean_record_is_found():
    clean, harmful = [(10_000, 100), (10_000, 100)], [(10_000, 250), (10_000, 100)]
    assert sure(evidence_of(*[clean] * 100, *[harmful] * 4)) == [0]


def test_an_arm_that_earns_nothing_is_found_though_orders_are_far_below_their_maximum():
    metric = Metric(reward_type="amount", max=400, tolerance=0.2)
    assert sure(evidence_of(*[[(1000, 0), (1000, 20)]] * 3, size=40), metric) == [0]
    assert sure(evidence_of([(100, 0), (100, 2)], size=40), metric) == []


def test_with_no_events_nothing_is_blamed_or_suspected():
    for evidence in Evidence(), evidence_of([(9000, 0), (10, 0)]):
        harm = find_harm(evidence, UNSUBSCRIBE, np.ones(2, bool))
        assert not harm.certainty.any() and not harm.suspected.any()


def test_a_favourite_is_suspected_until_it_has_been_compared_enough():
    alone, together = [(10_000, 100), (0, 0)], [(10_000, 100), (10_000, 100)]
    for batches, suspected in ([alone], [True, False]), ([alone, together], [False, False]):
        harm = find_harm(evidence_of(*batches), UNSUBSCRIBE, np.ones(2, bool))
        assert (harm.suspected.tolist(), harm.floor) == (suspected, any(suspected))


def test_constant_looks_seldom_pause_an_arm_at_its_tolerance_whose_traffic_chases_a_cycle():
    world = HARMLESS["at the tolerance, traffic chases the cycle, late"]
    rng = np.random.default_rng(5)
    assert sum(play(replace(world, batches=30), rng)[0] is not None for _ in range(40)) <= 2


def test_an_arm_that_wins_the_clicks_and_doubles_a_rate_is_paused():
    world, rng = HARMFUL["doubled, leads under ucb, cycle, late"], np.random.default_rng(6)
    assert [play(world, rng, WITHIN)[0] for _ in range(20)].count(0) >= 18
