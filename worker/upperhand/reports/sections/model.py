"""What the models did, and what they gained."""

from upperhand.evaluation import wording
from upperhand.reports.blocks import Section
from upperhand.reports.sections.source import Source


async def section(source: Source) -> Section | None:
    if source.figures.model is None:
        return None
    details = wording.model_details(source.figures.model, source.overview.clicks)
    return Section("Personalisation", details)
