import csv

import pytest
from msgspec.structs import replace

from upperhand.messages import Outcome, to_time
from upperhand.runtime.errors import BadInput

TEXTS = [
    "042",
    "=1+1",
    "+1",
    "-1",
    "@a",
    "'q",
    " pad ",
    "\t=x",
    'a,"b"\r\nc',
    "NULL",
    "é\x01",
    "\x01",
]
OUTCOMES = [
    Outcome("banner", text, text, n % 2, to_time(1_700_000_000_001 + n), text, 1 / (n + 3))
    for n, text in enumerate(TEXTS)
] + [
    Outcome("banner", "bare", "a", 0, to_time(1_700_000_001_000)),
    Outcome(
        *("banner", "full", "a", 1, to_time(1_700_000_002_000), "u", 1e-7, "ucb", 3, True, 2, 1.25),
        *(["a", 'x", \\y', "NULL"], [], "b"),
    ),
]


@pytest.mark.parametrize("name", ["log.csv", "log.CSV.gz", "caf\udce9.parquet"])
def test_an_export_has_each_outcome_once_and_imports_unchanged(site, name):
    site.send("outcomes", OUTCOMES * 2)
    path = site.folder / name
    assert site.json("export", "banner", path) == {"outcomes": len(OUTCOMES)}
    assert site.json("import", "banner", path)["added"] == 0
    site.run("import", "copy", path)
    assert site.log("copy") == [replace(o, experiment="copy", imported=True) for o in OUTCOMES]


def test_no_cell_of_an_exported_csv_is_a_formula(site):
    site.send("outcomes", OUTCOMES)
    site.run("export", "banner", site.folder / "log.csv")
    with (site.folder / "log.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_a_period_can_be_exported_and_an_empty_one_leaves_a_header(site):
    site.send("outcomes", OUTCOMES)
    path = site.folder / "log.csv"
    assert site.json("export", "banner", path, "--since", "2023-11-14T22:13:21")["outcomes"] == 2
    assert site.json("export", "banner", path, "--since", "1h")["outcomes"] == 0
    assert path.read_text().startswith('"experiment","id","time"')


def test_a_period_that_ends_before_it_starts_is_refused(site):
    with pytest.raises(BadInput, match="--since 1d is not before --until 7d"):
        site.run("export", "banner", site.folder / "log.csv", "--since", "1d", "--until", "7d")


@pytest.mark.parametrize(
    ("name", "cause"), [("log.xlsx", "must end in"), ("no/log.csv", "cannot write")]
)
def test_a_file_that_cannot_be_written_is_refused(site, name, cause):
    with pytest.raises(BadInput, match=cause):
        site.run("export", "banner", site.folder / name)
