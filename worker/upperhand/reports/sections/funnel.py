"""How many decisions reached each step."""

from upperhand.reports.blocks import Bar, Note, Section, Table
from upperhand.reports.sections.source import Source

_STEPS = {
    "selections": "Arms chosen",
    "pulls": "Impressions",
    "closed": "Impressions whose window has ended",
    "rewarded": "Of those, rewarded",
    "rated": "Of those, rated",
}


async def section(source: Source) -> Section:
    overview, figures = source.overview, source.figures
    rewarded = "rated" if overview.experiment.reward_type == "rating" else "rewarded"
    funnel, notes = {"closed": figures.live, rewarded: figures.rewarded}, []
    if status := overview.status:
        funnel = {step: overview.total(step) for step in ("selections", "pulls")} | funnel
        notes.append(f"Decisions still open: {status['open']:,}.")
        notes.append(f"Impressions and rewards that matched no decision: {status['unmatched']:,}.")
    if figures.unprompted:
        notes.append(f"Ratings with no decision: {figures.unprompted:,}.")
    if not (widest := max(funnel.values())):
        return Section("Funnel", ["Nothing has been counted yet.", *notes], {"funnel": funnel})
    rows = [(_STEPS[step], Bar(f"{count:,}", count / widest)) for step, count in funnel.items()]
    table = Table(("Step", "Count"), rows)
    return Section(
        "Funnel", [table, Note(" ".join(notes))] if notes else [table], {"funnel": funnel}
    )
