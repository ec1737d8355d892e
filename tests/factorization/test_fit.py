import json

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from benchmarks import worlds
from upperhand.cli.app import app
from upperhand.evaluation.ranking import ndcg
from upperhand.factorization import validation
from upperhand.files.writer import write_export
from upperhand.log import table_of
from upperhand.messages import Outcome, to_time
from upperhand.runtime.errors import BadInput


@pytest.fixture(autouse=True)
def one_split(monkeypatch):
    """A file with no times is otherwise split five ways, which these tests do not need."""
    monkeypatch.setattr(validation, "_MOST_ROWS_TO_FOLD", 0)


def write(path, header, *columns):
    lines = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
    path.write_text("\n".join([header, *lines]))
    return str(path)


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(0)
    world = worlds.chosen_ratings("uniform", rng, shape=(150, 60))
    user, arm = rng.integers((151, 60), size=(1500, 2)).T
    rows = world.rows
    return (rows.user, rows.arm, rows.reward), (user, arm, world.truth[user % 150, arm])


def run(*arguments):
    return CliRunner().invoke(app, ["fit", *arguments], catch_exceptions=False).stdout


def scores(folder, header, ratings, *options):
    train, test = (write(folder / n, header, *c) for n, c in zip("ab", ratings, strict=True))
    report = json.loads(run(train, "--test", test, "--json", *options))
    return report["mse"], report["ndcg_at_5"], report["unknown_test_rows"]


def test_fit_scores_every_test_row_and_beats_the_mean(tmp_path, ratings):
    mse, ndcg_at_5, unknown = scores(tmp_path, "user,item,rating", ratings)
    assert mse < 0.75 * ratings[1][2].var()
    assert 0.7 < ndcg_at_5 < 1
    assert unknown == np.count_nonzero(ratings[1][0] == 150) > 0


def test_mapped_columns_give_the_same_scores(tmp_path, ratings):
    mapped = ["--map", "user=who", "--map", "arm=what", "--map", "reward=stars"]
    expected = scores(tmp_path, "user,item,rating", ratings)
    assert scores(tmp_path, "who,what,stars", ratings, *mapped) == expected


def test_the_test_file_does_not_reach_the_model(tmp_path, ratings):
    train, (user, arm, reward) = ratings
    up, same, down = (
        scores(tmp_path, "user,item,rating", (train, (user, arm, reward + shift)))[0]
        for shift in (10, 0, -10)
    )
    assert (up + down) / 2 - same == pytest.approx(100)


def test_times_and_propensities_may_have_gaps(tmp_path, ratings):
    train, test = ratings
    times = ["", "2024-03-01", "2024-01-01"] * (len(train[0]) // 3)
    propensities = ["0.02", ""] * (len(train[0]) // 2)
    train = write(tmp_path / "a", "user,arm,reward,when,propensity", *train, times, propensities)
    test = write(tmp_path / "b", "user,arm,reward", *test)
    assert "nDCG@5 0." in run(train, "--test", test, "--map", "time=when")


@pytest.mark.parametrize(
    ("header", "arm", "options", "cause"),
    [
        ("user,item,rating", 1, ["--method", "best"], "unknown method 'best'"),
        ("user,item,rating", "other", [], "none of its arms"),
        ("note,item,rating", 1, [], "user"),
    ],
)
def test_bad_input_is_named(tmp_path, ratings, header, arm, options, cause):
    train = write(tmp_path / "a", "user,item,rating", *ratings[0])
    with pytest.raises(BadInput, match=cause):
        run(train, "--test", write(tmp_path / "b", header, [1], [arm], [3]), *options)


def test_a_file_whose_rewards_are_all_alike_has_nothing_to_teach(tmp_path, ratings):
    user, arm, _ = ratings[0]
    clicks = write(tmp_path / "a", "user,item,click", user, arm, np.ones(len(user), int))
    with pytest.raises(BadInput, match="every reward is 1, so there is nothing to learn from"):
        run(clicks, "--test", clicks)


def test_rows_with_no_user_or_rating_and_repeats_are_left_out_and_counted(tmp_path, ratings):
    rows = [(n, *row) for n, row in enumerate(zip(*ratings[0], strict=True))]
    unusable = [(-1, "", 1, 5), (-2, "undefined", 1, 5), (-3, 1, 1, ""), rows[0]]
    test = write(tmp_path / "b", "user,item,rating", *ratings[1])
    clean, gappy = (
        json.loads(
            run(
                write(tmp_path / "a", "id,user,item,reward", *zip(*some, strict=True)),
                "--test",
                test,
                "--json",
            )
        )
        for some in (rows, rows + unusable)
    )
    assert gappy["left_out"] == {"repeated": 1, "no user": 2, "no rating": 1}
    assert (gappy["rows"], gappy["mse"]) == (clean["rows"], clean["mse"])


def test_an_export_with_gaps_can_be_fitted(tmp_path, ratings):
    outcomes = [
        Outcome("stars", str(n), str(arm), float(reward), to_time(n), str(user))
        for n, (user, arm, reward) in enumerate(zip(*ratings[0], strict=True))
    ]
    outcomes[:2] = replace(outcomes[0], user=None), replace(outcomes[1], reward=None)
    write_export(path := tmp_path / "log.csv", "stars", lambda _: [table_of(outcomes)])
    report = json.loads(run(str(path), "--test", str(path), "--json"))
    assert report["left_out"] == report["test_left_out"] == {"no user": 1, "no rating": 1}
    assert report["rows"] == len(outcomes) - 2


def test_ndcg_is_the_mean_over_users_with_doubling_gains():
    user, rewards = np.array([7, 3, 7, 7]), np.array([1.0, 2, 3, 2])
    found = ndcg(user, rewards, np.array([9.0, 0, 5, 1]), 2, np.random.default_rng(0))
    second = 1 / np.log2(3)
    assert found == pytest.approx((1 + (1 + 4 * second) / (4 + 2 * second)) / 2)


def test_equal_predictions_gain_nothing_from_a_sorted_file():
    user, rewards = np.arange(500).repeat(10), np.tile(np.r_[5.0, np.ones(9)], 500)
    assert ndcg(user, rewards, np.zeros(5000), 1, np.random.default_rng(0)) < 0.25
