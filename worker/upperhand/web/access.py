"""Who may call."""

import hmac
import ipaddress
import socket
from functools import lru_cache

from aiohttp import web
from pydantic import SecretStr

from upperhand.config import Config, Http, parse_address
from upperhand.runtime.errors import BadInput
from upperhand.web.calls import Refused

TRACK_PATH = "/v1/track"
"""Its callers are web pages, which show a ticket in place of the token."""
ADMIN_PATHS = "/v1/experiments", "/console"
"""The routes under these check their callers themselves."""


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
    if http.token and not _is_token(_bearer(call), http.token):
        raise Refused(401, "send the token as `Authorization: Bearer TOKEN`")


def _bearer(call: web.Request) -> str:
    scheme, _, token = call.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _is_token(offered: str, token: SecretStr) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), token.get_secret_value().encode())


def check_admin(call: web.Request, http: Http) -> None:
    """Lets in the admin token. With no token of either kind, it lets in this machine's people."""
    check_same_origin(call)
    if not http.admin_token:
        check_admin_is_open(call, http)
    elif not is_admin_token(_bearer(call), http):
        raise Refused(401, "send `http.admin_token` as `Authorization: Bearer TOKEN`")


def is_admin_token(offered: str, http: Http) -> bool:
    return http.admin_token is not None and _is_token(offered, http.admin_token)


def check_admin_is_open(call: web.Request, http: Http) -> None:
    """For when `admin_token` is not set. A `token` or a proxy shows that others can call."""
    is_proxied = any(name in call.headers for name in ("Forwarded", "X-Forwarded-For"))
    is_local = is_loopback(http.bind) and _is_own_name(call.headers.get("Host", "localhost"))
    if http.token or is_proxied or not is_local:
        raise Refused(403, "the admin routes and the console are off; set `http.admin_token`")


def check_same_origin(call: web.Request) -> None:
    """Another site's page may link to ours, but may not act through its visitor's browser."""
    site, origin = call.headers.get("Sec-Fetch-Site"), call.headers.get("Origin")
    if site is None:  # not a browser, or one that reached us over plain HTTP
        is_foreign = origin is not None and origin.partition("://")[2] != call.headers.get("Host")
    else:
        is_link = call.method == "GET" and call.headers.get("Sec-Fetch-Dest") == "document"
        is_foreign = site not in ("same-origin", "none") and not is_link
    if is_foreign:
        raise Refused(403, "calls from another site's page are refused")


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
