"""Positions in the log: their identity, their bias, and what training is told of them."""

import msgspec
import numpy as np
import pytest

from upperhand import factorization
from upperhand.config import Experiment
from upperhand.evaluation.evaluate import FixedSlate, Greedy, evaluate
from upperhand.evaluation.positions import Positions, decision_keys, position_exposure
from upperhand.log import segments, table_of
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.messages import Outcome, to_time
from upperhand.personal.model import PersonalModel
from upperhand.policies import Counter
from upperhand.trainer import job

RATES, BIAS = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}, [1.0, 0.5, 0.25]


def shown(slates, seed=0, **fields):
    """Even slates of three."""
    rng = np.random.default_rng(seed)
    fields = {"propensity": 0.25, "eligible": 4, "policy": "even"} | fields
    return [
        Outcome(
            "shelf", str(n), arm, float(rng.random() < RATES[arm] * BIAS[at]), to_time(n),
            position=at + 1, **fields,
        )
        for n in range(slates)
        for at, arm in enumerate(rng.permutation(list(RATES))[:3].tolist())
    ]  # fmt: skip


def test_the_log_keeps_each_position_of_a_decision_once():
    builder = LogBuilder(["id", "position"], Omissions(), 0)
    for _ in range(2):
        builder.add(table_of(shown(2)))
    assert builder.finish().to_pydict() == {"id": [*"000111"], "position": [1, 2, 3] * 2}


def test_positions_are_counted_exactly_and_their_bias_is_learned():
    outcomes = [*shown(8000), Outcome("shelf", "old", "a", 1.0, to_time(0))]
    positions = Positions.of(table_of(outcomes))
    assert positions.total(Counter.PULLS) == [8000] * 3
    assert sum(positions.total(Counter.REWARD_SUM)) == sum(o.reward for o in outcomes) - 1
    assert positions.bias == pytest.approx(BIAS, rel=0.1)
    assert position_exposure(table_of(outcomes))[-4:] == pytest.approx([*positions.bias, 1])


def test_a_model_that_puts_well_liked_arms_first_does_not_pass_for_bias():
    outcomes = shown(8000)
    for outcome in outcomes:
        outcome.affinity = 2 * BIAS[outcome.position - 1]
    assert Positions.of(table_of(outcomes)).bias == pytest.approx([1, 1, 1], rel=0.1)


def test_ratings_and_logs_with_no_positions_have_no_bias():
    assert position_exposure(table_of(shown(50)), ratings=True) is None
    assert Positions.of(table_of([Outcome("shelf", "1", "a", 1.0, to_time(0))])) is None


def test_a_slate_with_no_user_is_one_visitor():
    plain = Outcome("shelf", "1", "a", 1.0, to_time(0))
    keys = decision_keys(table_of([*shown(2), *shown(2, user="ann"), plain]))
    assert [len(set(keys[rows])) for rows in np.split(np.arange(12), [3, 6])] == [1, 1, 1]
    assert (len(set(keys[:12])), keys[12]) == (3, 0)


def test_training_is_told_the_bias_of_each_rows_position(monkeypatch):
    seen, skipped = [], factorization.Training(None, None, None, "")
    monkeypatch.setattr(factorization, "train", lambda rows, *_: seen.append(rows) or skipped)
    outcomes = shown(6000, user="ann")
    outcomes[1] = msgspec.structs.replace(outcomes[1], user=None)
    settings = Experiment(count_on="impression", slate=3).model_dump()
    stored = [value for _, value in segments.encode("shelf", table_of(outcomes), 0)]
    job.run(job.Job(settings, 0, b"", ()), stored)
    assert seen[0].exposure[:5] == pytest.approx([1, 0.25, *BIAS], rel=0.12)


def test_a_model_is_valued_as_the_slate_of_its_favourites():
    means = np.float32([0.1, 0.3, 0.2, 0.4, 0.25])
    nobody = np.empty(0, np.uint64), np.empty((0, 1), np.float16)
    factors = means[:, None]
    model = factorization.Model(*nobody, list(RATES), factors, means, factors, means, False, 0, 1)
    log = table_of(shown(1000))
    favourites = evaluate(log, Greedy(PersonalModel(model), trained=0))
    assert favourites.estimates == evaluate(log, FixedSlate(("d", "b", "c"))).estimates


def test_a_slate_cannot_conclude_by_itself_on_one_arm():
    with pytest.raises(ValueError, match="cannot fill a slate"):
        Experiment(count_on="impression", slate=3, conclude_within=0.05)
