"""Who may call."""

import hmac
import ipaddress
import socket
from functools import lru_cache

from aiohttp import web

from upperhand.config import Config, Http, parse_address
from upperhand.runtime.errors import BadInput
from upperhand.web.calls import Refused

TRACK_PATH = "/v1/track"
"""Its callers are web pages, which show a ticket in place of the token."""


def check_exposure(config: Config) -> None:
    if not (config.http.token or is_loopback(config.http.bind)):
        raise BadInput(
            f"http.token: required, because http.bind {config.http.bind} is not loopback"
        )


def is_loopback(bind: str) -> bool:
    host = parse_address(bind).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_token(call: web.Request, http: Http) -> None:
    if http.token:
        scheme, _, token = call.headers.get("Authorization", "").partition(" ")
        offered = token.strip().encode(errors="replace")
        right = hmac.compare_digest(offered, http.token.get_secret_value().encode())
        if scheme.lower() != "bearer" or not right:
            raise Refused(401, "send the token as `Authorization: Bearer TOKEN`")


def check_local(call: web.Request) -> None:
    """Keeps web pages from a server that only its loopback address protects.

    A page's call has an `Origin`, or else the page's own host name, pointed at this machine.
    """
    if "Origin" in call.headers:
        raise Refused(403, "calls from a web page need `http.token` to be set")
    if not _is_own_name(call.headers.get("Host", "localhost")):
        raise Refused(403, "calls under another host name need `http.token` to be set")


@lru_cache(64)
def _is_own_name(host: str) -> bool:
    """An address counts too, since nobody can point one somewhere else."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        own = "localhost", "host.docker.internal", socket.gethostname().lower()
        return name.lower().removesuffix(".") in own
    return True
