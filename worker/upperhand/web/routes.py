"""The /v1 routes."""

import hmac
import ipaddress
import time
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, Generic

import msgspec
from aiohttp import web

from upperhand import metrics
from upperhand.config import Config, parse_address
from upperhand.inputs.checks import DECODING_ERRORS, SURELY_SMALL, Unusable, check_shape
from upperhand.inputs.decoding import M
from upperhand.messages import Impression, Message, Request, Reward
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.web.backend import Backend

JSON = "application/json"

encode = msgspec.json.Encoder().encode


def check_exposure(config: Config) -> None:
    if not (config.http.token or _is_loopback(parse_address(config.http.bind).host)):
        raise BadInput(
            f"http.token: required, because http.bind {config.http.bind} is not loopback"
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def routes(config: Config, backend: Backend) -> list[web.RouteDef]:
    async def select(requests: list[Request]) -> list[Any]:
        started = time.perf_counter()
        selections = await backend.select(requests) if requests else []
        metrics.HTTP_LATENCY.observe(time.perf_counter() - started)
        return list(map(msgspec.Raw, selections))

    topics = config.topics
    handlers: dict[str, _Route[Any]] = {
        "select": _Route(Request, select, config, backend),
        "impressions": _Route(
            Impression, partial(backend.forward, topics.impressions), config, backend
        ),
        "rewards": _Route(Reward, partial(backend.forward, topics.rewards), config, backend),
    }
    return [web.post(f"/v1/{name}", route.handle) for name, route in handlers.items()]


class _Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


class _Route(Generic[M]):
    """Takes one message or a list. A list is used whole or not at all."""

    def __init__(
        self,
        kind: type[M],
        use: Callable[[list[M]], Awaitable[list[Any] | None]],
        config: Config,
        backend: Backend,
    ) -> None:
        self._decode = msgspec.json.Decoder(kind | list[kind]).decode  # type: ignore[valid-type]
        self._use: Callable[[list[M]], Awaitable[list[Any] | None]] = use
        self._backend = backend
        token = config.http.token
        self._token = token and token.get_secret_value().encode()

    async def handle(self, call: web.Request) -> web.Response:
        headers = None
        try:
            self._authorise(call)
            status, answer = await self._answer(await call.read())
        except _Refused as refusal:
            status, answer = refusal.status, {"error": refusal.reason}
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        except web.HTTPRequestEntityTooLarge:
            status, answer = 413, {"error": f"the body exceeds {limits.HTTP_BODY_BYTES} bytes"}
        except Unreachable as error:
            status, answer = 503, {"error": str(error)}
        _calls(call.path, status).inc()
        return web.Response(body=encode(answer), status=status, content_type=JSON, headers=headers)

    def _authorise(self, call: web.Request) -> None:
        if self._token:
            scheme, _, token = call.headers.get("Authorization", "").partition(" ")
            offered = token.strip().encode(errors="replace")
            if scheme.lower() != "bearer" or not hmac.compare_digest(offered, self._token):
                raise _Refused(401, "send the token as `Authorization: Bearer TOKEN`")
        elif "Origin" in call.headers:
            # Any web page could otherwise post to a service on its reader's own machine.
            raise _Refused(403, "calls from a web page need `http.token` to be set")

    async def _answer(self, body: bytes) -> tuple[int, Any]:
        try:
            if len(body) > SURELY_SMALL:
                check_shape(body, limits.HTTP_BODY_BYTES)
            decoded = self._decode(body)
        except (Unusable, *DECODING_ERRORS) as error:
            raise _Refused(400, str(error)) from None
        many = isinstance(decoded, list)
        messages = decoded if many else [decoded]
        if len(messages) > limits.HTTP_BATCH:
            raise _Refused(413, f"a call takes at most {limits.HTTP_BATCH} messages")
        try:
            if len(body) > limits.MESSAGE_BYTES:
                _check_sizes(messages)
            await self._backend.check(messages)
        except Unusable as error:
            where = f" - at `$[{error.place}]`" if many else ""
            raise _Refused(400, f"{error}{where}") from None
        answers = await self._use(messages)
        if answers is None:
            return 202, {"accepted": len(messages)}
        return 200, answers if many else answers[0]


def _check_sizes(messages: list[Message]) -> None:
    for place, message in enumerate(messages):
        try:
            check_shape(encode(message))
        except Unusable as error:
            error.place = place
            raise


@cache
def _calls(route: str, status: int) -> Any:
    return metrics.HTTP_CALLS.labels(route, status)
