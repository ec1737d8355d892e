import asyncio
from datetime import UTC, datetime

import numpy as np
import pytest

from upperhand.files import reader
from upperhand.history import row_ids
from upperhand.history.importing import import_file
from upperhand.messages import Outcome
from upperhand.runtime.errors import BadInput
from upperhand.streaming.clients import KafkaClients


def rows(first, last):
    lines = (f"{'ab'[n % 2]},{int(n % 3 == 0)},{1_570_000_000 + n}" for n in range(first, last))
    return "\n".join(["item,click,timestamp", *lines])


def test_old_history_reaches_the_log_and_the_statistics_before_the_service_has_run(site):
    site.add("banner", "id,item,click,user,pscore,time\n007,042,1,01,0.25,2019-11-24 00:00:17.004")
    time = datetime(2019, 11, 24, 0, 0, 17, 4000, UTC)
    assert site.log("banner") == [
        Outcome("banner", "007", "042", 1, time, "01", 0.25, imported=True)
    ]
    assert site.totals("banner") == {"042": [1, 1, 1]}


def test_a_repeated_or_overlapping_file_adds_each_row_once(site):
    added = [site.add("banner", rows(*span))["added"] for span in [(0, 8), (0, 8), (4, 12)]]
    assert added == [8, 0, 4]
    assert len(site.log("banner")) == 12
    assert site.totals("banner") == {"a": [6, 2, 2], "b": [6, 2, 2]}


def test_rows_that_are_alike_within_a_file_all_count(site):
    assert site.add("stars", "user,item,rating\nu,a,4\nu,a,4\nv,a,\n")["added"] == 3
    assert site.add("stars", "user,item,rating\nv,a,\nu,a,4\nu,a,4\nu,a,4\n")["added"] == 1
    assert site.totals("stars") == {"a": [3, 12, 48]}


def test_files_of_bare_arms_and_rewards_are_distinct_unless_one_grew_from_the_other(site):
    monday, tuesday = "arm,reward\na,0\na,1\nb,0\n", "arm,reward\na,0\nb,0\na,1\n"
    files = [monday, tuesday, monday, monday + "a,0\n", monday + "a,0\n"]
    assert [site.add("banner", text)["added"] for text in files] == [3, 3, 0, 1, 0]


def test_generated_ids_are_those_of_every_earlier_release(site):
    site.add("banner", "arm,reward,user,time\na,1,u,2024-01-31\n")
    site.add("copy", "arm,reward\na,1\n")
    assert [site.log(name)[0].id for name in ("banner", "copy")] == [
        "row-f419516d1e844cf7",
        "row-5ba7f41b50c78d3c",
    ]


def test_alike_rows_get_distinct_ids():
    content = np.array([5, 5, 9, 5, 9], np.uint64)
    assert len(set(row_ids.as_ids(row_ids.by_content(content)).to_pylist())) == 5


def test_an_import_that_dies_half_way_is_finished_by_running_it_again(site, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 4)

    def dying(step, _):
        return lambda done: 1 / (step != "Importing")

    with pytest.raises(ZeroDivisionError):
        asyncio.run(
            import_file(KafkaClients(site.config), "banner", site.file(rows(0, 12)), {}, dying)
        )
    assert site.add("banner", rows(0, 12))["added"] == 8
    assert site.totals("banner") == {"a": [6, 2, 2], "b": [6, 2, 2]}


def test_imports_at_the_same_time_end_with_the_right_totals(site):
    site.add("banner", rows(0, 1))
    files = [site.file(rows(n, n + 6), f"{n}.csv") for n in (0, 3, 6)]

    async def together():
        await asyncio.gather(
            *(import_file(KafkaClients(site.config), "banner", file, {}) for file in files)
        )

    asyncio.run(together())
    assert site.totals("banner") == {"a": [6, 2, 2], "b": [6, 2, 2]}


def test_a_bad_last_row_leaves_nothing_written(site, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 4)
    with pytest.raises(BadInput, match='line 14: reward "5" is not 0 or 1'):
        site.add("banner", rows(0, 12) + "\na,5,1570000000")
    assert site.log("banner") == []


def test_an_id_that_comes_again_with_other_content_is_refused_rather_than_lost(site):
    assert site.add("banner", "id,arm,reward\n1,a,1\n1,a,1\n")["added"] == 1
    with pytest.raises(BadInput, match=r"line 4: the log has its id.*line 5: an earlier row"):
        site.add("banner", "id,arm,reward\n2,a,1\n\n1,b,1\n2,a,0\n")


def test_a_folder_of_parts_that_look_alike_is_added_whole_and_once(site):
    (site.folder / "parts").mkdir()
    for name, clicks in ("parts/0.csv", "0010"), ("parts/1.csv", "000"):
        site.file("date,variant,clicked" + "".join(f"\n2024-01-31,a,{c}" for c in clicks), name)
    paths = [site.folder / name for name in ("parts/0.csv", "parts", "parts/1.csv")]
    assert [site.json("import", "banner", path)["added"] for path in paths] == [4, 3, 0]
    assert site.totals("banner") == {"a": [7, 1, 1]}


def test_empty_clicks_undefined_users_and_whole_numbers_are_logged_as_what_they_mean(site):
    site.add("banner", "id,arm,click,user\n1,12.0,,undefined\n2,12,1,7.0\n")
    logged = [(outcome.arm, outcome.reward, outcome.user) for outcome in site.log("banner")]
    assert logged == [("12", 0, None), ("12", 1, "7")]


def test_amounts_are_capped_as_live_ones_are(site):
    assert site.add("basket", "arm,amount\na,250\na,10\n")["capped"] == 1
    assert site.totals("basket") == {"a": [2, 110, 10_100]}


def test_arms_that_the_experiment_does_not_list_are_named(site):
    assert site.add("listed", "arm,reward\na,1\nold,0\n")["arms_out_of_play"] == ["old"]
    with pytest.raises(BadInput, match="none of its arms, such as 'A'"):
        site.add("listed", "arm,reward\nA,1\n")


def test_an_erased_user_is_not_brought_back(site):
    site.run("forget", "ann")
    assert site.add("stars", "user,item,rating\nann,a,4\nbob,a,2\n")["erased"] == 1
    assert {outcome.user for outcome in site.log("stars")} == {None, "bob"}


def test_an_import_does_not_bring_back_an_excluded_period(site):
    site.add("banner", rows(0, 8))
    site.run("rebuild", "--exclude", "2019-10-02T07:06:40..2019-10-02T07:06:44")
    before = site.totals("banner")
    assert before == {"a": [2, 1, 1], "b": [2, 0, 0]}
    again = site.add("banner", rows(0, 8))
    assert site.totals("banner") == before
    assert (again["added"], again["repeats"], again["excluded"]) == (0, 4, 4)
