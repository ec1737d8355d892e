"""The sections that follow the verdict and the arms, in both reports and in the console."""

from upperhand.reports.sections import (
    agreement,
    context,
    funnel,
    imported,
    lift,
    metrics,
    model,
    positions,
    traffic,
)
from upperhand.reports.sections.source import Maker

SECTIONS = (
    Maker(metrics.section),
    Maker(positions.section, positions.columns),
    Maker(traffic.section),
    Maker(lift.section),
    Maker(agreement.section),
    Maker(model.section),
    Maker(context.section),
    Maker(imported.section),
    Maker(funnel.section),
)
