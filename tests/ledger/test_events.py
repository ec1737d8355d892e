from itertools import product

from upperhand.ledger.events import record_keys


def test_short_ids_never_share_a_key_across_experiments():
    ids = [str(number) for number in range(25_000)]
    experiments, ids = zip(*product(range(1, 13), ids), strict=True)
    assert len(set(record_keys(experiments, ids))) == len(ids)
