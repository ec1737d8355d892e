"""The section on Kafka."""

from typing import Literal, Self

from pydantic import Field, FilePath, SecretStr, model_validator

from upperhand.config.values import Duration, HostPorts, Section


class Kafka(Section):
    """The `[kafka]` section."""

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
