"""The named metrics of each arm, and what the guardrails did."""

from dataclasses import asdict
from typing import Any

from upperhand.config import Metric
from upperhand.evaluation import wording
from upperhand.reports.blocks import Block, Cell, Finding, Note, Phrase, Range, Section, Table
from upperhand.reports.sections.source import Source
from upperhand.reports.verdict import ARMS_LISTED


async def section(source: Source) -> Section | None:
    experiment, status = source.overview.experiment, source.overview.status
    if not experiment.metrics:
        return None
    blocks = _guardrails(status["arms"]) if status and experiment.guardrails else []
    if status and source.overview.total("pulls") >= source.figures.live:
        arms = status["arms"]
    else:
        arms = {name: asdict(arm) for name, arm in source.figures.arms.items()}
    shown = sorted(arms, key=lambda arm: -arms[arm]["pulls"])[:ARMS_LISTED]
    per = "user" if experiment.sticky else "impression"
    for name, metric in experiment.metrics.items():
        blocks.append(_introduction(name, metric))
        rows = [
            [arm, *_cells(arms[arm]["metrics"][name], metric)]
            for arm in shown
            if arms[arm]["pulls"] and name in arms[arm].get("metrics", ())
        ]
        blocks += [Table(["Arm", "Total", f"Per {per}"], rows)] if rows else []
        if lift := source.figures.metric_lifts.get(name):
            blocks.append(wording.metric_lift_text(lift, metric))
    note = "Each figure has its 95% confidence interval, and allows for when the arm was shown."
    return Section("Metrics", [*blocks, Note(note)])


def _guardrails(arms: dict[str, dict[str, Any]]) -> list[Block]:
    blocks: list[Block] = []
    for arm, row in arms.items():
        if row.get("paused_by"):
            sentence = Phrase("A guardrail paused {} for its {}.", arm, row["paused_by"])
            blocks += [Finding(sentence, "bad"), row["paused_reason"] or ""]
        elif row.get("suspected_by"):
            words = "Other arms get extra traffic until {} is known to be safe on {}."
            blocks.append(Finding(Phrase(words, arm, row["suspected_by"]), "wait"))
    return blocks[: 2 * ARMS_LISTED] or [Finding("No arm is paused by a guardrail.")]


def _introduction(name: str, metric: Metric) -> str:
    sentence = f"For {{}}, {metric.better} is better."
    if metric.tolerance is not None:
        sentence += f" An arm is paused if it is surely over {100 * metric.tolerance:g}% worse."
    return Phrase(sentence, name)


def _cells(figures: dict[str, float], metric: Metric) -> list[Cell]:
    clicks, total = metric.reward_type == "click", f"{figures['sum']:,.2f}".removesuffix(".00")
    if figures["mean"] is None:
        return [total, "-"]
    mean, low, high = figures["mean"], figures["low"], figures["high"]
    text = "{} ({} to {})".format(*(wording.reward_text(x, clicks) for x in (mean, low, high)))
    return [total, Range(text, mean, low, high)]
