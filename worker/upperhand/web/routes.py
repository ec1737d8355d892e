"""The /v1 routes."""

import time
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, Generic

import msgspec
from aiohttp import web

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.checks import DECODING_ERRORS, SURELY_SMALL, Unusable, check_shape
from upperhand.inputs.decoding import M
from upperhand.messages import Impression, Message, Request, Reward
from upperhand.runtime import limits
from upperhand.runtime.errors import Unreachable
from upperhand.web.access import check_token
from upperhand.web.backend import Backend
from upperhand.web.calls import Refused, encode, json_response, read_body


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


class _Route(Generic[M]):
    """Takes one message or a list. A list is used whole or not at all."""

    def __init__(
        self,
        message_type: type[M],
        use: Callable[[list[M]], Awaitable[list[Any] | None]],
        config: Config,
        backend: Backend,
    ) -> None:
        self._decode = msgspec.json.Decoder(message_type | list[message_type]).decode  # type: ignore[valid-type]
        self._use: Callable[[list[M]], Awaitable[list[Any] | None]] = use
        self._backend = backend
        self._http = config.http

    async def handle(self, call: web.Request) -> web.Response:
        try:
            check_token(call, self._http)
            response = json_response(*await self._answer(await read_body(call)))
        except Refused as refusal:
            response = refusal.response()
        except Unreachable as error:
            response = Refused(503, str(error)).response()
        _calls(call.path, response.status).inc()
        return response

    async def _answer(self, body: bytes) -> tuple[int, Any]:
        try:
            if len(body) > SURELY_SMALL:
                check_shape(body, limits.HTTP_BODY_BYTES)
            decoded = self._decode(body)
        except (Unusable, *DECODING_ERRORS) as error:
            raise Refused(400, str(error)) from None
        many = isinstance(decoded, list)
        messages = decoded if many else [decoded]
        if len(messages) > limits.HTTP_BATCH:
            raise Refused(413, f"a call takes at most {limits.HTTP_BATCH} messages")
        try:
            if len(body) > limits.MESSAGE_BYTES:
                _check_sizes(messages)
            await self._backend.check(messages)
        except Unusable as error:
            where = f" - at `$[{error.place}]`" if many else ""
            raise Refused(400, f"{error}{where}") from None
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
