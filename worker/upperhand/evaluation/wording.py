"""A report's figures in words, the same for the terminal and the page."""

from upperhand.config import Metric
from upperhand.evaluation.agreement import Agreement
from upperhand.evaluation.comparison import Comparison, HeavyUser
from upperhand.evaluation.lift import MIN_USERS, Lift
from upperhand.evaluation.report import ModelFigures


def reward_text(value: float | None, clicks: bool, sign: str = "") -> str:
    if value is None:
        return "-"
    if clicks:
        return f"{value:{sign}.2%}" if abs(value) >= 0.001 or not value else f"{value:{sign}.3%}"
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"


def baseline_text(baseline: str) -> str:
    """An arm's name is the user's own text."""
    names = {"even": "an even split", "request": "your own choice"}
    return names.get(baseline, f"always showing {baseline}")


def verdict(lift: Lift | None) -> str:
    if lift is None:
        return "No lift can be measured yet."
    if lift.verdict == "too early":
        return "It is too early to say whether the policy pays."
    by = "" if lift.relative is None else f" about {abs(lift.relative):.1%}"
    way = "more" if lift.difference > 0 else "less"
    return f"The policy earns{by} {way} than {baseline_text(lift.baseline)}."


def lift_details(lift: Lift | None, holdout: float, clicks: bool) -> list[str]:
    if lift is None and holdout == 0:
        return ["Set holdout, for example to 0.1, to keep some users on the baseline."]
    if lift is None and holdout == 1:
        return [
            "This is shadow mode: everyone gets the baseline. Only a random share of users on the "
            "policy can prove a gain, so lower holdout, for example to 0.9, to measure one."
        ]
    if lift is None:
        return ["It needs closed pulls both in and out of the holdout, on the same day."]
    details = [
        f"{name}: {reward_text(group.mean, clicks)} per {per_text(lift.per)}, "
        f"from {group.pulls:,} impressions of {group.users:,} users."
        for name, group in (("Policy", lift.policy), ("Holdout", lift.holdout))
    ]
    if lift.low is None:
        details.append(f"An interval needs {MIN_USERS} users in each group, and rewards that vary.")
    else:
        details.append(
            f"Difference: {_interval(lift, clicks)}. This 95% confidence interval holds however "
            "often you look, and allows for repeat visitors."
        )
    if lift.more_pulls:
        details.append(
            f"A difference of this size would show after about {lift.more_pulls:,} more pulls, "
            "if new users keep coming."
        )
    return details


def per_text(per: str) -> str:
    return "user" if per == "user" else "impression"


def agreement_details(agreement: Agreement | None) -> list[str]:
    if agreement is None:
        return []
    arm, count = next(iter(agreement.suggested.items()))
    return [
        f"The policy would have shown the same arm as the baseline in {agreement.share:.0%} of "
        f"{agreement.pulls:,} held-out impressions, and in {agreement.latest_share:.0%} of the "
        f"latest tenth. It suggested {arm} most often, in {count / agreement.pulls:.0%}.",
        "Agreement is not a gain or a loss: nobody saw the arms that were only suggested.",
    ]


def metric_lift_text(name: str, lift: Lift | None, metric: Metric) -> str | None:
    """What the policy does to a metric, against the holdout."""
    if lift is None:
        return None
    clicks = metric.reward_type == "click"
    policy, holdout = (reward_text(group.mean, clicks) for group in (lift.policy, lift.holdout))
    text = f"{name}: {policy} under the policy, and {holdout} in the holdout."
    if lift.low is None:
        return text
    is_good = (lift.difference > 0) == (metric.better == "higher")
    judged = "is better" if is_good else "is worse"
    judged = "could still be chance" if lift.verdict == "too early" else judged
    return f"{text} The difference is {_interval(lift, clicks)}, which {judged}."


def model_details(model: ModelFigures | None, clicks: bool) -> list[str]:
    if model is None:
        return ["No model has personalised a pull."]
    details = [
        f"Models personalised {model.personalised_pulls:,} pulls, {model.share:.0%} of the "
        f"policy's. The latest is version {model.versions[-1]}."
    ]
    if model.expected_gain is not None:
        details.append(
            f"Their hopeful forecast: {model.expected_gain:+.1%} over the same arms for anyone."
        )
    if model.gain is None or model.gain.low is None:
        return [*details, "Measuring that needs more users in a holdout."]
    doubt = ", which could still be chance" if model.gain.verdict == "too early" else ""
    measured = _interval(model.gain, clicks)
    return [*details, f"Measured against the holdout on the same arms: {measured}{doubt}."]


def comparison_cells(compared: Comparison | None, clicks: bool) -> tuple[str, str]:
    """An arm's gap to the leader with its interval, and its chance of being the best."""
    if compared is None:
        return "-", "-"
    chance, gap = f"{compared.probability_best:.0%}", compared.against_leader
    if gap is None:
        return "leader", chance
    value, low, high = (
        reward_text(x, clicks, "+").removesuffix("%") for x in (gap.value, gap.low, gap.high)
    )
    return f"{value} ({low} to {high})", chance


def comparison_note(clicks: bool) -> str:
    unit = "in percentage points" if clicks else "in reward per impression"
    return (
        f"The gap to the leader is {unit}, with its 95% confidence interval. It compares arms "
        "over the times when they were shown together, so it can differ from the gap in means."
    )


def heavy_user_text(heavy: HeavyUser) -> str:
    return (
        f"Heavy user {heavy.user or '(name erased)'} had {heavy.pulls:,} impressions, "
        f"{heavy.share:.1%} of all. They count as {heavy.counted_pulls:,.0f} in comparing the arms."
    )


def period_text(seconds: int) -> str:
    units = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
    count, unit = next((seconds // size, unit) for size, unit in units if seconds >= size)
    return unit if count == 1 else f"{count} {unit}s"


def _interval(lift: Lift, clicks: bool) -> str:
    difference, low, high = (
        reward_text(value, clicks, "+").removesuffix("%")
        for value in (lift.difference, lift.low, lift.high)
    )
    return f"{difference}{' percentage points' * clicks} per {per_text(lift.per)} ({low} to {high})"
