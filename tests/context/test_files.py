import gzip
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from upperhand.config import Experiment
from upperhand.context.packing import unpack
from upperhand.files import parse_mapping
from upperhand.history.arm_catalog import read_arms
from upperhand.history.file_log import open_log
from upperhand.runtime.errors import BadInput

CONTEXTS = [
    {"Device": "phone", "basket": 1250.5, "member": True, "tags": ["a", "b"], "zip": "007"},
    {"Device": "NA", "basket": 2.5, "member": False},
]


def read(path, *pairs, context=True):
    experiment = Experiment(count_on="selection", context=context)
    optional = ["propensity", "eligible", "arms"]
    with open_log(path, parse_mapping(pairs), experiment, optional=optional, context=True) as log:
        rows = log.read()[0].to_pylist()
        return [
            row | {"context": row.get("context") and unpack(row["context"])} for row in rows
        ], log.notes()


def contexts(path, *pairs, **settings):
    return [row["context"] for row in read(path, *pairs, **settings)[0]]


@pytest.fixture
def file(tmp_path):
    def write(text):
        text = text if isinstance(text, str) else "\n".join(map(json.dumps, text))
        (path := tmp_path / "rows").write_text(text)
        return path

    return write


HEADER = "arm,reward,context.Device,context.basket,context.member,context.tags,context.zip\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + 'a,1,phone,1250.5,true,"[""a"",""b""]",007\nb,0,NA,2.5,false,,\n',
        HEADER + "a,1,phone,\"1,250.50\",True,\"['a', 'b']\",007\nb,0,NA,2.5,False,NaN,NULL\n",
        HEADER.replace(",", ";") + "a;1; phone ;1.250,5;TRUE;['a','b'];007\nb;0;NA;2,5;FALSE;;\n",
        HEADER.replace(",", ";")
        + "a;1;phone;1\xa0250,50\xa0€;TRUE;['a','b'];007\nb;0;NA;€2,50;FALSE;;\n",
        [{"arm": "a", "reward": 1, "context": own} for own in CONTEXTS],
        [{"arm": "a", "reward": 1, "context": json.dumps(own)} for own in CONTEXTS],
        [
            {"arm": "a", "reward": 1} | {f"context.{key}": value for key, value in own.items()}
            for own in CONTEXTS
        ],
    ],
    ids=["clean", "pandas", "spreadsheet", "prices", "object", "object as text", "flat JSON"],
)
def test_context_is_read_alike_however_it_was_saved(file, text):
    assert contexts(file(text)) == CONTEXTS


def test_parquet_may_hold_context_as_records_or_as_columns(tmp_path):
    columns = {f"context.{key}": [own.get(key) for own in CONTEXTS] for key in CONTEXTS[0]}
    for held in {"context": CONTEXTS}, columns:
        table = pa.table({"arm": ["a", "b"], "reward": [1, 0]} | held)
        pyarrow.parquet.write_table(table, path := tmp_path / "rows.parquet")
        assert contexts(path) == CONTEXTS


def test_only_mapped_and_listed_keys_are_read(file):
    path = file(
        'arm,reward,Platform,mail,context.mail,context\na,1,ios,x,y,"{""os"":1,""ip"":{}}"\n'
    )
    found = contexts(path, "context.it's=platform", context=["it's", "os"])
    assert found == [{"it's": "ios", "os": 1}]
    rows, notes = read(path, context=False)
    assert rows[0]["context"] is None
    assert "'context.mail' was not read: the experiment does not set context." in notes
    for setting in False, ["os"]:
        with pytest.raises(BadInput, match=r"--map context\.mail: .* does not include it"):
            read(path, "context.mail=mail", context=setting)


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ({"a": {"b": 1}}, "got `object`"),
        ("phone", "malformed"),
        ({"a": "x" * 20_000}, "larger than 16384 bytes"),
        (dict.fromkeys(range(300), 1), "more than 256 keys"),
    ],
)
def test_a_context_that_cannot_be_used_is_refused_with_its_line(file, context, cause):
    path = file([{"arm": "a", "reward": 1, "context": own} for own in ({}, context)])
    with pytest.raises(BadInput, match=f"line 2: .*{cause}"):
        read(path)
    assert contexts(path, "context=") == [None, None]


