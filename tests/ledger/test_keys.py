from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from upperhand.ledger.rules.keys import record_keys


def test_short_ids_never_share_a_key_across_experiments():
    ids = [str(number) for number in range(25_000)]
    experiments, ids = zip(*product(range(1, 13), ids), strict=True)
    assert len(record_keys(experiments, ids).experiments) == len(ids)


@given(st.lists(st.tuples(st.integers(1, 4), st.text("ab", min_size=1, max_size=3))))
def test_rows_name_their_records_in_order_of_appearance(rows):
    records = list(dict.fromkeys(rows))
    keys = record_keys([number for number, _ in rows], [name for _, name in rows])
    assert [records[place] for place in keys.of_rows] == rows
    assert keys.experiments.tolist() == [number for number, _ in records]
    assert keys.joined == b"".join(record_keys([number], [name]).joined for number, name in records)
