"""The sections on experiments."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, FiniteFloat, field_validator, model_validator

from upperhand.config.values import Bound, Duration, Name, Section
from upperhand.policies import POLICIES
from upperhand.runtime import limits

_Feature = bool | int | FiniteFloat | str | list[int | str]


class Arm(Section):
    """An entry of `arms`: a name, or a table with more."""

    name: Name
    unit_reward: float = Field(1.0, gt=0, le=limits.REWARD)
    features: dict[str, _Feature] | None = Field(None, max_length=limits.CONTEXT_KEYS)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return value if isinstance(value, dict | Arm) else {"name": value}


class Metric(Section):
    """An `[experiments.NAME.metrics.METRIC]` section."""

    reward_type: Literal["click", "amount"] = Field("click", description="`amount` needs `max`.")
    max: float | None = Field(None, gt=0, le=limits.REWARD, description="The cap on an amount.")
    better: Literal["higher", "lower"] = Field("higher", description="Which way is good.")
    tolerance: float | None = Field(
        None, ge=0, description="Pause an arm that is surely worse by more than this share."
    )

    @property
    def low(self) -> float:
        return 0.0

    @property
    def high(self) -> float:
        return 1.0 if self.max is None else self.max

    @model_validator(mode="after")
    def _fits_its_reward_type(self) -> Self:
        if self.reward_type == "amount" and self.max is None:
            raise ValueError('reward_type "amount" needs max')
        if self.reward_type == "click" and self.high != 1:
            raise ValueError('max does not apply to reward_type "click"')
        return self


class Experiment(Section):
    """An `[experiments.NAME]` section."""

    model_config = ConfigDict(validate_default=True)

    arms: Annotated[list[Arm], Field(min_length=1, max_length=limits.ARMS_IN_EXPERIMENT)] | None = (
        Field(
            None,
            description='Names, or tables such as `{ name = "d", features = { brand = "x" } }` '
            'and, for clicks, `{ name = "d", unit_reward = 3 }`. '
            "Omit it to take the arms from the messages.",
        )
    )
    count_on: Literal["impression", "selection"] = Field(
        description="What makes a pull. `selection` is for callers that send no impressions."
    )
    reward_type: Literal["click", "amount", "rating"] = Field(
        "click", description="`amount` needs `max`; `rating` needs `min` and `max`."
    )
    min: Bound | None = Field(None, description="The lowest rating.")
    max: Bound | None = Field(None, description="The highest rating, or the cap on an amount.")
    window: Duration = Field(
        "10m",  # type: ignore[assignment]
        description="How long a decision stays open.",
    )
    policy: str = Field("ucb", description="`ucb`, `ucb1`, `thompson` or `even`.")
    floor: float | None = Field(
        None, ge=0, le=1, description="Share of traffic spread evenly. Default: the policy's own."
    )
    half_life: Duration | None = Field(None, description="How fast old evidence fades.")
    history_weight: float = Field(
        1000, ge=0, description="The most pulls that an arm's imported history weighs."
    )
    holdout: float = Field(0.0, ge=0, le=1, description="Share of users who get the baseline.")
    baseline: Name = Field(
        "even",
        description="What the holdout gets: `even`, an arm, or `request` for its `default`.",
    )
    sticky: Duration | None = Field(
        None, description="A user keeps their arm until this long after their last request."
    )
    rewards_by: Literal["id", "user"] = Field(
        "id", description="With `user`, a reward may name a `user` in place of an `id`."
    )
    metrics: dict[Name, Metric] = Field(
        {}, max_length=limits.METRICS, description="What is measured besides the reward, by name."
    )
    slate: int | None = Field(
        None, ge=1, le=limits.SLATE, description="How many distinct arms a decision has at most."
    )
    context: bool | Annotated[list[Name], Field(max_length=limits.CONTEXT_KEYS)] = Field(
        False, description="`true` reads the messages' `context`. A list names the keys to use."
    )
    conclude_within: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Conclude once the leader is, 95% surely, within this share of the best arm.",
    )
    archive_after: Duration | None = Field(
        None, description="Archive the experiment after this long with no request or impression."
    )
    retire_after: Duration = Field(
        "30d",  # type: ignore[assignment]
        description="With no `arms`: retire an arm that no message has offered for this long.",
    )
    retrain_every: Duration = Field(
        "1h",  # type: ignore[assignment]
        description="How often the model is retrained.",
    )
    method: Literal["anchored", "unanchored", "damf", "ips", "naive"] = Field(
        "anchored", description="How the factorization is debiased."
    )

    @property
    def low(self) -> float:
        return 0.0 if self.min is None else self.min

    @property
    def high(self) -> float:
        return 1.0 if self.max is None else self.max

    @property
    def guardrails(self) -> dict[str, Metric]:
        return {name: own for name, own in self.metrics.items() if own.tolerance is not None}

    @property
    def caller_chooses(self) -> bool:
        """Whether this is shadow mode behind the caller's own rules."""
        return self.holdout == 1 and self.baseline == "request"

    @property
    def baseline_arm(self) -> str | None:
        return None if self.baseline in ("even", "request") else self.baseline

    @field_validator("policy")
    @classmethod
    def _is_registered(cls, policy: str) -> str:
        if policy not in POLICIES:
            raise ValueError(f"must be one of {', '.join(POLICIES)}")
        return policy

    @model_validator(mode="after")
    def _fits_its_reward_type(self) -> Self:
        needed = {"click": [], "amount": ["max"], "rating": ["min", "max"]}[self.reward_type]
        for key, value in {"min": self.min, "max": self.max}.items():
            if key in needed and value is None:
                raise ValueError(f'reward_type "{self.reward_type}" needs {key}')
            if key not in needed and value not in (None, {"min": 0, "max": 1}[key]):
                raise ValueError(f'{key} does not apply to reward_type "{self.reward_type}"')
        if self.high <= self.low:
            raise ValueError(f"max must be above {self.low:g}")
        seen = set()
        for arm in self.arms or []:
            if arm.name in seen:
                raise ValueError(f"arms lists {arm.name!r} twice")
            if arm.unit_reward != 1 and self.reward_type != "click":
                raise ValueError("unit_reward applies to clicks only")
            seen.add(arm.name)
        return self

    @model_validator(mode="after")
    def _features_fit_together(self) -> Self:
        if self.slate and (self.sticky or self.baseline != "even"):
            raise ValueError("sticky and baseline are for one arm, so they do not apply to a slate")
        if self.slate and self.conclude_within:
            raise ValueError("conclude_within keeps one arm, which cannot fill a slate")
        if self.rewards_by == "user" and self.reward_type == "rating":
            raise ValueError("rewards_by does not apply to ratings, which name a user and an arm")
        is_listed = self.arms is None or self.baseline in [arm.name for arm in self.arms]
        if self.baseline_arm and not is_listed:
            raise ValueError("baseline must be even, request or one of the arms")
        return self
