"""The sections on Redis, HTTP and logging."""

import re
from typing import Literal, Self
from urllib.parse import parse_qsl

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from upperhand.config.values import Duration, HostPort, HostPorts, Origins, Section

_URL_OPTIONS = (
    *("db", "username", "password", "client_name"),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "health_check_interval"),
)
_TLS_OPTIONS = (
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
)


class Redis(Section):
    """The `[redis]` section."""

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
    def _is_usable(cls, url: SecretStr) -> SecretStr:
        if not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("must start with redis://, rediss:// or unix://")
        # Otherwise the password's first part would be taken for the address, and shown in errors.
        if re.match(r"rediss?://[^/?#]*[/?#].*@", url.get_secret_value()):
            raise ValueError("percent-encode the /, ? or # in its password, or use redis.password")
        place, _, query = url.get_secret_value().strip().partition("?")
        # The client would take any other path for database 0, and crash on any other option.
        if re.match(r"rediss?://[^/]*/(?!\d*/?$)", place):
            raise ValueError("its path must be a database's number, such as /0")
        options = _URL_OPTIONS + (_TLS_OPTIONS if place.startswith("rediss") else ())
        if any(name not in options for name, _ in parse_qsl(query)):
            raise ValueError(f"after ? it takes only {', '.join(options)}; TLS is rediss://")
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
    """The `[http]` section."""

    bind: HostPort = Field("127.0.0.1:6066", description="The selector's address.")
    trainer_bind: HostPort = Field("127.0.0.1:6067", description="The trainer's address.")
    token: SecretStr | None = Field(
        None, min_length=1, description="Bearer token for `/v1`. Required off loopback."
    )
    admin_token: SecretStr | None = Field(
        None,
        min_length=1,
        description="For the admin routes and the console. Without it they are off, "
        "unless `bind` is loopback and `token` is not set.",
    )
    origins: Origins = Field(
        [], description="The web origins that may call `/v1/track`. Selections then get a `ticket`."
    )
    metric_experiments: int = Field(
        100, ge=0, description="How many experiments have series of their own at `/metrics`."
    )
    deadline: Duration = Field(
        "0.25s",
        validate_default=True,
        description="How long `/v1/select` waits for Redis before it answers without it.",
    )

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if self.admin_token and self.admin_token == self.token:
            raise ValueError("admin_token must differ from token, which every caller has")
        return self


class Log(Section):
    """The `[log]` section, on what the process prints."""

    level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The least severe level to print."
    )
    format: Literal["text", "json"] = Field("text", description="Of each line on standard error.")
