import json
from pathlib import Path

import pytest

from upperhand.control import records as r
from upperhand.control.follower import read_control
from upperhand.control.writer import write_control
from upperhand.runtime.errors import BadInput

TIME, BLOB = 1772366400000, "5f" * 16
FINDINGS = r.Findings("not_better", "no tastes", 100, 0.9, 0.9, {"estimate": 0.1})
IN_THE_SAMPLE = [
    r.ModelBlob(BLOB, 3, TIME),
    r.ModelVersion("films", 1, TIME, BLOB, 1, 100, 0.5, 0.9),
    r.TrainingRun("films", TIME, FINDINGS, 1.5, "aa", "mark", TIME, None, 2),
    r.Rollback("films", 1, TIME),
    r.RetrainRequest("films", "bb", TIME),
    r.Erasure(5200682613324210888, TIME),
    r.Exclusion(1000, 2000, TIME),
    r.LedgerMark(),
    r.ExperimentRecord("films", ("rating", 1, 5)),
    r.ArmRecord("films", "a", "added paused"),
    r.ImportedFile("films", 2**64 - 1, 7),
    r.Imported("films", "cc"),
    r.Checkpoint(TIME, 12, {"films": 3}),
]
SAMPLE = json.loads((Path(__file__).parent / "samples" / "control-1.json").read_text())


def append(clients, key, value):
    key, value = (p if isinstance(p, bytes) else json.dumps(p).encode() for p in (key, value))
    clients.append(clients.config.topics.control, value, key=key)


async def test_every_record_of_format_1_opens(clients):
    for key, value in SAMPLE:
        append(clients, key, value)
    state = await read_control(clients)
    assert list(state) == IN_THE_SAMPLE
    assert state.has_ledger and state.checkpoint.lead == 12 and state.offset == 13
    assert state.erased.tolist() == [5200682613324210888]
    assert state.excluded_periods == ((1000, 2000),)
    assert state.arms["films", "a"].state == "added paused"
    assert state.imports["films"].mark == "cc"
    assert state.history("films").serving == 1 and state.history("films").retrain_is_wanted
    assert list(state.experiment_records) == ["films"] and not state.experiments


def holds(new, old):
    """Fields may have been added, at any depth."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return new == old


async def test_format_2_keeps_the_keys_and_fields_of_format_1(clients):
    await write_control(clients, *IN_THE_SAMPLE)
    written = clients.records(clients.config.topics.control)
    for (key, value), record in zip(SAMPLE, written, strict=True):
        assert record.key == json.dumps(key, separators=(",", ":")).encode()
        assert holds(json.loads(record.value), value | {"format": 2})
    assert list(await read_control(clients)) == IN_THE_SAMPLE


@pytest.mark.parametrize("key", [key for key, _ in SAMPLE], ids=lambda key: key[0])
async def test_a_newer_format_is_refused_by_name(clients, key):
    append(clients, key, {"format": 3})
    with pytest.raises(BadInput, match=f"{key[0]} record has format version 3.*upgrade"):
        await read_control(clients)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (["template", "x"], {"format": 9}),
        (b"\xff", b"\xff"),
        ([], {}),
        ({"a": 1}, {}),
        (["arm", "films"], {"state": ""}),
        (["arm", "films", "a"], {"state": 4}),
        (["arm", "films", "a"], [1]),
        (["arm", "films", "a"], b'{"x":' + b"[" * 100_000),
        (["arm", "films", "a"], {"parts": ["missing", 2]}),
        (["erasure", "nobody"], {}),
        (["erasure", "-1"], {}),
        (["erasure", "1e3"], {}),
    ],
    ids=lambda part: str(part)[:24],
)
async def test_unknown_records_and_junk_are_skipped(clients, key, value):
    pause, erasure = r.ArmRecord("films", "a", "paused"), r.Erasure(2**64 - 1)
    await write_control(clients, pause)
    append(clients, key, value)
    await write_control(clients, erasure)
    assert list(await read_control(clients)) == [pause, erasure]


async def test_a_record_is_deleted_by_itself_or_by_its_key(clients):
    await write_control(clients, r.Exclusion(1, 2), r.Exclusion(3, 4), r.Exclusion(5, 6))
    await write_control(clients, delete=[r.Exclusion(1, 2), r.Exclusion(5, 6).key, r.Erasure(1)])
    assert (await read_control(clients)).excluded_periods == ((3, 4),)
