"""Positions in files: import, export, fit, evaluate and report."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from msgspec.structs import replace

import upperhand
from tests.evaluation.test_positions import BIAS, RATES, shown
from upperhand.config import load_config
from upperhand.runtime.errors import BadInput

SLATES = 'count_on = "impression"\nslate = 3\n'
ROWS = "id,time,arm,position,click\n1,2024-01-31,a,1,0\n1,2024-01-31,b,2.0,1\n2,2024-01-31,b,,0\n"


@pytest.fixture
def site(site):
    with site.path.open("a") as file:
        file.write(f"[experiments.shelf]\n{SLATES}[experiments.twin]\n{SLATES}")
    site.config = load_config(site.path)
    return site


def as_file(site, outcomes):
    fields = "id", "user", "arm", "position", "reward", "propensity"
    table = pa.table({name: [getattr(outcome, name) for outcome in outcomes] for name in fields})
    pyarrow.csv.write_csv(table, site.folder / "slates.csv")
    return site.folder / "slates.csv"


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_positions_survive_an_export_and_an_import(site, name):
    site.send("outcomes", outcomes := shown(3))
    site.run("export", "shelf", site.folder / name)
    assert site.json("import", "twin", site.folder / name)["added"] == 9
    expected = [replace(outcome, experiment="twin", imported=True) for outcome in outcomes]
    assert sorted(site.log("twin"), key=lambda o: (o.id, o.position)) == expected
    assert site.json("import", "shelf", site.folder / name)["added"] == 0


@pytest.mark.parametrize("text", [ROWS, ROWS.replace("id,", "other,")])
def test_each_position_of_a_slate_is_imported_once(site, text):
    assert [site.add("shelf", text)["added"] for _ in range(2)] == [3, 0]
    assert {(o.arm, o.position, o.reward) for o in site.log("shelf")} == {
        ("a", 1, 0),
        ("b", 2, 1),
        ("b", None, 0),
    }


def test_a_file_that_was_imported_without_its_positions_is_not_added_again(site):
    path = site.file(ROWS.replace("id,", "other,"))
    assert site.json("import", "shelf", path, "--map", "position=")["added"] == 3
    assert site.json("import", "shelf", path)["added"] == 0


def test_an_experiment_with_no_slate_leaves_a_position_unread(site):
    notes = site.add("banner", "arm,click,position\na,1,sidebar\n")["notes"]
    assert any("'position' was not read" in note for note in notes)
    with pytest.raises(BadInput, match="need a position"):
        site.add("banner", ROWS)
    with pytest.raises(BadInput, match="has no slate"):
        site.run("import", "banner", site.file(ROWS), "--map", "position=position")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("0", "counted from 1"), ("1.5", "whole number"), ("51", "up to 50"), ("top", "whole number")],
)
def test_a_bad_position_is_refused_with_its_cause(site, cell, cause):
    with pytest.raises(BadInput, match=f'line 2: position "{cell}" .*{cause}'):
        site.add("shelf", f"arm,click,slot\na,1,{cell}\n")


def test_a_fixed_slate_is_valued_position_by_position(site):
    path = as_file(site, shown(8000))
    for slate in "abc", "dcb", "a":
        target = "slate:" + ",".join(slate)
        found = site.json("evaluate", path, "--target", target, "--map", "position=position")
        truth = np.mean([RATES[arm] * bias for arm, bias in zip(slate, BIAS, strict=False)])
        for estimator in "ips", "snips", "dr":
            assert found[estimator]["low"] < truth < found[estimator]["high"] < truth * 1.25
    with pytest.raises(BadInput, match="distinct arms"):
        site.run("evaluate", path, "--target", "slate:a,a")


def test_a_report_allows_for_the_positions_in_which_an_arm_was_shown(site):
    # The best arm is seldom first, so its plain mean is below the second's.
    outcomes = [o for o in shown(6000) if (o.arm == "a") != (o.position == 1) or int(o.id) < 900]
    site.send("outcomes", outcomes)
    report = site.json("report", "shelf")
    first, second = report["arms"]["a"], report["arms"]["b"]
    assert first["mean"] < second["mean"]
    assert first["compared"]["mean"]["value"] == pytest.approx(RATES["a"], rel=0.15)
    counts = np.bincount([outcome.position for outcome in outcomes])[1:]
    assert report["positions"]["pulls"] == counts.tolist()
    assert report["positions"]["bias"] == pytest.approx(BIAS, rel=0.2)
    assert "An arm that is seen in position 3 earns 2" in site.run("report", "shelf")


def test_fit_predicts_the_first_position_when_it_is_told_of_positions(site):
    outcomes = [replace(outcome, user=f"u{int(outcome.id) % 50}") for outcome in shown(5000)]
    model = upperhand.fit(as_file(site, outcomes), columns={"position": "position"})
    assert model.predict(["new"] * 4, list(RATES)) == pytest.approx([*RATES.values()], rel=0.15)


def test_imported_arms_are_judged_by_their_positions_and_counted_exactly(site):
    outcomes = [o for o in shown(6000) if (o.arm == "a") != (o.position == 1) or int(o.id) < 900]
    for _ in range(2):
        site.run("import", "shelf", as_file(site, outcomes))
    status = site.json("status", "shelf")["experiments"]["shelf"]
    assert status["position_bias"] == pytest.approx(BIAS, rel=0.2)
    for name, arm in status["arms"].items():
        rewards = [outcome.reward for outcome in outcomes if outcome.arm == name]
        assert (arm["imported_pulls"], arm["imported_reward_sum"]) == (len(rewards), sum(rewards))
        assert arm["mean"] == pytest.approx(RATES[name], rel=0.15)
