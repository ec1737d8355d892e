"""How to reach the brokers."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from aiokafka.conn import create_conn
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from upperhand.config import Kafka, parse_address
from upperhand.runtime.errors import BadInput, NoServer, Unreachable
from upperhand.streaming.aiokafka_patches import mend_token_login, mend_writes
from upperhand.streaming.failover import FAILURES as FAILURES
from upperhand.streaming.failover import install_failover
from upperhand.streaming.tokens import NoToken, tokens_for

REQUEST_TIMEOUT = 15.0
FAILOVER_TIMEOUT = 30.0
"""How long a call goes on trying. A cluster takes up to half of it to drop a frozen broker."""
_REFUSED = "connection refused"
PROBE_TIMEOUT = 5.0
_TOKEN_ADVICE = {
    "OAUTHBEARER": "the token's issuer, audience and scope, and kafka.sasl_oauthbearer_extensions",
    "AWS_MSK_IAM": "the AWS credentials, their kafka-cluster:Connect right, and kafka.aws_region",
}

# In a command that sets up no logging, Python would print each failed attempt beside our one line.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
mend_writes()
mend_token_login()
install_failover()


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
    if kafka.uses_tokens:
        # MSK takes a token that is signed for IAM by this mechanism too.
        settings["sasl_mechanism"] = "OAUTHBEARER"
        settings["sasl_oauth_token_provider"] = tokens_for(kafka)
    return settings


def _tls(kafka: Kafka) -> ssl.SSLContext:
    password = kafka.ssl_key_password.get_secret_value() if kafka.ssl_key_password else ""
    try:
        context = ssl.create_default_context(cafile=kafka.ssl_ca_location)
        # From Python 3.13 this is on, and refuses an authority made by a plain `openssl req -x509`.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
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


async def bootstrap(kafka: Kafka, start: Awaitable[object]) -> None:
    """Awaits a client's `start`. aiokafka only logs why that fails, so this asks a broker again."""
    with reaching(kafka):
        try:
            await start
        except KafkaConnectionError as error:
            cause = await refusal(kafka, *parse_address(kafka.brokers[0]))
            if cause == _REFUSED:
                raise NoServer(f"cannot use {describe(kafka, ConnectionError(cause))}") from None
            raise ConnectionError(cause or str(error)) from None


async def refusal(kafka: Kafka, host: str, port: int) -> str | None:
    """Why that broker takes no connection from us, and which keys to check; None if it does."""
    settings = client_settings(kafka)
    del settings["bootstrap_servers"]
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            with closing(await create_conn(host, port, **settings)) as connection:
                await connection.send(MetadataRequest([]))
    except ssl.SSLCertVerificationError as error:
        return f"{error.verify_message}; check kafka.ssl_ca_location and the broker's name"
    except NoToken as error:
        return str(error)
    except SaslAuthenticationFailed:
        usual = "kafka.sasl_username and kafka.sasl_password"
        return f"the login was refused; check {_TOKEN_ADVICE.get(kafka.sasl_mechanism, usual)}"
    except UnsupportedSaslMechanismError:
        return f"it does not offer {kafka.sasl_mechanism}; check kafka.sasl_mechanism"
    except (KafkaError, ssl.SSLError, ConnectionResetError):
        keys = "kafka.security_protocol"
        if kafka.security_protocol.endswith("SSL"):
            keys += ", and kafka.ssl_certificate_location if it wants a client certificate"
        return f"it broke off the {kafka.security_protocol} handshake; check {keys}"
    except OSError as error:
        refused = isinstance(error, ConnectionRefusedError)
        return _REFUSED if refused else str(error) or "no answer"
    return None
