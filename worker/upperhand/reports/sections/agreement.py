"""How often the policy would have shown what the baseline did."""

from upperhand.reports.blocks import Bar, Block, Cell, Finding, Note, Section, Table
from upperhand.reports.sections.source import Source
from upperhand.reports.verdict import ARMS_LISTED


async def section(source: Source) -> Section | None:
    if not (found := source.figures.agreement):
        return None
    finding = Finding(
        f"The policy agrees with the baseline in {found.share:.0%} of {found.pulls:,} held-out "
        f"impressions, and in {found.latest_share:.0%} of the latest tenth."
    )
    rows: list[list[Cell]] = []
    for arm in list(found.suggested | found.shown)[:ARMS_LISTED]:
        shares = (counts.get(arm, 0) / found.pulls for counts in (found.shown, found.suggested))
        rows.append([arm, *(Bar(f"{share:.0%}", share) for share in shares)])
    table = Table(("Arm", "Shown by the baseline", "Suggested by the policy"), rows)
    text = "Agreement is neither a gain nor a loss: nobody saw an arm that was only suggested."
    if source.overview.experiment.caller_chooses:
        text += " If your rules give an arm to keener users, that arm also looks better than it is."
    blocks: list[Block] = [finding]
    if found.drawn:
        blocks.append(
            f"{found.drawn:,} of them got an even draw, because the baseline's arm was missing, "
            "unknown, paused or not eligible. They count for the holdout in the lift."
        )
    return Section("Agreement", [*blocks, table, Note(text)])
