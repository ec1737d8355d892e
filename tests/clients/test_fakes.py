"""The fakes that users put in their own unit tests."""

import pytest

from upperhand_client import Refused, Unavailable


@pytest.fixture
def fake(language):
    return language.fake({"banner": "b", "shelf": ["x", "y", "z"]})


def test_a_fake_gives_its_arm_and_keeps_what_it_is_told(fake):
    decision = fake.select("banner", user="u1", context={"country": "NL"})
    fake.impression(decision)
    fake.reward(decision, 19.5, metric="revenue")
    named = {"experiment": "banner", "id": "decision-1"}
    assert (decision.arm, list(decision.slate)) == ("b", ["b"])
    assert fake.requests == [named | {"user": "u1", "context": {"country": "NL"}}]
    assert fake.impressions == [named]
    assert fake.rewards == [named | {"reward": 19.5, "metric": "revenue"}]
    assert fake.flush()


def test_a_fake_heeds_the_eligible_arms_and_the_count(fake):
    assert list(fake.select("shelf", exclude=["x"], count=1).slate) == ["y"]
    assert [entry.arm for entry in fake.rank("shelf", arms=["z", "x"]).arms] == ["x", "z"]
    decision = fake.select("banner", exclude=["b"])
    assert (decision.arm, decision.reason) == (None, "no_eligible_arm")


def test_a_fake_can_play_an_outage(fake):
    fake.available = False
    decision = fake.select("banner", fallback="a")
    assert (decision.arm, decision.reason, fake.impressions) == ("a", "fallback", [])
    fake.impression(decision)
    fake.reward(decision)
    assert fake.impressions == [{"experiment": "banner", "id": decision.id, "arm": "a"}]
    assert fake.rewards == [{"experiment": "banner", "id": decision.id}]
    with pytest.raises(Unavailable):
        fake.rank("shelf")


def test_a_fake_refuses_what_the_real_client_or_the_service_would(fake):
    with pytest.raises(Refused, match="unknown experiment 'typo'"):
        fake.select("typo")
    with pytest.raises(TypeError, match="list of arms"):
        fake.select("banner", exclude="b")
