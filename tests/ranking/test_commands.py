"""`fit --save`, `recommend` and `models forget`, on files."""

import json

import pytest
from typer.testing import CliRunner

from upperhand.cli.app import app
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import user_keys


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def recommended(*words):
    return json.loads(run("recommend", *words, "--json"))


def test_fit_saves_with_no_test_file_and_recommend_prints_its_ranking(
    model, ratings_file, tmp_path
):
    path = tmp_path / "a.model"
    assert "Wrote the model" in run("fit", ratings_file, "--save", path)
    arms = [one._asdict() for one in model.recommend(3, 4)]
    assert recommended(path, 3, "--count", 4) == {"arms": arms, "model": None, "known_user": True}
    assert run("recommend", path, 3).split()[2::2][:4] == [one["arm"] for one in arms]
    assert "average user" in run("recommend", path, "nobody")
    listed = recommended(path, 3, *"--arm 1 --arm 2 --arm 3 --exclude 3".split())  # noqa: SIM905
    assert [one["arm"] for one in listed["arms"]] == ["1", "2"]


def test_an_erased_user_leaves_no_trace_in_a_model_file(model, tmp_path):
    model.save(path := tmp_path / "a.model", with_rated=True)
    key, other = user_keys(["3"]).tobytes(), recommended(path, 4, "--exclude-rated")
    assert key in path.read_bytes()
    assert json.loads(run("models", "forget", path, 3, "nobody", "--json")) == {"erased": 1}
    assert key not in path.read_bytes()
    assert recommended(path, 3, "--exclude-rated") == recommended(path, "nobody")
    assert recommended(path, 4, "--exclude-rated") == other


def test_fit_does_not_write_over_a_file_that_is_not_a_model(ratings_file):
    before = ratings_file.read_bytes()
    with pytest.raises(BadInput, match="not a model file"):
        run("fit", ratings_file, "--save", ratings_file)
    assert ratings_file.read_bytes() == before


def test_a_command_that_cannot_work_says_why(ratings_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words, cause in [
        (["fit", ratings_file], "--save FILE .* --test FILE"),
        (["fit", ratings_file, "--save", "absent/a.model"], "folder does not exist"),
        (["recommend", "misspelt.model", 1], "no model file 'misspelt.model'"),
        (["recommend", ratings_file, 1], "not a model file"),
    ]:
        with pytest.raises(BadInput, match=cause):
            run(*words)
