"""The section on Kafka."""

import os
import re
from contextlib import suppress
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, FilePath, SecretStr, model_validator

from upperhand.config.values import Duration, HostPorts, Section

_MSK_BROKER = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(\.cn)?:")
_OAUTH = ("token_endpoint_url", "client_id", "client_secret", "scope", "extensions")
# For each mechanism, the keys that it needs, and those that it may have.
_PASSWORD_KEYS = ["sasl_username", "sasl_password"], list[str]()
_LOGIN_KEYS = {
    "OAUTHBEARER": (
        [f"sasl_oauthbearer_{key}" for key in _OAUTH[:3]],
        [f"sasl_oauthbearer_{key}" for key in _OAUTH[3:]],
    ),
    "AWS_MSK_IAM": ([], ["aws_region"]),
    **dict.fromkeys(("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"), _PASSWORD_KEYS),
}


def _checked_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    # Otherwise the password's first part would be taken for the address, and shown in errors.
    if re.match(r"https?://[^/?#]*[/?#].*@", text):
        raise ValueError(
            "percent-encode the /, ? or # in its password, or give that by its own key"
        )
    with suppress(ValueError):
        parts, is_one = urlsplit(text), not re.search(r"[\s,]", text.rpartition("@")[2])
        if is_one and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return SecretStr(text)
    raise ValueError("expected one URL that starts with https:// or http://")


HttpUrl = Annotated[SecretStr, AfterValidator(_checked_url)]
ExtensionName = Annotated[str, Field(pattern="^[A-Za-z]+$")]
ExtensionValue = Annotated[str, Field(pattern="^[ -~]+$")]


class Kafka(Section):
    """The `[kafka]` section."""

    brokers: HostPorts = Field(["127.0.0.1:9092"], min_length=1, description="Bootstrap servers.")
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="As in other Kafka clients."
    )
    sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = Field(
        "PLAIN", description="Or `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` or `AWS_MSK_IAM`."
    )
    sasl_username: str | None = Field(None, description="The SASL account.")
    sasl_password: SecretStr | None = Field(None, description="Its password.")
    sasl_oauthbearer_token_endpoint_url: HttpUrl | None = Field(
        None, description="Where `OAUTHBEARER` gets its tokens."
    )
    sasl_oauthbearer_client_id: str | None = Field(None, description="The client to ask as.")
    sasl_oauthbearer_client_secret: SecretStr | None = Field(None, description="Its secret.")
    sasl_oauthbearer_scope: str | None = Field(None, description="The scope to ask for.")
    sasl_oauthbearer_extensions: dict[ExtensionName, ExtensionValue] = Field(
        {}, description='Sent to the broker with the token: `{ logicalCluster = "lkc-1" }`.'
    )
    aws_region: str | None = Field(
        None,
        pattern="^[a-z0-9-]+$",
        description="For `AWS_MSK_IAM`. Default: the one in the brokers' names, or `$AWS_REGION`.",
    )
    ssl_ca_location: FilePath | None = Field(
        None, description="PEM file of the authorities to trust. Default: the system's."
    )
    ssl_certificate_location: FilePath | None = Field(None, description="Client certificate, PEM.")
    ssl_key_location: FilePath | None = Field(None, description="Its private key, PEM.")
    ssl_key_password: SecretStr | None = Field(None, description="The key's password.")
    schema_registry: HttpUrl | None = Field(
        None, description="The registry's URL, for inputs in Avro or Protobuf."
    )
    schema_registry_username: str | None = Field(None, description="Used when the URL has none.")
    schema_registry_password: SecretStr | None = Field(None, description="Its password.")
    https_ca_location: FilePath | None = Field(
        None,
        description="PEM file of the authorities to trust for the registry and the token endpoint. "
        "Default: the system's.",
    )
    partitions: int = Field(4, ge=1, le=1000, description="Of each topic that Upperhand creates.")
    fetch_wait: Duration = Field(
        "0.025s",
        validate_default=True,
        le=1,
        description="Longest wait to fill a batch of input. It saves CPU, and adds latency.",
    )

    @property
    def uses_tokens(self) -> bool:
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @property
    def signing_region(self) -> str | None:
        named = (found[1] for found in map(_MSK_BROKER.search, self.brokers) if found)
        usual = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return self.aws_region or next(named, usual)

    @model_validator(mode="after")
    def _login_is_whole(self) -> Self:
        every_key = (key for own in _LOGIN_KEYS.values() for keys in own for key in keys)
        given = [key for key in every_key if getattr(self, key)]
        if not self.security_protocol.startswith("SASL"):
            if given or self.uses_tokens:
                raise ValueError(
                    "SASL credentials need security_protocol SASL_SSL or SASL_PLAINTEXT"
                )
            return self
        needed, optional = _LOGIN_KEYS[self.sasl_mechanism]
        if unused := [key for key in given if key not in needed + optional]:
            raise ValueError(f"{unused[0]} does not apply to sasl_mechanism {self.sasl_mechanism}")
        if not set(needed) <= set(given):
            subject = self.sasl_mechanism if self.uses_tokens else self.security_protocol
            raise ValueError(f"{subject} needs {' and '.join(needed)}")
        if self.sasl_mechanism == "AWS_MSK_IAM" and not self.signing_region:
            raise ValueError("AWS_MSK_IAM needs aws_region")
        return self

    @model_validator(mode="after")
    def _settings_are_used(self) -> Self:
        account = self.schema_registry_username, self.schema_registry_password
        if any(account) and not (all(account) and self.schema_registry):
            raise ValueError(
                "schema_registry_username and schema_registry_password need each other, "
                "and schema_registry"
            )
        has_certificates = self.ssl_ca_location or self.ssl_certificate_location
        if has_certificates and not self.security_protocol.endswith("SSL"):
            raise ValueError("certificates need security_protocol SSL or SASL_SSL")
        return self
