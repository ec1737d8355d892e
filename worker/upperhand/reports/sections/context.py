"""Which keys of the context matter, and which arm wins for whom."""

import msgspec

from upperhand.context.insights import Insights
from upperhand.control.follower import read_control
from upperhand.evaluation.wording import reward_text
from upperhand.reports.blocks import Bar, Block, Finding, Note, Phrase, Section, Table
from upperhand.reports.sections.source import Source

TITLE = "Context"


async def section(source: Source) -> Section | None:
    has_context = source.overview.experiment.context
    if not (has_context or source.figures.model):
        return None
    history = (await read_control(source.clients)).history(source.overview.name)
    if not (history.run and (insights := history.run.findings.insights)):
        if not has_context:
            return None
        blocks: list[Block] = [Finding("Context does not change what visitors are shown.", "wait")]
        if history.serving:
            blocks = []
        why = "No model has been trained yet."
        if history.run:
            why = f"The last training found: {history.run.findings.reason}."
        return Section(TITLE, [*blocks, why], {"context": None})

    blocks = _blocks(insights, source.overview.clicks)
    if history.serving != history.run.chosen:
        blocks.append("A rollback keeps this model from serving.")
    estimates = (
        f"These are the estimates of model {history.run.chosen}, which learned from "
        f"{history.run.findings.rows:,} impressions. Its training found: "
        f"{history.run.findings.reason}. Only a holdout measures the real gain."
    )
    return Section(TITLE, [*blocks, Note(estimates)], {"context": msgspec.to_builtins(insights)})


def _blocks(insights: Insights, clicks: bool) -> list[Block]:
    measure = "conversion rate" if clicks else "mean reward"
    usual = reward_text(insights.usual_reward, clicks)
    blocks: list[Block] = [Finding(Phrase("{} is best for everyone.", insights.usual_arm))]
    if insights.keys:
        (first, most), *_ = insights.keys
        sentence = (
            f"The best arm depends most on {{}}. Giving each visitor their own best arm should "
            f"raise the {measure} to {reward_text(insights.personal_reward, clicks)}, from "
            f"{usual} if all saw {{}}."
        )
        keys = [(key, Bar(reward_text(loss, clicks), loss / most)) for key, loss in insights.keys]
        groups = [
            (
                f"{group.key}: {group.value}",
                f"{group.share:.0%}",
                group.arm,
                reward_text(group.reward, clicks),
                reward_text(group.usual_reward, clicks),
            )
            for group in insights.groups
        ]
        headings = "Visitors", "Share", "Best arm", measure.capitalize(), "With one arm for all"
        blocks = [
            Finding(Phrase(sentence, first, insights.usual_arm), "good"),
            Table(("Key", f"{measure.capitalize()} lost if it were wrong"), keys),
            Table(headings, groups),
        ]
    if features := insights.features:
        names = ", ".join(["{}"] * len(features))
        blocks.append(Phrase(f"A new arm starts from the arms that share its {names}.", *features))
    return blocks
