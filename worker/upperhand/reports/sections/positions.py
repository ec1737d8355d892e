"""What each position of a slate earns, and the arms that belong in them."""

from collections.abc import Sequence

from upperhand.config import Experiment
from upperhand.evaluation.positions import POSITION_COLUMNS, Positions
from upperhand.evaluation.wording import reward_text
from upperhand.policies import Counter
from upperhand.reports.blocks import Bar, Block, Cell, Finding, Note, Section, Table
from upperhand.reports.sections.source import Source

FEWEST_REWARDED = 30  # impressions a position, below which the bias is mostly the first guess


def columns(experiment: Experiment) -> tuple[str, ...]:
    return POSITION_COLUMNS if experiment.slate else ()


async def section(source: Source) -> Section | None:
    overview = source.overview
    ratings = overview.experiment.reward_type == "rating"
    if not (positions := Positions.of(source.log, ratings)):
        return None
    clicks, bias, best = overview.arm_clicks, positions.bias, _best_arms(source)
    figures: dict[str, Sequence[float]] = {
        "pulls": list(map(int, positions.total(Counter.PULLS))),
        "observed": list(map(int, positions.total(Counter.OBSERVED))),
        "reward_sums": positions.total(Counter.REWARD_SUM),
    }
    rows: list[list[Cell]] = [
        [
            str(at + 1),
            f"{pulls:,}",
            reward_text(total / observed if observed else None, clicks),
            Bar(f"{bias[at]:.0%}", bias[at] / max(bias)),
            best[at] if at < len(best) else "",
        ]
        for at, (pulls, observed, total) in enumerate(zip(*figures.values(), strict=True))
    ]
    mean = "Conversion rate" if clicks else "Mean reward"
    headings = ["Position", "Impressions", mean, "Position's effect", "Best arm so far"]
    blocks: list[Block] = [Table(headings, rows)]
    if ratings:
        blocks.append(Note("A position is taken to have no effect on a rating."))
    elif len(bias) > 1:
        rewarded = int((source.log["reward"].to_numpy() > 0).sum())
        finding = Finding(
            f"An arm that is seen in position {len(bias)} earns {bias[-1]:.0%} of what it would in "
            "position 1."
        )
        if rewarded < FEWEST_REWARDED * len(bias):
            finding = Finding("It is too early to say how much the position matters.", "wait")
        note = Note(
            "The effect compares the same arms in different positions. Each arm's own estimate is "
            "for position 1, wherever it was shown."
        )
        blocks = [finding, *blocks, note]
    return Section("Positions", blocks, {"positions": figures | {"bias": bias}})


def _best_arms(source: Source) -> list[str]:
    """By the lower end of their intervals, so that a few lucky impressions earn no place."""
    units = {arm.name: arm.unit_reward for arm in source.overview.experiment.arms or ()}
    states = source.overview.status["arms"] if source.overview.status else {}
    worth = {
        name: arm.compared.mean.low * units.get(name, 1.0)
        for name, arm in source.figures.arms.items()
        if arm.compared and states.get(name, {}).get("state", "in_play") == "in_play"
    }
    return sorted(worth, key=worth.__getitem__, reverse=True)
