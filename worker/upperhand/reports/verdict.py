"""The verdict in plain words, and the table of arms that bears it out."""

from upperhand.evaluation.verdict import Standing, Verdict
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
_MEAN = {"click": "conversion rate", "amount": "amount per impression", "rating": "mean rating"}

_BRIEFLY = {
    "no rival": "{} is the only arm",
    "too early": "{} leads; too early to be sure",
    "good enough": "{} is safe to choose",
    "winner": "{} is the best",
}


def verdict_section(verdict: Verdict, overview: Overview) -> Section:
    status, stage = overview.status or {}, overview.stage
    winner, ended = stage.winner, stage.state != "running"
    blocks: list[Block] = [_ending(verdict, winner) if ended else _headline(verdict)]
    if verdict.runner_up is not None:
        blocks += _lead(verdict, overview)
    if not ended:
        blocks.append(_advice(verdict))
    if not ended and overview.experiment.conclude_within and not stage.time:  # not reopened
        blocks.append("If you do nothing, it concludes by itself once the evidence is firm.")
    if not ended and status.get("model") and verdict.runner_up is not None:
        blocks.append(
            "A model is choosing arms for each user. These figures are for the average user, and "
            "concluding would show one arm to everybody."
        )
    text = " ".join(block.text if isinstance(block, Finding) else str(block) for block in blocks)
    return Section("Verdict", blocks, {"verdict": vars(verdict) | {"text": text}})


def arms_section(verdict: Verdict, overview: Overview) -> Section:
    if not verdict.arms:
        return Section("Arms", ["No arm has been shown yet."])
    reward_type, clicks = overview.experiment.reward_type, overview.arm_clicks
    pulls, rows = sum(arm.pulls for arm in verdict.arms), []
    for arm in verdict.arms[:ARMS_LISTED]:
        mean: Cell = "-"
        if known := arm.mean:
            value, low, high = (reward_text(x, clicks) for x in vars(known).values())
            mean = Range(f"{value} ({low} to {high})", *vars(known).values())
        competes = arm.state == "in_play" and verdict.leader is not None
        rows.append(
            [
                _name(arm, verdict, overview),
                f"{arm.pulls:,} ({arm.pulls / pulls:.0%})" if pulls else "0",
                _earned(arm, reward_type),
                mean,
                Bar(_chance(arm.probability_best), arm.probability_best) if competes else "-",
            ]
        )
    earned = {"click": "Clicks", "amount": "Total", "rating": "Ratings"}[reward_type]
    headings = "Arm", "Impressions", earned, _measure(overview).capitalize(), "Chance of being best"
    blocks: list[Block] = [Table(headings, rows)]
    if len(verdict.arms) > ARMS_LISTED:
        blocks.append(
            f"These are the first {ARMS_LISTED} of {len(verdict.arms):,} arms. "
            "The JSON report lists them all."
        )
    note = (
        f"Each {_measure(overview)} has its 95% confidence interval. Arms are compared over the "
        "times when they were shown together, so a sale or a quiet night favours none."
    )
    if overview.experiment.sticky:
        note += " Users keep their arm, so each counts once, with all their visits."
    return Section("Arms", [*blocks, Note(note)])


def brief_verdict(verdict: Verdict | None, winner: str | None) -> str:
    """A few words, for a list of experiments."""
    if winner is not None:
        return Phrase("{} won", winner)
    if verdict is None:
        return "Open it to see"
    if verdict.leader is None:
        return "No results yet"
    return Phrase(_BRIEFLY[verdict.state], verdict.leader)


def _measure(overview: Overview) -> str:
    measure = _MEAN[overview.experiment.reward_type]
    if overview.experiment.sticky:
        return measure.removesuffix(" per impression") + " per user"
    return measure


def _headline(verdict: Verdict) -> Finding:
    if verdict.leader is None:
        return Finding("There are no results yet.")
    if verdict.state == "winner":
        return Finding(Phrase("{} is the best arm.", verdict.leader), "good")
    if verdict.state == "good enough":
        sentence = (
            f"{{}} is probably the best arm, or within {_share(verdict.tolerance)} of the best."
        )
        return Finding(Phrase(sentence, verdict.leader), "good")
    if verdict.state == "no rival":
        return Finding(Phrase("{} is the only arm in play.", verdict.leader))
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
    reward_type, clicks, gap = (
        overview.experiment.reward_type,
        overview.clicks,
        second.against_leader,
    )
    ours, theirs = leader.mean.value * leader.unit_reward, second.mean.value * second.unit_reward
    per = "user" if overview.experiment.sticky else "impression"
    measure = _measure(overview) if clicks == overview.arm_clicks else f"reward per {per}"
    article = "an" if measure[0] == "a" else "a"
    means = (
        f"{{}} has {article} {measure} of {reward_text(ours, clicks)}, against "
        f"{reward_text(theirs, clicks)} for the next best, {{}}."
    )
    if reward_type != "rating" and theirs > 0 and ours / theirs >= 1.001:
        means += f" That is {_share(ours / theirs - 1)} more."
    value, low, high = (
        reward_text(0.0 - x, clicks, "+").removesuffix("%") for x in (gap.value, gap.high, gap.low)
    )
    sureness = (
        f"Its chance of being the best is {_chance(leader.probability_best)}. Its lead is "
        f"{value}{' percentage points' * clicks} (95% confidence interval: {low} to {high})."
    )
    return [Phrase(means, leader.arm, second.arm), sureness]


def _advice(verdict: Verdict) -> str:
    if verdict.state == "no data":
        return "Wait: the verdict appears as soon as visitors have seen the arms."
    if verdict.state == "no rival":
        return "There is nothing to compare it with. Add an arm, or resume one."
    if verdict.state == "winner":
        return "There is no need to wait: the lead is too large to be luck. You can conclude now."
    if verdict.state == "good enough":
        return (
            "You can conclude now, with little to lose. Wait only if you need proof that this arm "
            "beats all the others."
        )
    if verdict.more_pulls is None:
        return "Wait: there are too few results to say how long this will take."
    return f"Wait: it will probably take at least {verdict.more_pulls:,} more impressions."


def _name(arm: Standing, verdict: Verdict, overview: Overview) -> Cell:
    if arm.arm == overview.stage.winner:
        return Tagged(arm.arm, "winner", "good")
    if arm.state != "in_play":
        return Tagged(arm.arm, arm.state)
    if arm.arm == verdict.leader and verdict.state != "no rival":
        return Tagged(arm.arm, "leader", "wait" if verdict.state == "too early" else "good")
    return arm.arm


def _earned(arm: Standing, reward_type: str) -> str:
    if reward_type == "amount":
        return f"{arm.reward_sum:,.2f}"
    return f"{arm.observed if reward_type == 'rating' else arm.reward_sum:,.0f}"


def _chance(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def _share(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
