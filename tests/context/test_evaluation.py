import pytest

from tests.context.logs import ARMS, by_device, device, outcomes, trained
from upperhand.evaluation.evaluate import EvenSplit, FixedArm, Greedy, evaluate
from upperhand.log import table_of


def sharp(context, arm):
    return 0.9 if by_device(context, arm) > 0.2 else 0.05


@pytest.fixture(scope="module")
def log():
    return table_of(outcomes(device, sharp, 4000, seed=1))


@pytest.mark.parametrize("target", [FixedArm("a"), EvenSplit()])
def test_context_narrows_the_doubly_robust_interval(log, target):
    found, plain = (
        evaluate(own, target).estimates.dr for own in (log, log.drop_columns("context"))
    )
    assert found.low < (0.9 + 2 * 0.05) / 3 < found.high
    assert found.high - found.low < 0.8 * (plain.high - plain.low)


def test_the_target_model_chooses_by_context(log):
    _, model = trained(outcomes(device, sharp, 1000))
    found = evaluate(log, Greedy(model, 0)).estimates.dr
    assert found.low < 0.9 < found.high < 1


def test_a_run_tells_which_keys_matter_and_which_arm_wins_for_whom():
    def context(rng):
        return device(rng) | {"basket": round(rng.uniform(0, 200), 2)}

    def rate(own, arm):
        return by_device(own, arm) + 0.3 * (arm == "c" and own["basket"] > 150)

    insights = trained(outcomes(context, rate, 9000))[0].insights
    assert ([key for key, _ in insights.keys][:2], insights.usual_arm) == (
        ["device", "basket"],
        "c",
    )
    assert insights.personal_reward == pytest.approx(0.75 * 0.3 + 0.25 * 0.467, abs=0.03)
    best = {group.value: group.arm for group in insights.groups if group.key == "device"}
    assert best == dict(zip(("phone", "desk", "tablet"), ARMS, strict=True))
    *_, largest = (group for group in insights.groups if group.key == "basket")
    assert (largest.value[:6], largest.arm) == ("over 1", "c")
