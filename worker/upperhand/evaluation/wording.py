"""A report's figures in words, the same for the terminal and the page."""

from upperhand.config import Metric
from upperhand.evaluation.comparison import HeavyUser
from upperhand.evaluation.lift import MIN_USERS, Lift
from upperhand.evaluation.report import ModelFigures


def reward_text(value: float | None, clicks: bool, sign: str = "") -> str:
    if value is None:
        return "-"
    if clicks:
        return f"{value:{sign}.2%}" if abs(value) >= 0.001 or not value else f"{value:{sign}.3%}"
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"


def baseline_text(baseline: str) -> str:
    names = {"even": "an even split", "request": "your own choice"}
    return names.get(baseline, f'always showing "{baseline}"')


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
        return ["It needs closed impressions both in and out of the holdout, on the same day."]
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
            f"A difference of this size would show after about {lift.more_pulls:,} more "
            "impressions, if new users keep coming."
        )
    return details


def per_text(per: str) -> str:
    return "user" if per == "user" else "impression"


def metric_lift_text(lift: Lift, metric: Metric) -> str:
    """What the policy does to a metric, against the holdout."""
    clicks = metric.reward_type == "click"
    policy, holdout = (reward_text(group.mean, clicks) for group in (lift.policy, lift.holdout))
    text = f"It is {policy} with the policy, and {holdout} in the holdout."
    if lift.low is None:
        return text
    is_good = (lift.difference > 0) == (metric.better == "higher")
    judged = "is better" if is_good else "is worse"
    judged = "could still be chance" if lift.verdict == "too early" else judged
    return f"{text} The difference is {_interval(lift, clicks)}, which {judged}."


def model_details(model: ModelFigures | None, clicks: bool) -> list[str]:
    if model is None:
        return ["No model has personalised an impression."]
    details = [
        f"Models personalised {model.personalised_pulls:,} impressions, {model.share:.0%} of "
        f"the policy's. The latest is version {model.versions[-1]}."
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
