"""The tokens that OAUTHBEARER and AWS_MSK_IAM log in with."""

import asyncio
import re
import time
from abc import abstractmethod
from collections.abc import Callable
from urllib.parse import quote

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from upperhand.config import Kafka
from upperhand.runtime.errors import BadInput
from upperhand.streaming.endpoint import Endpoint

# A broker may end a connection when its token expires, so the next one is fetched early.
_RENEW_AT = 0.5
_RETRY_AFTER = 1.0
_NOT_A_TOKEN = re.compile(r"[^\x21-\x7e]")


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """No token could be had. aiokafka takes it for a failed connection, and tries again."""

    def __str__(self) -> str:
        return str(self.args[0])


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Gives all connections one token, and goes on with it while a new one cannot be had."""

    def __init__(self, now: Callable[[], float] = time.time) -> None:
        self._now, self._token, self._failure = now, "", ""
        self._renew_at = self._expires_at = 0.0
        self._renewal: asyncio.Task[None] | None = None

    @abstractmethod
    async def issue(self) -> tuple[str, float]:
        """A new token, and the seconds that it lasts. Raises `NoToken`."""

    def latest(self) -> str:
        """It waits for nothing, but asks for the next token if that is due."""
        if self._now() >= self._renew_at:
            renewal, loop = self._renewal, asyncio.get_running_loop()
            if not renewal or renewal.done() or renewal.get_loop() is not loop:
                self._renewal = loop.create_task(self._renew())
        return self._token

    async def token(self) -> str:
        self.latest()
        if self._renewal and not self._renewal.done() and self._now() >= self._expires_at:
            await asyncio.shield(self._renewal)
        if self._failure and self._now() >= self._expires_at:
            raise NoToken(self._failure)
        return self._token

    async def _renew(self) -> None:
        asked_at = self._now()
        try:
            self._token, seconds = await self.issue()
        except NoToken as error:
            self._failure, self._renew_at = str(error), self._now() + _RETRY_AFTER
        else:
            self._failure = ""
            self._renew_at, self._expires_at = asked_at + _RENEW_AT * seconds, asked_at + seconds


class _Grant(msgspec.Struct):
    """A token endpoint's answer. With no lifetime given, a short one is assumed."""

    access_token: str
    expires_in: float = 300


class ClientCredentials(Tokens):
    """Asks a token endpoint, by OAuth 2.0's client credentials grant."""

    def __init__(self, kafka: Kafka, now: Callable[[], float] = time.time) -> None:
        super().__init__(now)
        url, secret = (
            kafka.sasl_oauthbearer_token_endpoint_url,
            kafka.sasl_oauthbearer_client_secret,
        )
        assert url and secret and kafka.sasl_oauthbearer_client_id
        # RFC 6749 wants both parts encoded before they are joined.
        name = quote(kafka.sasl_oauthbearer_client_id, safe="")
        account = name, quote(secret.get_secret_value(), safe="")
        self._endpoint = Endpoint(url.get_secret_value(), account, kafka.https_ca_location)
        self._kafka = kafka

    def extensions(self) -> dict[str, str]:
        return self._kafka.sasl_oauthbearer_extensions

    async def issue(self) -> tuple[str, float]:
        form = {"grant_type": "client_credentials"}
        if scope := self._kafka.sasl_oauthbearer_scope:
            form["scope"] = scope
        try:
            status, answer = await self._endpoint.call(form=form)
            if status != 200:
                raise ConnectionError(_refusal(status, answer))
            grant = msgspec.convert(answer, _Grant, strict=False)
            if not grant.access_token or _NOT_A_TOKEN.search(grant.access_token):
                raise msgspec.ValidationError
        except ConnectionError as error:
            raise NoToken(f"no token from {self._endpoint.address}: {error}") from None
        except msgspec.ValidationError:
            raise NoToken(f"the answer of {self._endpoint.address} has no access_token") from None
        return grant.access_token, grant.expires_in


def _refusal(status: int, answer: object) -> str:
    """The endpoint's own words are left out, because they may quote the secret."""
    if isinstance(answer, dict) and answer.get("error") == "invalid_scope":
        return "the scope was refused; check kafka.sasl_oauthbearer_scope"
    keys = "kafka.sasl_oauthbearer_client_id and kafka.sasl_oauthbearer_client_secret"
    return f"it answered {status}" + f"; check {keys}" * (status in (400, 401, 403))


class AwsSigner(Tokens):
    """Signs with the credentials that AWS's own library finds."""

    def __init__(self, kafka: Kafka) -> None:
        super().__init__()
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise BadInput(
                "AWS_MSK_IAM needs Upperhand to be installed with its extra [aws]"
            ) from None
        self._sign, self._region = MSKAuthTokenProvider.generate_auth_token, kafka.signing_region

    async def issue(self) -> tuple[str, float]:
        try:
            token, _ = await asyncio.to_thread(self._sign, self._region)
        except Exception as error:
            # With no credentials at all, the signer fails on an attribute of None.
            cause = "none were found" if isinstance(error, AttributeError) else error
            raise NoToken(f"cannot sign with AWS credentials: {cause}") from None
        # The token claims 15 minutes, but temporary credentials may have only five left.
        return token, 480


_shared: list[tuple[Kafka, Tokens]] = []


def tokens_for(kafka: Kafka) -> Tokens:
    """All clients with the same settings share them, since an endpoint may charge for each."""
    for settings, tokens in _shared:
        if settings == kafka:
            return tokens
    source = AwsSigner if kafka.sasl_mechanism == "AWS_MSK_IAM" else ClientCredentials
    _shared.append((kafka, source(kafka)))
    return _shared[-1][1]
