"""How to reach the brokers."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka.errors import KafkaError

from upperhand.config import Kafka
from upperhand.errors import BadInput, Unreachable

REQUEST_TIMEOUT = 15.0
FAILURES = (KafkaError, OSError, asyncio.TimeoutError)


def client_settings(kafka: Kafka) -> dict[str, Any]:
    """Arguments for any aiokafka client."""
    settings: dict[str, Any] = {
        "bootstrap_servers": list(kafka.brokers),
        "client_id": "upperhand",
        "request_timeout_ms": int(REQUEST_TIMEOUT * 1000),
        "security_protocol": kafka.security_protocol,
    }
    if kafka.security_protocol.endswith("SSL"):
        settings["ssl_context"] = _tls(kafka)
    if kafka.sasl_password:
        settings["sasl_mechanism"] = kafka.sasl_mechanism
        settings["sasl_plain_username"] = kafka.sasl_username
        settings["sasl_plain_password"] = kafka.sasl_password.get_secret_value()
    return settings


def _tls(kafka: Kafka) -> ssl.SSLContext:
    password = kafka.ssl_key_password.get_secret_value() if kafka.ssl_key_password else ""
    try:
        context = ssl.create_default_context(cafile=kafka.ssl_ca_location)
        if kafka.ssl_certificate_location:
            context.load_cert_chain(
                kafka.ssl_certificate_location, kafka.ssl_key_location, password
            )
    except OSError as error:
        raise BadInput(f"kafka.ssl_*: cannot load the certificates or key: {error}") from None
    return context


def describe(kafka: Kafka, error: BaseException) -> str:
    return f"Kafka at {', '.join(kafka.brokers)}: {str(error) or 'no answer'}"


@contextmanager
def reaching(kafka: Kafka) -> Iterator[None]:
    """Turns a client's failure into one line that names the address."""
    try:
        yield
    except FAILURES as error:
        raise Unreachable(f"cannot use {describe(kafka, error)}") from None
