"""POST /v1/track, the one route that web pages of other sites may call."""

import msgspec
from aiohttp import web

from upperhand import metrics
from upperhand.config import Http
from upperhand.inputs.checks import Unusable, decode_one
from upperhand.messages import PageEvent, PageEvents
from upperhand.runtime import limits
from upperhand.runtime.errors import Unreachable
from upperhand.selector.tracking import BadTicket, ExpiredTicket, Tracker
from upperhand.web.access import TRACK_PATH
from upperhand.web.calls import Refused, json_response, read_body

_STATUSES = {Unusable: 400, BadTicket: 403, ExpiredTicket: 410}
_CORS = {
    "Access-Control-Allow-Methods": "POST",
    "Access-Control-Allow-Headers": "Content-Type",
    # `sendBeacon` always asks for this. The route reads no cookie.
    "Access-Control-Allow-Credentials": "true",
    "Access-Control-Max-Age": "7200",
}

_decoder = msgspec.json.Decoder(PageEvent | PageEvents)


def tracking_routes(http: Http, tracker: Tracker) -> list[web.RouteDef]:
    """There are none while `http.origins` is empty."""
    origins = frozenset(http.origins)

    async def handle(call: web.Request) -> web.Response:
        # A browser sends a plain POST without asking first, so CORS alone would refuse nothing.
        origin = call.headers.get("Origin")
        if origin is not None and origin not in origins:
            response = Refused(403, "`http.origins` does not list this page's origin").response()
        elif call.method == "OPTIONS":
            response = web.Response(status=204)
        else:
            response = await _track(call, tracker)
        response.headers["Vary"] = "Origin"
        if origin in origins:
            response.headers.update(_CORS | {"Access-Control-Allow-Origin": origin})
        metrics.HTTP_CALLS.labels(TRACK_PATH, response.status).inc()
        return response

    return [web.post(TRACK_PATH, handle), web.options(TRACK_PATH, handle)] if origins else []


async def _track(call: web.Request, tracker: Tracker) -> web.Response:
    try:
        decoded = decode_one(_decoder, await read_body(call, limits.TRACK_BODY_BYTES))
        events = decoded if isinstance(decoded, list) else [decoded]
        await tracker.track(events)
    except Refused as refusal:
        return refusal.response()
    except Unreachable:  # Its cause may name our servers, and anyone can call this route.
        return Refused(503, "the event may not have been recorded; send it again").response()
    except (Unusable, BadTicket, ExpiredTicket) as error:
        return Refused(_STATUSES[type(error)], str(error)).response()
    return json_response(202, {"accepted": len(events)})
