"""The verdict in plain words, and the table of arms that bears it out."""

import math
from collections.abc import Iterator

from upperhand.evaluation.verdict import PULLS_TO_LEAD, Standing, Verdict
from upperhand.evaluation.wording import reward_text
from upperhand.reports.blocks import (
    Bar,
    Block,
    Cell,
    Finding,
    Note,
    Phrase,
    Range,
    Section,
    Table,
    Tagged,
)
from upperhand.reports.overview import Overview

ARMS_LISTED = 50

_BRIEFLY = {
    "no rival": "{} is the only arm",
    "too early": "{} leads; too early to be sure",
    "good enough": "{} is safe to choose",
    "winner": "{} is the best",
}

_SETTLED = {
    "winner": "There is no need to wait: the lead is too large to be luck. You can conclude now.",
    "good enough": "You can conclude now, with little to lose. Wait only if you need proof that "
    "this arm beats all the others.",
}


def verdict_section(verdict: Verdict, overview: Overview) -> Section:
    is_running = overview.stage.state == "running"
    blocks: list[Block] = [
        _headline(verdict, overview) if is_running else _ending(verdict, overview.stage.winner)
    ]
    if verdict.runner_up is not None:
        blocks += _lead(verdict, overview)
    if is_running:
        blocks += _advice(verdict, overview)
    text = " ".join(block.text if isinstance(block, Finding) else str(block) for block in blocks)
    return Section("Verdict", blocks, {"verdict": vars(verdict) | {"text": text}})


def arms_section(verdict: Verdict, overview: Overview) -> Section:
    if not verdict.arms:
        return Section("Arms", ["No arm has been shown yet."])
    reward_type, clicks = overview.experiment.reward_type, overview.arm_clicks
    trials, rows = sum(arm.trials for arm in verdict.arms), []
    for arm in verdict.arms[:ARMS_LISTED]:
        mean: Cell = "-"
        if known := arm.mean:
            value, low, high = (reward_text(x, clicks) for x in vars(known).values())
            mean = Range(f"{value} ({low} to {high})", *vars(known).values())
        competes = arm.state == "in_play" and verdict.state not in ("no data", "no rival")
        rows.append(
            [
                _name(arm, verdict, overview),
                f"{arm.trials:,} ({_portion(arm.trials / trials)})" if arm.trials else "0",
                _earned(arm, reward_type) if arm.users is None else f"{arm.pulls:,}",
                mean,
                Bar(_chance(arm.probability_best), arm.probability_best) if competes else "-",
            ]
        )
    earned = {"click": "Clicks", "amount": "Total", "rating": "Ratings"}[reward_type]
    counts = ("Users", "Impressions") if overview.unit == "user" else ("Impressions", earned)
    headings = "Arm", *counts, _mean_name(overview).capitalize(), "Chance of being best"
    blocks: list[Block] = [Table(headings, rows)]
    if len(verdict.arms) > ARMS_LISTED:
        blocks.append(
            f"These are the first {ARMS_LISTED} of {len(verdict.arms):,} arms. "
            "The JSON report lists them all."
        )
    return Section("Arms", [*blocks, Note(" ".join(_notes_on_arms(overview)))])


def _notes_on_arms(overview: Overview) -> Iterator[str]:
    yield f"Each {_mean_name(overview)} has its 95% confidence interval."
    yield (
        "It allows for when the arm was shown and to whom, so a sale or a quiet night favours "
        "none, and it can differ from the plain average."
    )
    if overview.experiment.sticky:
        yield "Users keep their arm, so each counts once, with all their visits."
    if overview.experiment.slate:
        yield "Each arm is rated as if it stood in the first position."
    if (overview.status or {}).get("open") and overview.experiment.reward_type != "rating":
        yield "The latest impressions may still earn a reward."


def brief_verdict(verdict: Verdict, overview: Overview) -> str:
    """A few words on a running experiment, for a list."""
    if verdict.leader is None:
        return "No results yet"
    if overview.is_personal:
        return Phrase("A model chooses; {} leads on average", verdict.leader)
    if overview.has_slates:
        return Phrase("{} heads the list", verdict.leader)
    return Phrase(_BRIEFLY[verdict.state], verdict.leader)


def _headline(verdict: Verdict, overview: Overview) -> Finding:
    if verdict.leader is None:
        return Finding("There are no results yet.")
    if verdict.state == "no rival":
        return Finding(Phrase("{} is the only arm in play.", verdict.leader))
    if overview.is_personal:
        sentence = "A model chooses an arm for each visitor. On average, {} leads."
        return Finding(Phrase(sentence, verdict.leader))
    if verdict.state == "winner":
        return Finding(Phrase("{} is the best arm.", verdict.leader), "good")
    if verdict.state == "good enough":
        within = _share(verdict.tolerance)
        sentence = f"{{}} is probably the best arm, or within {within} of the best."
        return Finding(Phrase(sentence, verdict.leader), "good")
    return Finding(Phrase("{} leads, but it is too early to be sure.", verdict.leader), "wait")


