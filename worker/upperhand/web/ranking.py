"""POST /v1/rank."""

import msgspec
from aiohttp import web

from upperhand.config import Http
from upperhand.inputs.checks import Unusable, decode_one
from upperhand.messages import Ranking, RankRequest
from upperhand.selector.http_ranker import HttpRanker
from upperhand.web.calls import Refused
from upperhand.web.routes import post

_decoder = msgspec.json.Decoder(RankRequest)


def ranking_route(http: Http, ranker: HttpRanker) -> web.RouteDef:
    async def rank(body: bytes) -> tuple[int, Ranking]:
        try:
            return 200, await ranker.rank(decode_one(_decoder, body))
        except Unusable as error:
            raise Refused(400, str(error)) from None

    return post("rank", http, rank)
