"""The configuration: one TOML file, overridden by environment variables and secret files."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from upperhand import limits
from upperhand.errors import BadInput
from upperhand.policies import POLICIES

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_FIELDS = {
    "request": {"experiment", "id", "user", "arms", "exclude"},
    "impression": {"experiment", "id", "arm", "user", "propensity"},
    "reward": {"experiment", "id", "reward", "reward_id", "user", "arm"},
}


def parse_duration(text: object) -> float:
    """Seconds, from a number and a unit such as "10m"."""
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*([smhd])\s*", str(text))
    if not match or float(match[1]) == 0:
        raise ValueError('expected a positive number and s, m, h or d, such as "10m"')
    return float(match[1]) * _UNITS[match[2]]


class Address(NamedTuple):
    host: str
    port: int


def parse_address(text: str) -> Address:
    match = re.fullmatch(r"\[([0-9a-fA-F:.]+)\]:(\d{1,5})|([\w.-]+):(\d{1,5})", text)
    if not match or int(match[2] or match[4]) > 65535:
        raise ValueError('expected HOST:PORT, such as "127.0.0.1:9092"')
    return Address(match[1] or match[3], int(match[2] or match[4]))


def _checked_address(text: str) -> str:
    parse_address(text)
    return text


def _as_list(value: object) -> object:
    """An environment variable holds a list as `a,b` or as `["a", "b"]`."""
    return re.findall(r"[^\s,\"]+", value.strip("[]")) if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(parse_duration), Field(le=36500 * 86400)]
HostPort = Annotated[str, AfterValidator(_checked_address)]
HostPorts = Annotated[list[HostPort], NoDecode, BeforeValidator(_as_list)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Bound = Annotated[float, Field(ge=-limits.REWARD, le=limits.REWARD)]
FieldPath = Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+){0,15}$")]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )


class Kafka(Section):
    brokers: HostPorts = Field(["127.0.0.1:9092"], min_length=1, description="Bootstrap servers.")
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="As in other Kafka clients."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        "PLAIN", description="As in other Kafka clients."
    )
    sasl_username: str | None = Field(None, description="The SASL account.")
    sasl_password: SecretStr | None = Field(None, description="Its password.")
    ssl_ca_location: FilePath | None = Field(
        None, description="PEM file of the authorities to trust. Default: the system's."
    )
    ssl_certificate_location: FilePath | None = Field(None, description="Client certificate, PEM.")
    ssl_key_location: FilePath | None = Field(None, description="Its private key, PEM.")
    ssl_key_password: SecretStr | None = Field(None, description="The key's password.")
    partitions: int = Field(4, ge=1, le=1000, description="Of each topic that Upperhand creates.")
    fetch_wait: Duration = Field(
        "0.025s",
        validate_default=True,
        le=1,
        description="Longest wait to fill a batch of input. It saves CPU, and adds latency.",
    )

    @model_validator(mode="after")
    def _credentials_are_used(self) -> Self:
        uses_sasl = self.security_protocol.startswith("SASL")
        if uses_sasl and not (self.sasl_username and self.sasl_password):
            raise ValueError(f"{self.security_protocol} needs sasl_username and sasl_password")
        if not uses_sasl and (self.sasl_username or self.sasl_password):
            raise ValueError("SASL credentials need security_protocol SASL_SSL or SASL_PLAINTEXT")
        has_certificates = self.ssl_ca_location or self.ssl_certificate_location
        if has_certificates and not self.security_protocol.endswith("SSL"):
            raise ValueError("certificates need security_protocol SSL or SASL_SSL")
        return self


class Redis(Section):
    url: SecretStr = Field(
        SecretStr("redis://127.0.0.1:6379/0"), description="`rediss://` turns on TLS."
    )
    password: SecretStr | None = Field(None, description="Used when the URL has none.")
    cluster: bool = Field(False, description="The URL names a node of a Redis Cluster.")
    sentinels: HostPorts = Field([], description="Sentinels to ask for the primary's address.")
    sentinel_service: str = Field("mymaster", description="The primary's name in Sentinel.")
    sentinel_password: SecretStr | None = Field(None, description="The sentinels' own password.")
    ssl_ca_location: FilePath | None = Field(
        None, description="PEM file of the authorities to trust. Default: the system's."
    )
    ssl_certificate_location: FilePath | None = Field(None, description="Client certificate, PEM.")
    ssl_key_location: FilePath | None = Field(None, description="Its private key, PEM.")

    @field_validator("url")
    @classmethod
    def _has_a_known_scheme(cls, url: SecretStr) -> SecretStr:
        if not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("must start with redis://, rediss:// or unix://")
        # Otherwise the password's first part would be taken for the address, and shown in errors.
        if re.match(r"rediss?://[^/?#]*[/?#].*@", url.get_secret_value()):
            raise ValueError("percent-encode the /, ? or # in its password, or use redis.password")
        return url

    @model_validator(mode="after")
    def _settings_are_used(self) -> Self:
        has_certificates = self.ssl_ca_location or self.ssl_certificate_location
        if has_certificates and not self.url.get_secret_value().startswith("rediss://"):
            raise ValueError("certificates need a url that starts with rediss://")
        if self.cluster and self.sentinels:
            raise ValueError("cluster and sentinels exclude each other")
        return self


class Http(Section):
    bind: HostPort = Field("127.0.0.1:6066", description="The selector's address.")
    trainer_bind: HostPort = Field("127.0.0.1:6067", description="The trainer's address.")
    token: SecretStr | None = Field(
        None, min_length=1, description="Bearer token for `/v1`. Required off loopback."
    )
    deadline: Duration = Field(
        "0.25s",
        validate_default=True,
        description="How long `/v1/select` waits for Redis before it answers without it.",
    )


class Log(Section):
    level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The least severe level to print."
    )
    format: Literal["text", "json"] = Field("text", description="Of each line on standard error.")


class Arm(Section):
    name: Name
    unit_reward: float = Field(1.0, gt=0, le=limits.REWARD)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return value if isinstance(value, dict | Arm) else {"name": value}


class Experiment(Section):
    model_config = ConfigDict(validate_default=True)

    arms: Annotated[list[Arm], Field(min_length=1, max_length=limits.ARMS_IN_EXPERIMENT)] | None = (
        Field(
            None,
            description='Names, or for clicks `{ name = "d", unit_reward = 3 }`. '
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
    holdout: float = Field(0.0, ge=0, le=1, description="Share of users who get an even split.")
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


class Input(Section):
    kind: Literal["request", "impression", "reward"] = Field(description="What the messages are.")
    topic: TopicName = Field(description="An existing topic.")
    experiment: Name | None = Field(None, description="The experiment of every message.")
    where: dict[FieldPath, bool | int | str | list[int | str]] = Field(
        {}, description='Read only messages with these values: `{ "event.type" = "click" }`.'
    )
    fields: dict[str, FieldPath] = Field(
        {}, description='Where each field is found: `{ id = "context.decision" }`.'
    )

    @model_validator(mode="after")
    def _maps_known_fields(self) -> Self:
        if unknown := sorted(self.fields.keys() - _FIELDS[self.kind]):
            known = ", ".join(sorted(_FIELDS[self.kind]))
            raise ValueError(f"fields.{unknown[0]} is not a field of the {self.kind}: use {known}")
        return self


class Topics(NamedTuple):
    """The topics that Upperhand owns."""

    requests: str
    impressions: str
    rewards: str
    selections: str
    outcomes: str
    rejected: str
    control: str
    log: str
    models: str


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        extra="forbid",
        frozen=True,
        env_prefix="UPPERHAND_",
        env_nested_delimiter="__",
        hide_input_in_errors=True,
    )

    prefix: TopicName = Field("upperhand", description="Of topics, consumer groups and Redis keys.")
    data_dir: Path = Field(
        Path("./upperhand-data"), description="The trainer's cache: deleting it loses nothing."
    )
    retention: Duration = Field(
        "90d",  # type: ignore[assignment]
        description="How long the log is kept.",
    )
    max_open: int = Field(
        10_000_000, ge=1, description="Open decisions above which requests go unrecorded."
    )
    kafka: Kafka = Kafka()
    redis: Redis = Redis()
    http: Http = Http()
    log: Log = Log()
    inputs: list[Input] = []
    experiments: dict[Name, Experiment] = Field({}, max_length=limits.EXPERIMENTS)

    @property
    def topics(self) -> Topics:
        return Topics(*(f"{self.prefix}.{name}" for name in Topics._fields))

    @property
    def input_topics(self) -> list[str]:
        own = self.topics
        mapped = (source.topic for source in self.inputs)
        return list(dict.fromkeys([own.requests, own.impressions, own.rewards, *mapped]))

    def experiment(self, name: str) -> Experiment:
        if name not in self.experiments:
            known = ", ".join(list(self.experiments)[:20]) or "none"
            raise BadInput(f"unknown experiment {name!r}; the configuration has: {known}")
        return self.experiments[name]

    @model_validator(mode="after")
    def _inputs_are_sound(self) -> Self:
        for index, source in enumerate(self.inputs):
            if source.experiment is not None and source.experiment not in self.experiments:
                raise ValueError(f"inputs.{index}.experiment: {source.experiment!r} is unknown")
            if source.topic in self.topics:
                raise ValueError(f"inputs.{index}.topic: {source.topic} is Upperhand's own topic")
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        folder = os.environ.get("UPPERHAND_SECRETS_DIR")
        secrets = NestedSecretsSettingsSource(
            file_secret_settings,
            secrets_dir=folder,
            secrets_dir_missing="error",
            secrets_nested_delimiter="__",
        )
        return env_settings, secrets, init_settings


def load_config(path: Path | None = None) -> Config:
    """Reads `path`, else $UPPERHAND_CONFIG, else ./upperhand.toml."""
    path = path or Path(os.environ.get("UPPERHAND_CONFIG") or "upperhand.toml")
    try:
        with path.open("rb") as file:
            content = file.read(limits.CONFIG_BYTES + 1)
        if len(content) > limits.CONFIG_BYTES:
            raise BadInput(f"{path}: larger than {limits.CONFIG_BYTES} bytes")
        values = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise BadInput(
            f"cannot read the configuration {path}: {error.strerror}; name it with --config"
        ) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML in UTF-8: {error}") from None
    return make_config(values, source=str(path))


def make_config(values: dict[str, Any], source: str = "configuration") -> Config:
    # BaseSettings would take a key such as _env_file as an order to itself.
    if unknown := [key for key in values if key not in Config.model_fields]:
        raise BadInput(f"{source}: {unknown[0]}: unknown key")
    _refuse_near_misses()
    try:
        return Config(**values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling is the cause.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise BadInput(f"{source}: {'; '.join(map(_describe, problems[:3]))}") from None
    except SettingsError as error:
        raise BadInput(f"environment or secret files: {error}") from None


def _refuse_near_misses() -> None:
    """UPPERHAND_REDIS_URL would be passed over in silence, and the default server used."""
    for section in Kafka, Redis, Http, Log:
        for key in section.model_fields:
            if (name := f"UPPERHAND_{section.__name__}_{key}".upper()) in os.environ:
                right = f"UPPERHAND_{section.__name__}__{key}".upper()
                raise BadInput(f"{name}: unknown variable; write {right}, with two underscores")


def _describe(problem: ErrorDetails) -> str:
    plain = {"extra_forbidden": "unknown key", "missing": "required"}
    cause = plain.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    key = ".".join(map(str, problem["loc"]))
    return f"{key}: {cause}" if key else cause
