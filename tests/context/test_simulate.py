import json

import pytest
from typer.testing import CliRunner

from upperhand.cli.app import app
from upperhand.runtime.errors import BadInput


def simulate(*words):
    usual = ["simulate", "--rates", "30%,10%", "--pulls", "6000", "--batch", "100", "--runs", "2"]
    return CliRunner().invoke(app, [*usual, "--policy", "ucb", *words], catch_exceptions=False)


def regrets(*words):
    found = json.loads(simulate(*words, "--json").stdout)["policies"]
    return found["ucb with context"]["regret"], found["ucb"]["regret"]


def test_context_finds_each_groups_best_arm():
    with_context, without = regrets("--segment", "10%,30%", "--delay", "200")
    assert without == pytest.approx(6000 * 0.1, rel=0.1)
    assert with_context < without / 4


def test_groups_that_agree_lose_little_to_context(tmp_path):
    with_context, without = regrets("--segment", "15%,5%", "--plot", tmp_path / "a.png")
    assert with_context < without + 25
    assert (tmp_path / "a.png").stat().st_size


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["1%"], "a rate for each of the 2 arms"), (["1%,2%", "--sale", "2"], "does not go with")],
)
def test_a_segment_that_does_not_fit_is_refused(words, cause):
    with pytest.raises(BadInput, match=cause):
        simulate("--segment", *words)
