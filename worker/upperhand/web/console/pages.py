"""What each page of the console shows."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import get_args
from urllib.parse import urlencode

from upperhand.admin import experiments
from upperhand.admin.service import Service
from upperhand.control.changes import changes_of
from upperhand.control.records import ExperimentState
from upperhand.log import Omissions
from upperhand.policies import Counter
from upperhand.reports.blocks import Phrase
from upperhand.reports.changes import changes_section, settings_section
from upperhand.reports.overview import Overview
from upperhand.reports.status import archived_status, experiment_figures
from upperhand.reports.verdict import arms_section, brief_verdict, verdict_section
from upperhand.store.models import Models, Serving
from upperhand.streaming.clients import KafkaClients
from upperhand.web.console.log_job import Job
from upperhand.web.console.log_reader import LogReader
from upperhand.web.console.rejections import Rejections

ROWS_IN_PAGE = 25
MOST_CHOICES = 200
# The list leaves out the figures of larger experiments, which would take too long.
_MOST_ARMS_IN_LIST = 500
_LARGEST_ARCHIVE_IN_LIST = 32 * 1024
WAIT_FOR_LOG = 0.5


@dataclass(frozen=True)
class Page:
    """A template in `reports/templates/console`, and its values."""

    template: str
    values: Mapping[str, object]
    status: int = 200


def address(name: str, action: str = "experiment") -> str:
    """The name is in the query, because a browser would take `..` in a path for a step up."""
    return f"/console/{action}?{urlencode({'name': name})}"


class Pages:
    """Reads what the selector has in memory, and leaves the log to `logs`."""

    def __init__(self, clients: KafkaClients, service: Callable[[], Service]) -> None:
        self._config, self._service = clients.config, service
        self._rejections = Rejections(clients)
        self.logs = LogReader()

    async def experiments(self, query: Mapping[str, str]) -> Page:
        service, states = self._service(), get_args(ExperimentState)
        state = next((each for each in states if each == query.get("state")), None)
        search, after = query.get("search", "").strip(), query.get("after", "")
        found = experiments.page_of_experiments(
            service.control.state, state, search=search, after=after, limit=ROWS_IN_PAGE
        )
        with service.mirror.store.reaching():
            await service.mirror.refresh()
            models = await Models(service.mirror.store).serving()
        rows = []
        for row in found["experiments"]:
            name = row["name"]
            verdict = _in_brief(service, name, models.get(name))
            rows.append(row | {"pulls": _pulls(service, name), "verdict": verdict})
            await asyncio.sleep(0)  # Selections go first.

        def link(after: str) -> str:
            return "/console?" + urlencode({"search": search, "state": state or "", "after": after})

        filters = {"states": states, "state": state, "search": search}
        links = {"first": after and link(""), "next": found["next"] and link(found["next"])}
        return Page("list.html", filters | links | {"rows": rows})

    async def experiment(self, name: str) -> Page:
        service = self._service()
        _, settings = await experiments.find(service, name)
        status, control = await experiments.get_experiment(service, name), service.control.state
        overview = Overview(name, settings, control.stage_of(name), status)
        job = Job(self._config, overview, Omissions.of(control), service.clock())
        verdict, reading, rejections = await asyncio.gather(
            asyncio.to_thread(overview.live_verdict),
            self.logs.latest(job, WAIT_FOR_LOG),
            self._rejections.section(name),
        )
        values = {
            "name": name,
            "state": status["state"],
            "verdict": verdict_section(verdict, overview),
            "arms": arms_section(verdict, overview),
            "in_play": [arm.arm for arm in verdict.arms if arm.state == "in_play"],
            "paused": [arm.arm for arm in verdict.arms if arm.state == "paused"],
            "has_rule": bool(settings.conclude_within),
            "has_slates": overview.has_slates,
            "most_choices": MOST_CHOICES,
            "reading": reading,
            "more": [
                rejections,
                changes_section(changes_of(control, name)),
                settings_section(settings, status["origin"] == "file"),
            ],
        }
        return Page("experiment.html", values)

    async def rejections(self) -> Page:
        return Page("rejections.html", {"rejections": await self._rejections.section()})

    def new(self, form: Mapping[str, str], problem: str = "") -> Page:
        values = {"form": form, "templates": list(self._config.templates), "problem": problem}
        return Page("new.html", values, 400 if problem else 200)


def _pulls(service: Service, name: str) -> int | None:
    control, roster = service.control.state, service.mirror.rosters.get(name)
    if control.is_freed(name):
        if len(control.archives[name].remains) > _LARGEST_ARCHIVE_IN_LIST:
            return None
        return sum(arm["pulls"] for arm in archived_status(control.archives[name])["arms"].values())
    return int(roster.totals[:, Counter.PULLS].sum()) if roster else 0


def _in_brief(service: Service, name: str, model: Serving | None) -> str:
    control, roster = service.control.state, service.mirror.rosters.get(name)
    stage, settings = control.stage_of(name), control.settings_of(name)
    if stage.state != "running":
        return "No winner" if stage.winner is None else Phrase("{} won", stage.winner)
    if not roster or not settings or len(roster.arms) > _MOST_ARMS_IN_LIST:
        return "Open it to see"
    figures = experiment_figures(roster, settings, model, service.clock(), None)
    overview = Overview(name, settings, stage, figures)
    return brief_verdict(overview.live_verdict(), overview)
