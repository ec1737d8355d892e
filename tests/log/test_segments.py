import random
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upperhand.log import SCHEMA, Omissions, outcomes_of, segments, table_of
from upperhand.log.builder import LogBuilder
from upperhand.log.schema import decode_outcomes
from upperhand.messages import Outcome, to_milliseconds, to_time
from upperhand.runtime.user_keys import user_keys

SAMPLES = Path(__file__).with_name("samples")
TIME = datetime(2026, 3, 1, 12, 0, 0, 123000, UTC)
FULL = Outcome(
    *("shop", "d1", "blå", 0.1, TIME, "ann", 0.25, "ucb", 3, True, 2, 1.5),
    *(["blå", "red"], ["green"], "red", True, True),
)
BARE = Outcome("shop", "d2", "red", None, TIME)


def records(values, timestamp=7):
    values = [msgspec.json.encode(v) if isinstance(v, Outcome | dict) else v for v in values]
    return [
        SimpleNamespace(value=v, offset=n, timestamp=timestamp, headers=())
        for n, v in enumerate(values)
    ]


def assemble(values, columns=None, omissions=None, since=0):
    builder = LogBuilder(columns, omissions or Omissions(), since)
    for value in values:
        builder.add_segment(value)
    return builder.finish()


def stored(table):
    return [value for _, value in segments.encode("shop", table, 0)]


def test_every_field_of_an_outcome_comes_back():
    assert set(Outcome.__struct_fields__) - set(SCHEMA.names) == {"experiment"}
    newer = Outcome(
        *("shop", "d3", "red", 1.0, TIME),
        context={"land": "nø", "age": 3, "tags": ["a"]},
        sticky=True,
        suggested="blå",
        metrics={"refund": 2.5, "unsubscribe": 1.0},
        position=2,
    )
    tables, unusable = decode_outcomes(records([FULL, BARE, newer]))
    assert outcomes_of("shop", assemble(stored(tables["shop"]))) == [FULL, BARE, newer]
    assert not unusable


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_segment_of_each_format_opens_and_matches_its_repeats(version):
    segment = segments.segment_of((SAMPLES / f"segment-{version}.key").read_bytes())
    assert segment.format == version
    assert (segment.experiment, segment.rows, segment.newest) == ("shop", 2, 7)
    log = assemble(
        [(SAMPLES / f"segment-{version}.arrow").read_bytes(), *stored(table_of([FULL, BARE]))]
    )
    assert outcomes_of("shop", log) == [FULL, BARE]
    assert log["user_key"].to_pylist() == user_keys(["ann", None]).tolist()


def test_columns_are_found_by_name_and_those_that_a_segment_lacks_are_null():
    table = table_of([FULL]).drop_columns(["policy", "arms", "holdout"])
    table = table.select(table.column_names[::-1]).add_column(0, "from_the_future", [[3]])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    other = sink.getvalue().to_pybytes()
    merged = stored(assemble([other, *stored(table_of([BARE]))]))
    lacking = msgspec.structs.replace(FULL, policy=None, arms=None, holdout=False)
    assert outcomes_of("shop", assemble(merged)) == [lacking, BARE]
    assert segments.decode(other, ["policy"]).to_pylist() == [{"policy": None}]


def test_a_newer_format_and_a_damaged_segment_are_refused_by_name():
    with pytest.raises(segments.UnreadableLog, match="format version 3"):
        segments.segment_of(b'[3, {"anything": "else"}]')
    with pytest.raises(segments.UnreadableLog, match="damaged"):
        assemble([stored(table_of([FULL]))[0][:-300]])


@pytest.mark.parametrize(
    "bad",
    [
        None,
        b"",
        b"\xff",
        b'{"x":' + b"[" * 100_000,
        b'{"experiment":"shop","id":"\\ud800","arm":"a","reward":1,"time":"2026-03-01T12:00:00Z"}',
        {"time": "yesterday"},
        {"time": "2026-03-01"},
        {"time": "2026-03-01T12:00:00"},
        {"time": "0001-01-01T00:00:00+05:00"},
        {"reward": 1e300},
        {"model": 2**40},
        {"propensity": 0},
        {"id": ""},
        {"arm": "x" * 1000},
        {"padding": "x" * 600_000},
    ],
    ids=lambda bad: str(bad)[:30],
)
def test_a_record_that_is_no_outcome_costs_only_itself(bad):
    bad = msgspec.to_builtins(BARE) | bad if isinstance(bad, dict) else bad
    tables, unusable = decode_outcomes(records([FULL, bad, BARE]))
    assert unusable == [1]
    assert outcomes_of("shop", tables["shop"]) == [FULL, BARE]


def test_one_time_however_spelt_is_one_outcome():
    spellings = ["12:00:00.123Z", "13:00:00.123+01:00", "12:00:00.123000001Z", "12:00:00.123z"]
    copies = [msgspec.to_builtins(BARE) | {"time": f"2026-03-01T{time}"} for time in spellings]
    values = [v for copy in copies for v in stored(decode_outcomes(records([copy]))[0]["shop"])]
    assert len(values) == 4
    assert outcomes_of("shop", assemble(values)) == [BARE]


def test_segments_stay_under_the_limit_and_hold_only_their_own_experiment():
    noise = random.Random(0)
    outcomes = [
        Outcome("shop", noise.randbytes(100).hex(), f"arm{n % 50}", 1.0, TIME)
        if n % 100
        else Outcome("other", str(n), "secret", 1.0, TIME)
        for n in range(20_000)
    ]
    values = stored(decode_outcomes(records(outcomes))[0]["shop"])
    assert len(values) > 3
    assert max(map(len, values)) < 512 * 1024
    log = assemble(values)
    assert outcomes_of("shop", log) == [o for o in outcomes if o.experiment == "shop"]
    assert "secret" not in log["arm"].chunk(0).dictionary.to_pylist()


ROW = st.tuples(st.sampled_from("abcd"), st.integers(0, 4), st.sampled_from(["ann", "bo", None]))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.lists(ROW, max_size=8), st.integers(0, 3)), max_size=6), st.booleans())
def test_the_log_has_each_outcome_once_less_what_is_expired_excluded_or_erased(batches, omit):
    omissions = Omissions(user_keys(["ann"]), ((1, 3),)) if omit else Omissions()
    values, expected = [], {}
    for rows, entered in batches:
        outcomes = [Outcome("shop", id, id, 1.0, to_time(time), user) for id, time, user in rows]
        values += stored(table_of(outcomes, entered))
        for id, time, user in rows:
            if entered >= 1 and not (omit and 1 <= time < 3):
                expected.setdefault((id, time), None if omit and user == "ann" else user)

    log = outcomes_of("shop", assemble(values, None, omissions, since=1))
    assert [((o.arm, to_milliseconds(o.time)), o.user) for o in log] == list(expected.items())
    keys = assemble(values, ["user_key"], omissions, since=1)["user_key"].to_numpy()
    assert np.array_equal(keys, user_keys(list(expected.values())))
