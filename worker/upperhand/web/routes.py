"""The /v1 routes."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, Generic

import msgspec
from aiohttp import web

from upperhand import metrics
from upperhand.config import Config, Http
from upperhand.inputs.checks import Unusable, decode_one, may_hold_long_integer
from upperhand.inputs.records import TooManyMessages, is_list, split_list
from upperhand.inputs.values import M, MessageReader
from upperhand.messages import Fallback, Impression, Request, Reward
from upperhand.runtime import limits
from upperhand.runtime.errors import Unreachable
from upperhand.web.access import check_token
from upperhand.web.backend import Backend
from upperhand.web.calls import Refused, json_response, read_body


def routes(config: Config, backend: Backend) -> list[web.RouteDef]:
    async def select(requests: list[Request]) -> list[Any]:
        started = time.perf_counter()
        selections = await backend.select(requests) if requests else []
        metrics.HTTP_LATENCY.observe(time.perf_counter() - started)
        return list(map(msgspec.Raw, selections))

    async def fall_back(fallbacks: list[Any]) -> None:
        await backend.forward(topics.impressions, backend.impressions_of(fallbacks))

    topics = config.topics
    handlers: dict[str, _Route[Any]] = {
        "select": _Route(Request, select, backend),
        "impressions": _Route(Impression, partial(backend.forward, topics.impressions), backend),
        "rewards": _Route(Reward, partial(backend.forward, topics.rewards), backend),
        "fallbacks": _Route(Fallback, fall_back, backend),
    }
    return [post(name, config.http, route.answer) for name, route in handlers.items()]


def post(
    name: str, http: Http, answer: Callable[[bytes], Awaitable[tuple[int, Any]]]
) -> web.RouteDef:
    """A route that needs the token. `answer` turns a body into a status and a JSON value."""

    async def handle(call: web.Request) -> web.Response:
        try:
            check_token(call, http)
            response = json_response(*await answer(await read_body(call)))
        except Refused as refusal:
            response = refusal.response()
        except Unreachable as error:
            response = Refused(503, str(error)).response()
        _calls(call.path, response.status).inc()
        return response

    return web.post(f"/v1/{name}", handle)


class _Route(Generic[M]):
    """Takes one message or a list. A list is used whole or not at all."""

    def __init__(
        self,
        message_type: type[M],
        use: Callable[[list[M]], Awaitable[list[Any] | None]],
        backend: Backend,
    ) -> None:
        self._strict = msgspec.json.Decoder(message_type | list[message_type])  # type: ignore[valid-type]
        self._reader: MessageReader[M] = MessageReader(message_type)
        self._use: Callable[[list[M]], Awaitable[list[Any] | None]] = use
        self._backend = backend

    async def answer(self, body: bytes) -> tuple[int, Any]:
        many = is_list(body)
        try:
            messages = self._decode(body, many)
            await self._backend.check(messages)
        except Unusable as error:
            where = f" - at `$[{error.place}]`" if many else ""
            status = 429 if error.cause == "too_many_experiments" else 400
            raise Refused(status, f"{error}{where}") from None
        answers = await self._use(messages)
        if answers is None:
            return 202, {"accepted": len(messages)}
        return 200, answers if many else answers[0]

    def _decode(self, body: bytes, many: bool) -> list[M]:
        with contextlib.suppress(Unusable):
            decoded = decode_one(self._strict, body)
            messages: list[M] = decoded if many else [decoded]
            if len(messages) <= limits.LIST_MESSAGES and not may_hold_long_integer(body):
                return messages
        try:
            items = split_list(body) if many else [body]
        except Unusable as error:
            raise Refused(413 if isinstance(error, TooManyMessages) else 400, str(error)) from None
        messages = []
        try:
            for item in items:
                messages.append(self._reader.read(item))
        except Unusable as error:
            error.place = len(messages)
            raise
        return messages


@cache
def _calls(route: str, status: int) -> Any:
    return metrics.HTTP_CALLS.labels(route, status)
