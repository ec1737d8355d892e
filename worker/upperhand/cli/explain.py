"""`upperhand explain`"""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from upperhand.cli.period import SinceOption, UntilOption, parse_period
from upperhand.cli.shared import (
    ConfigOption,
    ExperimentArgument,
    JsonOption,
    out,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from upperhand.messages import Outcome, Selection
    from upperhand.reports.explain import Story
    from upperhand.reports.influences import Influences

STATES = {
    "open": "is open",
    "closed": "has closed",
    "never shown": "has no outcome, since nothing showed it within its window",
    "not recorded": "was answered, but not recorded",
    "no decision": "was never opened, though messages name it",
}


def explain(
    experiment: ExperimentArgument,
    id_: Annotated[str, typer.Argument(metavar="ID", show_default=False)],
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Tell what one decision selected, why, and what feedback came. ID may be an order's too."""
    import asyncio

    import msgspec

    from upperhand.config import load_config
    from upperhand.reports import explain as operation
    from upperhand.streaming.clients import KafkaClients

    period = parse_period(since, until)
    story = asyncio.run(
        operation.explain(KafkaClients(load_config(config)), experiment, id_, period)
    )
    if as_json:
        print_json(msgspec.to_builtins(story))
    else:
        for line in _lines(story):
            out.print(printable(line), soft_wrap=True)


def _lines(story: "Story") -> list[str]:
    steps = []
    for event in story.events:
        fields = {
            key: value for key, value in event.message.items() if key not in ("experiment", "id")
        }
        text = f"{event.kind} {json.dumps(fields, ensure_ascii=False)}".removesuffix(" {}")
        if event.rejected:
            text += f", rejected: {event.rejected}"
        elif event.late and event.kind != "request":
            text += ", too late to count"
        steps.append((event.time, text))
    for order in story.orders:
        fields = {key: value for key, value in order.reward.message.items() if key != "experiment"}
        receiver = "this decision" if order.decision == story.id else f"decision {order.decision}"
        text = f"reward {json.dumps(fields, ensure_ascii=False)}, which went to {receiver}"
        steps.append((order.reward.time, text if order.decision else "an unmatched reward"))
    if earlier := story.kept_from:
        steps.append(
            (earlier.time, f"the user was last given {earlier.arm}, in decision {earlier.id}")
        )
    if story.selection:
        steps.append((story.selection.time, _selected(story.selection)))
    if story.closes:
        steps.append((story.closes, "the window ends"))
    lines = [f"Decision {story.id} of {story.experiment} {STATES[story.state]}."]
    lines += [f"{_clock(time)}  {text}" for time, text in sorted(steps, key=lambda step: step[0])]
    for outcome in story.places or filter(None, [story.outcome]):
        lines.append(_closed(outcome, told=story.selection is not None))
    if story.influences:
        lines += _influences(story.influences)
    if story.earlier_outcomes:
        lines.append(f"Earlier decisions with this id: {story.earlier_outcomes}. Use --until.")
    return lines


def _influences(found: "Influences") -> list[str]:
    lines = [f"In this context model {found.model} expects {found.expected_reward:.3g} of the arm."]
    for key in found.keys:
        value = "absent" if key.value is None else json.dumps(key.value, ensure_ascii=False)
        lines.append(
            f"  {key.key} {value}: {key.arm:.2f} times the usual for this arm, "
            f"and {key.others:.2f} for the others"
        )
    return lines


def _selected(selection: "Selection") -> str:
    because = f" ({selection.reason})" if selection.reason else ""
    if selection.arm is None:
        return f"no arm was selected{because}"
    if selection.slate:
        places = ", ".join(f"{p.arm} (probability {p.propensity:.4g})" for p in selection.slate)
        return f"selected {places}, by {selection.policy}{because}"
    return f"selected {selection.arm}{_how(selection)}{because}"


def _how(choice: "Selection | Outcome") -> str:
    text = f" for {choice.user}" if choice.user else ""
    if choice.sticky:
        return f"{text}, who keeps that arm because the experiment is sticky"
    if choice.policy == "baseline":
        return f"{text} as the baseline, where the policy would have shown {choice.suggested}"
    if choice.propensity:
        text += f" with probability {choice.propensity:.4g}"
    if choice.eligible:
        text += f" among {choice.eligible:,} arms"
    if choice.policy:
        text += ", by the holdout's even split" if choice.holdout else f", by {choice.policy}"
    if choice.model:
        text += f" and model {choice.model}"
    if choice.affinity is not None:
        text += (
            f", which put this visitor's taste for it at {choice.affinity:.2f} times the average"
        )
    return text


def _closed(outcome: "Outcome", told: bool) -> str:
    text = f"Outcome: {outcome.arm} was shown"
    if outcome.position:
        text += f" in position {outcome.position}"
    if outcome.selected:
        text += f" instead of {outcome.selected}"
    if not told:
        text += _how(outcome)
    text += (
        ", and was never rated." if outcome.reward is None else f", and earned {outcome.reward:g}."
    )
    if outcome.metrics:
        text += f" Metrics: {', '.join(f'{name} {n:g}' for name, n in outcome.metrics.items())}."
    return text + " It was imported." * outcome.imported


def _clock(time: datetime) -> str:
    return time.isoformat(" ", "milliseconds").replace("+00:00", "Z")
