"""The admin routes, under /v1/experiments."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from upperhand import metrics
from upperhand.admin import experiments
from upperhand.admin.arms import ArmChange, set_arm
from upperhand.admin.service import Service
from upperhand.config import Http
from upperhand.control.records import ExperimentState
from upperhand.inputs.checks import Unusable, decode_one
from upperhand.messages import Context, Name
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput, Conflict, NotFound, UpperhandError
from upperhand.web.access import check_admin
from upperhand.web.calls import Refused, json_response, read_body

ROOT = "/v1/experiments"

T = TypeVar("T")
_Answer = tuple[int, dict[str, Any]]
_STATUSES = {NotFound: 404, Conflict: 409, BadInput: 400, Unusable: 400}
_ARM_CHANGES: dict[str | None, ArmChange] = {
    "in_play": "add",
    "paused": "pause",
    "removed": "remove",
}


class Filters(Struct, forbid_unknown_fields=True):
    """Which experiments to list. `after` is the `next` of the page before."""

    state: ExperimentState | None = None
    prefix: str = ""
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=limits.EXPERIMENTS_IN_PAGE)] = limits.EXPERIMENTS_IN_PAGE


class Winner(Struct, forbid_unknown_fields=True):
    """The arm to conclude with. Without it, the leader."""

    arm: Name | None = None


class ArmUpdate(Struct, forbid_unknown_fields=True):
    """A field that is left out stays as it is, and a new arm is in play."""

    state: Literal["in_play", "paused", "removed"] | None = None
    features: Annotated[Context, Meta(max_length=limits.CONTEXT_KEYS)] | None = None


def admin_routes(http: Http, service: Callable[[], Service]) -> list[web.RouteDef]:
    def route(
        method: str, path: str, act: Callable[[web.Request, Service], Awaitable[_Answer]]
    ) -> web.RouteDef:
        async def handle(call: web.Request) -> web.Response:
            try:
                check_admin(call, http)
                response = json_response(*await act(call, service()))
            except Refused as refusal:
                response = refusal.response()
            except (UpperhandError, Unusable) as error:
                response = Refused(_STATUSES.get(type(error), 503), str(error)).response()
            response.headers["X-Content-Type-Options"] = "nosniff"
            metrics.HTTP_CALLS.labels(ROOT, response.status).inc()
            return response

        return web.route(method, ROOT + path, handle)

    one = "/{name:[^/]+}"  # aiohttp's own pattern would leave out names with braces
    return [
        route("GET", "", _list),
        route("GET", one, _get),
        route("PUT", one, _set),
        route("POST", one + "/conclude", _conclude),
        route("POST", one + "/reopen", _reopen),
        route("POST", one + "/archive", _archive),
        route("PUT", one + "/arms/{arm:[^/]+}", _set_arm),
    ]


async def _list(call: web.Request, service: Service) -> _Answer:
    try:
        query = msgspec.convert(dict(call.query), Filters, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"the query: {error}") from None
    return 200, experiments.page_of_experiments(
        service.control.state, **msgspec.structs.asdict(query)
    )


async def _get(call: web.Request, service: Service) -> _Answer:
    return 200, await experiments.get_experiment(service, call.match_info["name"])


async def _set(call: web.Request, service: Service) -> _Answer:
    values = await _body(call, dict[str, Any])
    await experiments.set_experiment(service, call.match_info["name"], values)
    return await _get(call, service)


async def _conclude(call: web.Request, service: Service) -> _Answer:
    arm = (await _body(call, Winner)).arm
    await experiments.conclude(service, call.match_info["name"], None if arm is None else str(arm))
    return await _get(call, service)


async def _reopen(call: web.Request, service: Service) -> _Answer:
    await experiments.reopen(service, call.match_info["name"])
    return await _get(call, service)


async def _archive(call: web.Request, service: Service) -> _Answer:
    await experiments.archive(service, call.match_info["name"])
    return await _get(call, service)


async def _set_arm(call: web.Request, service: Service) -> _Answer:
    update, name, arm = (
        await _body(call, ArmUpdate),
        *map(call.match_info.__getitem__, ("name", "arm")),
    )
    in_play = await set_arm(service, name, arm, _ARM_CHANGES.get(update.state), update.features)
    return 200, {"arms_in_play": in_play}


async def _body(call: web.Request, kind: type[T]) -> T:
    body = await read_body(call) or b"{}"
    return decode_one(msgspec.json.Decoder(kind), body, limits.HTTP_BODY_BYTES)
