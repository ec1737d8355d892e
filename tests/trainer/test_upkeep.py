from upperhand.log.segments import Segment
from upperhand.trainer import upkeep

DAY = 24 * 3600 * 1000


def segment(name, rows, oldest=0, newest=0):
    return Segment(1, "shop", str(name), rows, 2000 + 50 * rows, oldest, newest, 0)


def test_a_trickle_leaves_few_segments_and_rewrites_each_row_a_few_times():
    held, rewritten, most = set(), 0, 0
    for step in range(20_000):
        held.add(segment(step, 1))
        if old := upkeep.to_rewrite(held, since=0, retention=86400):
            rows = sum(s.rows for s in old)
            held = held - set(old) | {segment(-step, rows)}
            rewritten += rows
        most = max(most, len(held))
    assert most < 60
    assert rewritten <= 3 * 20_000


def test_a_partly_expired_segment_is_trimmed_within_a_day():
    fresh, stale = segment(1, 5000, 10 * DAY - 1, 20 * DAY), segment(2, 5000, 8 * DAY, 20 * DAY)
    assert upkeep.expired([fresh, stale], since=10 * DAY) == []
    assert upkeep.to_rewrite([fresh, stale], since=10 * DAY, retention=90 * 86400) == [stale]
