"""`upperhand.fit`, `upperhand.load_model` and the model that they give."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import upperhand
from upperhand import BadInput
from upperhand.runtime.user_keys import user_keys

ROOT = Path(__file__).parents[2]


def arms_of(recommendations):
    return [int(arm) for arm, _ in recommendations]


def test_each_user_is_recommended_what_users_like_them_liked(model):
    for user in range(80):
        best = model.recommend(user, 5)
        assert [arm % 2 for arm in arms_of(best)] == [user % 2] * 5
        assert [one.score for one in best] == sorted((one.score for one in best), reverse=True)


def test_recommendations_are_the_highest_predictions(model):
    for user in "3", "a stranger", None:
        scores = dict(zip(model.arms, model.predict(user, model.arms), strict=True))
        best = model.recommend(user)
        assert [score for _, score in best] == pytest.approx(sorted(scores.values())[:-11:-1])
        assert [scores[arm] for arm, _ in best] == pytest.approx([score for _, score in best])


def test_lists_narrow_a_recommendation(model):
    assert sorted(arms_of(model.recommend(2, arms=range(15), exclude=[0, "1"]))) == [*range(2, 15)]
    assert arms_of(model.recommend(2, 1, arms=[1, 4, 4, "3"])) == [4]
    assert model.recommend(2, arms=[]) == model.recommend(2, exclude=range(20)) == []
    assert sorted(arms_of(model.recommend(2, 1000, exclude="12"))) == sorted({*range(20)} - {12})


def test_an_unknown_arm_ranks_between_liked_and_disliked_ones(model):
    assert [arm for arm, _ in model.recommend(2, arms=[1, "new", 4])] == ["4", "new", "1"]


def test_what_a_user_has_rated_can_be_left_out(model, ratings):
    for user in 0, 41, 79:
        unrated = set(range(20)) - set(ratings["item"][ratings["user"] == user])
        assert set(arms_of(model.recommend(user, 20, exclude_rated=True))) == unrated
    assert len(model.recommend("a stranger", 20, exclude_rated=True)) == 20


@pytest.mark.parametrize("reward", [1, 25.5], ids=["clicks", "amounts"])
def test_an_arm_that_was_shown_and_not_taken_is_not_rated(ratings, reward):
    taken = ratings["rating"] == 5
    model = upperhand.fit(ratings | {"rating": taken * reward})
    assert set(map(int, model.rated_by(7))) == set(ratings["item"][taken & (ratings["user"] == 7)])


def test_ids_mean_the_same_in_any_type(model):
    wanted = model.predict(["1", "2", "nobody"], ["3", "4", "5"])
    for users in np.array([1.0, 2.0, np.nan]), pa.chunked_array([[1, 2, None]]), (1, 2, "null"):
        np.testing.assert_array_equal(model.predict(users, np.arange(3, 6)), wanted)
    assert model.predict([], []).shape == (0,)
    assert (model.knows(np.int64(1)), model.knows(80)) == (True, False)


def test_bad_arguments_are_named(model):
    with pytest.raises(BadInput, match="2 users and 3 arms"):
        model.predict([1, 2], [1, 2, 3])
    with pytest.raises(BadInput, match="index 1 is missing"):
        model.predict(1, [1, None])
    with pytest.raises(BadInput, match="1 or more, not 0"):
        model.recommend(1, 0)


def test_an_arrow_table_gives_the_model_that_its_file_does(model, ratings):
    table = pa.table(ratings).rename_columns(["user", "sku", "rating"])
    assert upperhand.fit(table, columns={"arm": "sku"}).recommend(5) == model.recommend(5)


FRAMES = """
import sys, pandas, polars, upperhand
from upperhand.factorization import validation
validation._MOST_ROWS_TO_FOLD = 0
frame = pandas.read_csv(sys.argv[1], dtype={"user": float, "item": "category"})
frame["notes"] = [{}, 1, "x"] * (len(frame) // 3)
polar = polars.read_csv(sys.argv[1], infer_schema=False).cast({"item": polars.Categorical})
for table in frame, frame.set_index("user"), polar:
    model = upperhand.fit(table)
    print(model.recommend(5), model.predict(5, table["item"][:3]))
"""


def test_pandas_and_polars_give_the_model_that_the_file_does(model, ratings, ratings_file):
    """They are laid over the environment, since Arrow imports pandas wherever it finds it."""
    uv = os.environ.get("UV") or shutil.which("uv") or max(ROOT.glob(".tools/uv-*/bin/uv"))
    overlay = [uv, "run", "--quiet", "--no-project", "--python", sys.executable]
    overlay += ["--with", "pandas", "--with", "polars", "--with", f"numpy=={np.__version__}"]
    printed = subprocess.check_output([*overlay, "python", "-c", FRAMES, ratings_file], text=True)
    wanted = f"{model.recommend(5)} {model.predict(5, ratings['item'][:3])}"
    assert printed.splitlines() == [wanted] * 3


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"user": [1], "sku": [1], "rating": [1]}, 'the table: no column .*columns={"arm": "'),
        ({"user": [1, 2], "arm": [1, 2], "reward": ["1", "good"]}, "the table: 1 bad row: row 2"),
        ({"user": [1, 2], "arm": [1, 2], "reward": [1, 1]}, "nothing to learn from"),
        ({"user": [1, 2], "arm": [1, 2], "reward": [1, 2]}, "takes 50 rows"),
        ({"user": [1, "a"], "arm": [1, 2], "reward": [1, 2]}, "column 'user'"),
        ([(1, 2, 3)], "not a list"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, cause):
    with pytest.raises(BadInput, match=cause):
        upperhand.fit(table)


def test_rows_that_were_left_out_are_warned_of(ratings):
    users = pa.array(ratings["user"], mask=ratings["user"] == 3)
    with pytest.warns(UserWarning, match=r"12 rows \(no user\)"):
        upperhand.fit(ratings | {"user": users})


def test_a_saved_model_answers_alike_and_is_private(model, tmp_path):
    model.save(path := tmp_path / "a.model")
    loaded = upperhand.load_model(str(path))
    assert [loaded.recommend(user) for user in range(81)] == [*map(model.recommend, range(81))]
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.read_bytes().count(user_keys(["7"]).tobytes()) == 1
    with pytest.raises(BadInput, match="with_rated"):
        loaded.recommend(7, exclude_rated=True)
    model.save(path, with_rated=True)
    assert upperhand.load_model(path).rated_by(7) == model.rated_by(7) != []


def test_a_file_of_the_first_format_still_recommends():
    model = upperhand.load_model(Path(__file__).parent / "ratings-1.model")
    assert [arm % 2 for arm in arms_of(model.recommend(1, 2, exclude_rated=True))] == [1, 1]
    assert len(model.rated_by(1)) == 12


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_is_refused_and_not_run(tmp_path):
    (path := tmp_path / "a.model").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(BadInput, match="not a model file"):
        upperhand.load_model(path)
    assert not (tmp_path / "ran").exists()


def test_a_damaged_or_newer_file_is_refused_by_name(model, tmp_path):
    model.save(path := tmp_path / "a.model")
    whole = path.read_bytes()
    for data, cause in [
        (whole[:-1], "damaged"),
        (whole[:900] + bytes([whole[900] ^ 1]) + whole[901:], "damaged"),
        (whole[:8] + b"\x09" + whole[9:], "format version 9"),
        (b"", "not a model file"),
    ]:
        path.write_bytes(data)
        with pytest.raises(BadInput, match=cause):
            upperhand.load_model(path)


def test_importing_loads_nothing_and_serving_a_file_needs_only_numpy():
    heavy = {"numpy", "numba", "pyarrow", "duckdb", "scipy", "pydantic", "faust", "redis"}
    show = f"print(*sorted({heavy} & set(sys.modules)))"
    use = "upperhand.load_model(sys.argv[1]).recommend(1)"
    script = [sys.executable, "-c", f"import sys, upperhand; {show}; {use}; {show}"]
    printed = subprocess.check_output([*script, Path(__file__).parent / "ratings-1.model"])
    assert printed.splitlines() == [b"", b"numpy"]