def decision(number, **changes):
    actions = [
        {"_tag": name, "i": {"constant": 1, "id": name}, "j": [{"served": {"cold": cold}}]}
        for name, cold in (("soup", False), ("salad", True))
    ]
    features = {"FromUrl": [{"weather": "sun"}, {"user": {"age": 30, "_id": 4, "likes": ["x"]}}]}
    label = {"_label_cost": -1, "_label_probability": 0.2, "_label_Action": 2, "_labelIndex": 1}
    stamp = {"Timestamp": "2024-01-31T09:30:00.2460000Z", "EventId": f"e{number}"}
    choice = {"a": [2, 1], "c": features | {"_multi": actions}, "p": [0.2, 0.8]}
    return label | stamp | choice | changes


def test_a_personalizer_log_gives_each_shown_decision_once(file):
    lines = [
        decision(1),
        {"RewardValue": 1, "EventId": "e0"},
        decision(2, _skipLearn=True),
        decision(3, DeferredAction=True),
        decision(4, DeferredAction=True, o=[{"ActionTaken": True}], _label_cost=0, _labelIndex=0),
        decision(1),
    ]
    path = file(lines)
    path.write_bytes(gzip.compress(path.read_bytes()))
    (first, second), notes = read(path)
    assert first == {
        **{"arm": "salad", "reward": 1, "propensity": 0.2, "time": 1_706_693_400_246},
        **{"eligible": 2, "arms": ["soup", "salad"]},
        "context": {"weather": "sun", "user.age": 30, "user.likes": ["x"]},
    }
    assert (second["arm"], second["reward"]) == ("soup", 0)
    assert "3 lines are no decision that was shown." in notes
    arms = {"soup": {"served.cold": False}, "salad": {"served.cold": True}}
    assert read_arms(path, {}, []) == arms


def test_vowpal_wabbits_unnamed_actions_go_by_their_numbers(file):
    features = {"shared": {"v": [0.5, 1.5]}, "_multi": [{"A": {"x": 1}}, {"A": {"x": 2}}]}
    [row], _ = read(file([decision(1, c=features)]))
    assert (row["arm"], row["context"]) == ("2", {"shared.v.0": 0.5, "shared.v.1": 1.5})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"_labelIndex": 5}, "names none of its actions"),
        ({"_outcomes": [{"_label_cost": 0}]}, "several slots"),
        ({"_label_cost": 1}, "is not 0 or 1"),
        ({"c": 3}, "Expected `object`"),
    ],
)
def test_a_bad_line_of_dsjson_is_named(file, changes, cause):
    with pytest.raises(BadInput, match=f"line 3: .*{cause}"):
        read(file([decision(1), {"RewardValue": 1}, decision(2, **changes)]))


@pytest.mark.parametrize(
    "text",
    [
        "Item ID,brand,price\n7,x,9.5\n8,,\n",
        "name;features.brand;features.price\n7;x;9,5\n8;;\n7;x;9,5\n",
        [{"name": 7, "features": {"brand": "x", "price": 9.5}}, {"name": 8}],
    ],
)
def test_every_other_column_of_a_list_of_arms_is_a_feature(file, text):
    assert read_arms(file(text), {}, []) == {"7": {"brand": "x", "price": 9.5}, "8": {}}


def test_an_arm_with_two_sets_of_features_is_refused(file):
    with pytest.raises(BadInput, match="line 3: an earlier row gives the arm '7' other features"):
        read_arms(file("sku,brand\n7,x\n7,y\n"), {"arm": "sku"}, [])
