"""The history that was imported for each arm."""

from upperhand.evaluation.wording import reward_text
from upperhand.reports.blocks import Note, Section, Table
from upperhand.reports.sections.source import Source
from upperhand.reports.verdict import ARMS_LISTED


async def section(source: Source) -> Section | None:
    if not source.figures.imported:
        return None
    clicks = source.overview.arm_clicks
    arms = sorted(source.figures.arms.items(), key=lambda item: -item[1].imported_pulls)
    rows = [
        (name, f"{arm.imported_pulls:,}", reward_text(arm.imported_mean, clicks))
        for name, arm in arms[:ARMS_LISTED]
        if arm.imported_pulls
    ]
    headings = "Arm", "Impressions", "Conversion rate" if clicks else "Mean reward"
    note = Note("Imported history is the policy's first guess. It makes no verdict more certain.")
    return Section("Imported history", [Table(headings, rows), note])
