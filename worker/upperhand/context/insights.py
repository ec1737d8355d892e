"""What a context model has learned, in a form small enough to keep with its training run."""

import msgspec


class Group(msgspec.Struct, frozen=True):
    """The visitors who have some value of one key, and the arm that suits them best."""

    key: str
    value: str
    share: float
    """Of all pulls."""
    arm: str
    reward: float
    """What the model expects of that arm in this group."""
    usual_reward: float
    """What it expects here of the arm that is best over all."""


class Insights(msgspec.Struct, frozen=True):
    """All of its rewards are the model's own estimates, for one pull."""

    usual_arm: str
    """The arm that is best over all."""
    usual_reward: float
    personal_reward: float
    """If everyone got the arm that is best for them."""
    keys: list[tuple[str, float]]
    """The keys that matter most, each with the reward that is lost if its values are shuffled."""
    groups: list[Group]
    features: list[str]
    """The arms' features that it uses."""
