"""The routes under /console: who may call them, and what each form does."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

from aiohttp import web

from upperhand import metrics
from upperhand.admin import experiments
from upperhand.admin.arms import set_arm
from upperhand.admin.service import Service
from upperhand.reports.pages import digest, render
from upperhand.runtime.errors import BadInput, Conflict, NotFound, UpperhandError
from upperhand.streaming.clients import KafkaClients
from upperhand.web.access import check_admin, check_same_origin, is_admin_token
from upperhand.web.calls import Refused
from upperhand.web.console.forms import read_form, settings_in
from upperhand.web.console.pages import Page, Pages, address
from upperhand.web.console.sign_in import COOKIE, SIGNED_IN_SECONDS, is_valid_cookie, make_cookie

ROOT = "/console"

_Handler = Callable[[web.Request], Awaitable[Page | web.Response]]
_STATUSES: dict[type, int] = {NotFound: 404, Conflict: 409, BadInput: 400}
_OWN_ADDRESS = re.compile(r"/console[!-~]{0,4000}")


class Console:
    """The console of one selector. `read_logs` must run beside its routes."""

    def __init__(self, clients: KafkaClients, service: Callable[[], Service]) -> None:
        self._config, self._service = clients.config, service
        self._http, self._pages = clients.config.http, Pages(clients, service)
        self.read_logs = self._pages.logs.read_forever

    def routes(self) -> list[web.RouteDef]:
        pages, guarded = self._pages, self._guarded
        actions = "/{action:conclude|reopen|archive|pause|resume|add}"
        return [
            web.get(ROOT + "{slash:/?}", guarded(lambda call: pages.experiments(call.query))),
            web.get(ROOT + "/experiment", guarded(lambda call: pages.experiment(_name(call)))),
            web.get(ROOT + "/rejections", guarded(lambda _: pages.rejections())),
            web.get(ROOT + "/new", guarded(self._new)),
            web.post(ROOT + "/new", guarded(self._create)),
            web.post(ROOT + actions, guarded(self._change)),
            web.post(ROOT + "/sign-in", guarded(self._sign_in, is_open=True)),
            web.post(ROOT + "/sign-out", guarded(self._sign_out, is_open=True)),
            web.get(ROOT + "/{rest:.+}", guarded(self._elsewhere)),
        ]

    def _guarded(
        self, handler: _Handler, is_open: bool = False
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(call: web.Request) -> web.Response:
            is_inside = False
            try:
                is_inside = self._is_inside(call)
                if is_inside or is_open:
                    answer = await handler(call)
                else:
                    here = call.raw_path if call.method == "GET" else _back(call)
                    answer = Page("sign_in.html", {"next": here}, 401)
            except Refused as refusal:
                answer = _problem(call, refusal.status, refusal.reason)
            except UpperhandError as error:
                answer = _problem(call, _STATUSES.get(type(error), 503), str(error))
            if isinstance(answer, Page):
                answer = await self._rendered(answer, is_inside)
            answer.headers.update(_headers())
            metrics.HTTP_CALLS.labels(ROOT, answer.status).inc()
            return answer

        return handle

    def _is_inside(self, call: web.Request) -> bool:
        """False if signing in would help. Raises `Refused` if it would not."""
        check_same_origin(call)
        token, cookie = self._http.admin_token, call.cookies.get(COOKIE, "")
        if token and is_valid_cookie(cookie, token.get_secret_value(), time.time()):
            return True
        try:
            check_admin(call, self._http)
        except Refused as refusal:
            if refusal.status != 401:
                raise
            return False
        return True

    async def _rendered(self, page: Page, is_inside: bool) -> web.Response:
        frame = {"is_inside": is_inside, "can_sign_out": bool(self._http.admin_token)}
        values = frame | {"problem": "", "address": address} | dict(page.values)
        html = await asyncio.to_thread(render, f"console/{page.template}", **values)
        body = html.encode(errors="replace")
        return web.Response(
            body=body, status=page.status, content_type="text/html", charset="utf-8"
        )

    async def _sign_in(self, call: web.Request) -> Page | web.Response:
        form, token = await read_form(call), self._http.admin_token
        onward = form["next"] if _OWN_ADDRESS.fullmatch(form.get("next", "")) else ROOT
        if not (token and is_admin_token(form.get("token", "").strip(), self._http)):
            values = {"next": onward, "problem": "That is not the admin token."}
            return Page("sign_in.html", values, 401)
        response = _redirect(onward)
        response.set_cookie(
            COOKIE,
            make_cookie(token.get_secret_value(), int(time.time()) + SIGNED_IN_SECONDS),
            max_age=SIGNED_IN_SECONDS,
            path=ROOT,
            httponly=True,
            samesite="Lax",
            secure=call.headers.get("Origin", "").startswith("https:"),
        )
        return response

    async def _sign_out(self, _: web.Request) -> web.Response:
        response = _redirect(ROOT)
        response.del_cookie(COOKIE, path=ROOT)
        return response

    async def _elsewhere(self, _: web.Request) -> web.Response:
        return _redirect(ROOT)

    async def _new(self, _: web.Request) -> Page:
        return self._pages.new({})

    async def _create(self, call: web.Request) -> Page | web.Response:
        form, service = await read_form(call), self._service()
        name = form.get("name", "").strip()
        try:
            await service.control.catch_up()
            if (known := service.control.state.record_of(name)) and not known.retired:
                raise Conflict(f"an experiment named {name!r} already exists")
            settings = settings_in(form, self._config.template_for(name) is not None)
            await experiments.set_experiment(service, name, settings)
        except UpperhandError as error:
            return self._pages.new(form, _sentence(str(error)))
        return _redirect(address(name))

    async def _change(self, call: web.Request) -> web.Response:
        form, name, service = await read_form(call), _name(call), self._service()
        arm = unquote(form["choice"]) if "choice" in form else form.get("arm", "").strip()
        match call.match_info["action"]:
            case "conclude":
                await experiments.conclude(service, name, arm or None)
            case "reopen":
                await experiments.reopen(service, name)
            case "archive":
                await experiments.archive(service, name)
            case "pause" | "resume" | "add" as change:
                await set_arm(service, name, arm, change)
        return _redirect(address(name))


def _name(call: web.Request) -> str:
    return call.query.get("name", "")


def _back(call: web.Request) -> str:
    return address(_name(call)) if call.method == "POST" and _name(call) else ROOT


def _problem(call: web.Request, status: int, reason: str) -> Page:
    return Page("problem.html", {"problem": _sentence(reason), "back": _back(call)}, status)


def _sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:]}."


def _redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={"Location": to})


def _headers() -> dict[str, str]:
    policy = (
        "default-src 'none'",
        f"style-src {digest('style.css')} {digest('console/style.css')}",
        f"script-src {digest('console/live.js')}",
        "img-src data:",
        "connect-src 'self'",
        "form-action 'self'",
        "base-uri 'none'",
        "frame-ancestors 'none'",
    )
    return {
        "Content-Security-Policy": "; ".join(policy),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
    }
