"""Each arm's impressions and mean reward over time."""

from itertools import islice

import numpy as np

from upperhand.evaluation import wording
from upperhand.evaluation.counts import Timeline, Trend
from upperhand.reports.blocks import Block, Chart, Note, Section, Series
from upperhand.reports.sections.source import Source

ARMS_DRAWN = 7
# A mean of fewer pulls is mostly noise, and would stretch the chart's scale.
MIN_PULLS_DRAWN = 50


async def section(source: Source) -> Section:
    figures, title = source.figures, "Traffic over time"
    if (timeline := figures.timeline) is None:
        return Section(title, ["An impression shows here once its window for rewards has ended."])
    # In the order of their names, so that an arm keeps its colour when it overtakes another.
    arms = dict(sorted(islice(timeline.arms.items(), ARMS_DRAWN)))
    pulls = [Series(name, trend.pulls) for name, trend in arms.items()]
    rest = np.subtract(timeline.total.pulls, np.sum([x.pulls for x in arms.values()], axis=0))
    if rest.any():
        pulls.append(Series("The other arms", rest.tolist(), muted=True))
    means = [Series(name, steady_means(trend, timeline)) for name, trend in arms.items()]

    clicks, period = source.overview.arm_clicks, wording.period_text(timeline.period_seconds)
    counted = "Impressions" if figures.live else "Imported impressions"
    measure = "Conversion rate" if clicks else "Mean reward"
    times = timeline.starts, timeline.period_seconds
    blocks: list[Block] = [
        Chart(f"{counted}, every {period}", *times, pulls, stacked=True),
        Chart(f"{measure}, every {period}", *times, means, percent=clicks),
        *map(wording.heavy_user_text, figures.heavy_users),
        Note("An impression shows here once its window for rewards has ended. Times are in UTC."),
    ]
    return Section(title, blocks)


def steady_means(trend: Trend, timeline: Timeline) -> list[float | None]:
    """Without the periods in which the group had few pulls."""
    fewest = min(MIN_PULLS_DRAWN, max(timeline.total.pulls) / 10)
    return [m if n >= fewest else None for n, m in zip(trend.pulls, trend.mean, strict=True)]
