"""Whether the policy earns more than the holdout."""

from upperhand.evaluation import wording
from upperhand.reports.blocks import Block, Chart, Finding, Note, Section, Series, Tone
from upperhand.reports.sections.source import Source
from upperhand.reports.sections.traffic import steady_means

_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "too early": "wait"}


async def section(source: Source) -> Section:
    lift, timeline, overview = source.figures.lift, source.figures.timeline, source.overview
    blocks: list[Block] = [
        Finding(wording.verdict(lift), _TONES[lift.verdict] if lift else "plain"),
        *wording.lift_details(lift, overview.experiment.holdout, overview.clicks),
    ]
    if lift and timeline:
        series = [
            Series("Policy", steady_means(timeline.policy, timeline)),
            Series("Holdout", steady_means(timeline.holdout, timeline), muted=True),
        ]
        measure = "Conversion rate" if overview.clicks else "Reward per impression"
        title = f"{measure}, every {wording.period_text(timeline.period_seconds)}"
        times = timeline.starts, timeline.period_seconds
        blocks.append(Chart(title, *times, series, percent=overview.clicks))
    note = (
        "The policy is Upperhand's own choice of arms. The holdout is a share of users who get the "
        "baseline in its place, and the lift is the difference between the two."
    )
    return Section("Lift", [*blocks, Note(note)])
