import csv

import pytest
from msgspec.structs import replace

from upperhand.config import load_config
from upperhand.messages import Outcome, to_time
from upperhand.runtime.errors import BadInput

ODD = 'it\'s "A", 1'
METRICS = """
count_on = "impression"
metrics.left = {}
metrics."it's \\"A\\", 1" = { reward_type = "amount", max = 2000 }
"""


@pytest.fixture
def site(site):
    with site.path.open("a") as file:
        file.write(f"[experiments.shop]{METRICS}[experiments.twin]{METRICS}")
    site.config = load_config(site.path)
    return site


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_metrics_kept_arms_and_suggestions_survive_an_export_and_an_import(site, name):
    outcomes = [
        Outcome("shop", "1", "a", 0, to_time(1000), metrics={"left": 1, ODD: 12.5}),
        Outcome("shop", "2", "a", 1, to_time(2000), "u", 1, sticky=True),
        Outcome("shop", "3", "a", 1, to_time(3000), "v", 1, holdout=True, suggested="=b"),
    ]
    site.send("outcomes", outcomes)
    site.run("export", "shop", site.folder / name)
    site.run("import", "twin", site.folder / name)
    assert site.log("twin") == [replace(o, experiment="twin", imported=True) for o in outcomes]
    notes = site.json("import", "copy", site.folder / name)["notes"]
    assert notes == ["'metrics.left' was not read: the experiment has no such metric."]


def test_an_export_has_a_column_for_each_metric_and_none_for_unused_features(site):
    site.send("outcomes", [Outcome("shop", "1", "a", 0, to_time(1000), metrics={"old": 1})])
    site.run("export", "shop", site.folder / "log.csv")
    [row] = csv.DictReader((site.folder / "log.csv").read_text().splitlines())
    assert list(row.items())[-4:] == [
        ("unprompted", "false"),
        ("metrics.left", "0"),
        (f"metrics.{ODD}", "0"),
        ("metrics.old", "1"),
    ]


def test_a_metric_is_read_from_a_mapped_column_as_a_reward_is(site):
    path = site.file("id;arm;click;metrics.left;paid\n1;a;1;yes;1.250,75\n2;a;0;NULL;9000\n3;b;0;;")
    result = site.json("import", "shop", path, "--map", f"metrics.{ODD}=paid")
    assert result["fields"][-2:] == ["metrics.left", f"metrics.{ODD}"]
    expected = [{"left": 1, ODD: 1250.75}, {ODD: 2000}, None]
    assert [outcome.metrics for outcome in site.log("shop")] == expected


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ("metrics.left=x", 'line 2: metrics.left "2" is not 0 or 1'),
        (f"metrics.{ODD}=y", 'metrics.it\'s "A", 1 "-1" is outside 0'),
        ("metrics.lfet=x", "--map metrics.lfet: the experiment has no such metric"),
    ],
)
def test_a_bad_metric_is_refused_by_its_name(site, pair, cause):
    with pytest.raises(BadInput, match=cause):
        site.run("import", "shop", site.file("arm,click,x,y\na,1,2,-1\n"), "--map", pair)


def test_a_report_shows_metrics_and_agreement_with_names_as_text(site):
    outcomes = [
        Outcome(
            *("shop", str(n), "<a>", 0, to_time(1000 + n)),
            holdout=True,
            policy="baseline" if n % 10 else "even",
            suggested="{b}" if n % 4 else "<a>",
            metrics={"left": 1} if n < 10 else None,
        )
        for n in range(200)
    ]
    site.send("outcomes", outcomes)
    printed = " ".join(site.run("report", "shop", "--html", site.folder / "page.html").split())
    assert "<a> 10 5.00% (" in printed and "agrees with the baseline in 25% of 200" in printed
    assert "20 of them got an even draw" in printed
    assert "<a>" not in (site.folder / "page.html").read_text()
    report = site.json("report", "shop")
    assert report["arms"]["<a>"]["metrics"]["left"]["sum"] == 10
    assert report["agreement"]["suggested"] == {"{b}": 150, "<a>": 50}