def _ending(verdict: Verdict, winner: str | None) -> Finding:
    if winner is None:
        return Finding("The experiment ended with no winner.")
    if verdict.leader not in (None, winner):
        sentence = "The experiment is over. Everybody now sees {}, although {} leads."
        return Finding(Phrase(sentence, winner, verdict.leader or ""))
    return Finding(Phrase("The experiment is over. Everybody now sees {}.", winner), "good")


def _lead(verdict: Verdict, overview: Overview) -> list[str]:
    """By how much, and how surely."""
    leader, second = verdict.arms[0], next(a for a in verdict.arms if a.arm == verdict.runner_up)
    assert leader.mean and second.mean and second.against_leader
    clicks, gap = overview.clicks, second.against_leader
    ours, theirs = leader.mean.value * leader.unit_reward, second.mean.value * second.unit_reward
    is_rate = clicks or overview.experiment.reward_type == "rating"
    claim = f"has a {_mean_name(overview)} of %s" if is_rate else f"earns %s per {overview.unit}"
    means = (
        f"{{}} {claim % reward_text(ours, clicks)}, against {reward_text(theirs, clicks)} for the "
        "next best, {}."
    )
    if overview.experiment.reward_type != "rating" and theirs > 0 and ours / theirs >= 1.001:
        means += f" That is {_share(ours / theirs - 1)} more."
    value, low, high = _alike([-x * (100 if clicks else 1) for x in (gap.value, gap.high, gap.low)])
    sureness = (
        f"Its chance of being the best is {_chance(leader.probability_best)}. Its lead is "
        f"{value}{' percentage points' * clicks} (95% confidence interval: {low} to {high})."
    )
    return [Phrase(means, leader.arm, second.arm), sureness]


def _advice(verdict: Verdict, overview: Overview) -> Iterator[str]:
    experiment = overview.experiment
    if verdict.state == "no data":
        yield "Wait: the verdict appears as soon as visitors have seen the arms."
    elif verdict.state == "no rival":
        yield "There is nothing to compare it with. Add an arm, or resume one."
    elif overview.is_personal:
        yield "Keep it running: concluding would show one arm to everybody, whatever suits them."
    elif overview.has_slates:
        yield "Keep it running: concluding would show one arm in place of the whole list."
    else:
        yield _SETTLED.get(verdict.state) or _wait(verdict, overview.unit)
        if experiment.context:
            yield "A model may yet learn from the context, and do better than any one arm."
    if experiment.caller_chooses:
        yield (
            "Your own rules choose the arms. An arm that they give to keener users looks better "
            "than it is."
        )
    elif experiment.conclude_within and not overview.stage.time:  # Reopening ends the rule.
        yield "If you do nothing, it concludes by itself once the evidence is firm."


def _wait(verdict: Verdict, unit: str) -> str:
    if verdict.more_trials is not None:
        return f"Wait: it will probably take at least {verdict.more_trials:,} more {unit}s."
    rivals = [arm for arm in verdict.arms[1:] if arm.state == "in_play"]
    if new := sum(arm.observed < PULLS_TO_LEAD for arm in rivals):
        return f"Wait: {'one arm has' if new == 1 else f'{new:,} arms have'} hardly been tried."
    return "Wait: there are too few results to say how long this will take."


def _name(arm: Standing, verdict: Verdict, overview: Overview) -> Cell:
    if arm.arm == overview.stage.winner:
        return Tagged(arm.arm, "winner", "good")
    if arm.state != "in_play":
        return Tagged(arm.arm, arm.state)
    if arm.arm == verdict.leader and verdict.state != "no rival":
        return Tagged(arm.arm, "leader", "wait" if verdict.state == "too early" else "good")
    return arm.arm


def _mean_name(overview: Overview) -> str:
    names = {"click": "conversion rate", "rating": "mean rating"}
    return names.get(overview.experiment.reward_type, f"amount per {overview.unit}")


def _earned(arm: Standing, reward_type: str) -> str:
    if reward_type == "amount":
        return f"{arm.reward_sum:,.2f}"
    return f"{arm.observed if reward_type == 'rating' else arm.reward_sum:,.0f}"


def _chance(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def _portion(share: float) -> str:
    return f"{share:.0%}" if 0.01 <= share <= 0.99 or share == 1 else f"{share:.1%}"


def _share(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def _alike(numbers: list[float]) -> list[str]:
    """With signs, and with the decimals that give the largest of them three digits."""
    decimals = max(2 - math.floor(math.log10(max(map(abs, numbers)) or 1)), 0)
    return [f"{number:+z,.{decimals}f}" for number in numbers]
