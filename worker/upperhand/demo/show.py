"""Runs the traffic until there is something to see, and draws it."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress

from rich.console import Console
from rich.live import Live

from upperhand import local
from upperhand.control.follower import ControlFollower
from upperhand.demo import view
from upperhand.demo.site import FILMS, OFFERS, Visitors
from upperhand.demo.stack import Stack, running_stack
from upperhand.demo.traffic import Traffic
from upperhand.reports.status import read_status
from upperhand.runtime.errors import UpperhandError
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Reader

# How much longer than asked a slow machine may take to train and to catch up.
_PATIENCE = 240
_PERSONAL_VIEWINGS = 1500
_VISITS_WHILE_STAYING = 50
_LINE_EVERY = 5
_QUERIES = (
    "sum(rate(upperhand_requests_total[5s]))",
    "histogram_quantile(0.5, rate(upperhand_selection_latency_seconds_bucket[10s]))",
)

Draw = Callable[[view.Frame, float], None]


def run_demo(seconds: float, stay: bool, console: Console) -> None:
    def announce(server: local.Server) -> None:
        console.print(f"Starting {server.name} on {server.address}", style="dim")

    with running_stack(announce) as stack, asyncio.Runner() as runner:
        address = f"The console is at http://{stack.service.address}/console"
        console.print(address, style="bold", soft_wrap=True)
        console.print(
            f"Meanwhile, try: upperhand status --config {stack.service.config_file}\n",
            style="dim",
            soft_wrap=True,
        )
        with Live(console=console, auto_refresh=False, transient=True) as live:
            frame = runner.run(_play(stack, seconds, _drawer(live, seconds)))
        ending = "Every impression and click is accounted for."
        if not _is_untouched(frame):
            ending = "An experiment was ended in the console."
        console.print(view.picture(frame, ending))
        if stay:
            console.print(f"{address} until Ctrl-C.", style="bold", soft_wrap=True)
            with suppress(KeyboardInterrupt):
                runner.run(_stay(stack, frame.visitors))
    hint = "" if stay else " To look around the console, run `make demo ARGS=--stay`."
    console.print("Servers stopped." + hint, style="dim")


def _drawer(live: Live, seconds: float) -> Draw:
    next_line = _LINE_EVERY

    def draw(frame: view.Frame, elapsed: float) -> None:
        nonlocal next_line
        if live.console.is_interactive:
            left = f"{seconds - elapsed:.0f} s left" if elapsed < seconds else "Finishing"
            live.update(view.picture(frame, f"{left}. Ctrl-C stops everything."), refresh=True)
        elif elapsed >= next_line:
            next_line += _LINE_EVERY
            live.console.print(f"{elapsed:3.0f} s {view.line(frame)}")

    return draw


async def _play(stack: Stack, seconds: float, draw: Draw) -> view.Frame:
    config, visitors = stack.config, Visitors(random.Random())
    async with Store(config) as store, Publisher(config) as publisher, Reader(config) as reader:
        traffic = Traffic(config, visitors, publisher, reader)
        started, open_for_visits = time.monotonic(), True
        while True:
            for _ in range(3):
                if open_for_visits:
                    await traffic.admit_visitors()
                await asyncio.sleep(0.06)
                await traffic.show_selections()
            status = (await read_status(config, store))["experiments"]
            frame = view.Frame(status, visitors, *(_ask(stack.prometheus, q) for q in _QUERIES))
            draw(frame, elapsed := time.monotonic() - started)

            if not open_for_visits and _all_counted(frame, traffic):
                return frame
            if elapsed > seconds and not _is_untouched(frame):
                return frame
            personal = min(visitors.personal_viewings, visitors.offers_by_context)
            if elapsed > seconds and personal >= _PERSONAL_VIEWINGS:
                open_for_visits = False
            if not stack.service.running or elapsed > seconds + _PATIENCE:
                missing = (
                    "counting" if status[FILMS]["model"] and status[OFFERS]["model"] else "training"
                )
                words = stack.service.last_words()
                raise UpperhandError(f"the service did not finish {missing}: {words}")


async def _stay(stack: Stack, visitors: Visitors) -> None:
    """Fewer visitors keep coming, also to the experiments that are made in the console."""
    config = stack.config
    async with (
        ControlFollower(KafkaClients(config)) as control,
        Publisher(config) as publisher,
        Reader(config) as reader,
    ):
        traffic = Traffic(config, visitors, publisher, reader)
        while stack.service.running:
            await control.catch_up()
            visitors.experiments = [
                name
                for name, settings in control.state.experiments.items()
                if name not in (FILMS, OFFERS) and settings.reward_type == "click"
            ]
            await traffic.admit_visitors(_VISITS_WHILE_STAYING)
            await asyncio.sleep(0.3)
            await traffic.show_selections()
    raise UpperhandError(f"the service ended: {stack.service.last_words()}")


def _is_untouched(frame: view.Frame) -> bool:
    return all(experiment["state"] == "running" for experiment in frame.status.values())


def _all_counted(frame: view.Frame, traffic: Traffic) -> bool:
    pulls = sum(frame.total(experiment, "pulls") for experiment in frame.status)
    clicks = sum(frame.total(experiment, "reward_sum") for experiment in frame.status)
    late = sum(experiment["unmatched"] for experiment in frame.status.values())
    return not traffic.waiting and pulls + clicks + late == traffic.feedback_sent


def _ask(prometheus: local.Prometheus, query: str) -> float | None:
    return next((value for _, value in prometheus.query(query) if not math.isnan(value)), None)
