import math

import msgspec
import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from upperhand.context.coding import MISSING, OTHER
from upperhand.context.packing import pack
from upperhand.context.tokens import Packed
from upperhand.context.vocabulary import Limits, Vocabulary

WORDS = st.text("abé -", min_size=2, max_size=300)
VALUES = WORDS | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False)
CONTEXTS = st.dictionaries(WORDS, VALUES | st.booleans() | st.none() | st.lists(WORDS, max_size=20))


def learned(contexts, owners=None):
    owners = np.array(owners or [0] * len(contexts), np.uint64)
    return Vocabulary.learn(Packed.of(contexts), owners, Limits())


def cells(vocabulary, *contexts):
    return vocabulary.cells(Packed.of(contexts)).T.tolist()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(CONTEXTS | st.none(), max_size=20))
def test_every_value_is_one_token_that_points_to_it(contexts):
    wanted = [
        (row, key, value)
        for row, context in enumerate(contexts)
        for key, values in (context or {}).items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    column = pa.array([b"\xc0", *(None if own is None else pack(own) for own in contexts)])[1:]
    for packed in Packed.of(contexts), Packed.of_column(column):
        tokens, at = packed.tokens(), packed.value_at
        assert [(t["row"], at(t["key_at"]), at(t["value_at"])) for t in tokens] == wanted
        for token, (_, _, value) in zip(tokens, wanted, strict=True):
            is_text = isinstance(value, str | bool)
            assert math.isnan(token["number"]) if is_text else token["number"] == float(value)


def test_a_value_is_the_same_however_it_is_spelled():
    def pair(value):
        return Packed.of([{"key": value}]).tokens()["pair"].tolist()

    assert pair(3) == pair(3.0) == pair("3") == pair("3.0") == pair(["3"])
    assert pair(-0.25) == pair("-0.25")
    assert pair(True) == pair("true") != pair(False) == pair("false")
    assert pair("007") != pair(7) != pair(True) != pair(1)
    assert pair(10**30) == pair(str(10**30))
    assert pair("") == pair(None) == pair([]) == []


def test_new_values_share_a_cell_and_unknown_keys_are_ignored():
    vocabulary = learned([{"city": city} for city in ("Oslo", "Lima")] * 5)
    found = cells(vocabulary, {"city": "Oslo", "new": 1}, {"city": "Pune"}, {"city": 5}, {}, None)
    assert found[0][0] > OTHER
    assert found[1:] == [[OTHER], [OTHER], [MISSING], [MISSING]]


def test_numbers_of_any_scale_fall_in_ordered_bins():
    numbers = np.random.default_rng(0).normal(size=500)
    found = [
        cells(learned(contexts), *contexts)
        for scale in (1e-200, 1.0, 1e300)
        for contexts in [[{"x": number * scale} for number in sorted(numbers.tolist())]]
    ]
    assert found[0] == found[1] == found[2] == sorted(found[0])
    assert len({cell for [cell] in found[0]}) == 32


def test_numbers_that_are_codes_each_have_a_cell():
    contexts = [{"store": store} for store in range(200)]
    assert len({cell for [cell] in cells(learned(contexts * 4), *contexts)}) == 200


def test_it_holds_no_value_that_is_one_persons_own():
    contexts = [{"mail": f"u{n}@x.example", "phone": 5550000 + 2 * n} for n in range(100)] * 10
    vocabulary = learned(contexts, list(range(1, 101)) * 10)
    assert b"example" not in msgspec.json.encode(vocabulary)
    [column] = vocabulary.columns
    assert {context["phone"] for context in contexts}.isdisjoint(column.edges)


def test_the_order_of_a_list_does_not_matter():
    vocabulary = learned([{"tags": [f"t{n % 40}", f"t{n % 7}"]} for n in range(400)])
    tags = [f"t{n}" for n in range(40)]
    assert cells(vocabulary, {"tags": tags}) == cells(vocabulary, {"tags": tags[::-1]})
    assert cells(vocabulary, {"tags": "t3"}) == cells(vocabulary, {"tags": ["t3", "new"]})
