"""Puts the selector together, and runs it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from upperhand import metrics
from upperhand.admin.rules import Rules
from upperhand.config import Config
from upperhand.control.follower import ControlFollower
from upperhand.inputs.starts import record_starts
from upperhand.ledger import step
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.ledger.session import Session
from upperhand.ledger.tickets import ensure_ticket_key
from upperhand.ledger.users.states import Sweeper
from upperhand.policies import warm_up, warm_up_slates
from upperhand.recovery.checkpoints import Checkpointer, recall_sightings
from upperhand.recovery.startup import check_eviction
from upperhand.recovery.supervisor import Supervisor
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.runtime.tasks import run_together
from upperhand.selector.agent import Agent
from upperhand.selector.closing import Closer
from upperhand.selector.forwarding import Forwarder
from upperhand.selector.gauges import Gauges
from upperhand.selector.guardrails import Guardrails
from upperhand.selector.http_backend import HttpBackend
from upperhand.selector.http_batcher import HttpBatcher
from upperhand.selector.http_ranker import HttpRanker
from upperhand.selector.input_ends import InputEnds
from upperhand.selector.model_loader import ModelLoader
from upperhand.selector.tracking import Tracker
from upperhand.selector.upkeep import Upkeep
from upperhand.store.connection import Store
from upperhand.store.ledger import LedgerChanged
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.clients import KafkaClients
from upperhand.web.access import check_exposure
from upperhand.web.admin import admin_routes
from upperhand.web.console.routes import Console
from upperhand.web.ranking import ranking_route
from upperhand.web.routes import routes
from upperhand.web.server import serving
from upperhand.web.tracking import tracking_routes

TICK = 0.5

log = logging.getLogger(__name__)


async def serve(config: Config, on_ready: Callable[[], object] = lambda: None) -> None:
    """Until cancelled."""
    check_exposure(config)
    clients, topics = KafkaClients(config), config.input_topics
    in_file = [*config.experiments.values(), *config.templates.values()]
    # An experiment that is made by hand most likely has the default policy.
    policies = {experiment.policy for experiment in in_file} or {"ucb"}
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(Store(config))
        await check_eviction(store)
        await clients.ensure_topics()
        await asyncio.to_thread(warm_up, policies, eligibility=False, personal=False)
        await asyncio.to_thread(step.warm_up)
        if any(experiment.slate for experiment in in_file):
            await asyncio.to_thread(warm_up_slates, policies)
        control = await stack.enter_async_context(ControlFollower(clients))
        clock = await stack.enter_async_context(clients.clock())
        publisher = await stack.enter_async_context(clients.publisher())
        # Uncommitted, so that closing waits for a transaction that is still open.
        reader = await stack.enter_async_context(clients.reader(committed_only=False))

        supervisor, loader = Supervisor(clients, store, control, clock), ModelLoader()
        await ensure_ticket_key(clients, control)
        await supervisor.start()
        await record_starts(clients, control)
        ends, chooser = InputEnds(config, reader, clock), Chooser(loader.models)
        recall_sightings(control.state.checkpoint, ends.arrivals)
        checkpointer = Checkpointer(clients, ends.arrivals)
        upkeep = Upkeep(clients, chooser, checkpointer)
        agent = Agent(config, supervisor, chooser, ends, (reader, publisher))
        batcher = HttpBatcher(config, supervisor, chooser, publisher)
        forwarder, closer = Forwarder(config, publisher), Closer(config.topics, ends, publisher)
        pace, leading = config.kafka.fetch_wait, agent.leading
        app = WholeFetchApp(
            config, "selector", topics, agent.handle, tick=TICK, pace=pace, leading=leading
        )
        supervisor.flushes += batcher.publish, publisher.flush
        for chore in upkeep.start, ends.note, loader.load:
            while not await _once(chore, supervisor):
                pass

        gauges = Gauges(config, loader)
        gauges.watch(supervisor.session)
        metrics.SELECTOR.register(metrics.SharedCollector(gauges.samples))
        backend = HttpBackend(supervisor, batcher, forwarder)
        tracker = Tracker(config.topics, supervisor, backend)
        ranker = HttpRanker(supervisor, loader.models, config.http.deadline)
        console = Console(clients, lambda: supervisor.session)
        server = serving(
            config.http,
            config.http.bind,
            metrics.SELECTOR,
            [
                *routes(config, backend),
                *tracking_routes(config.http, tracker),
                ranking_route(config.http, ranker),
                *admin_routes(config.http, lambda: supervisor.session),
                *console.routes(),
            ],
            before_scrape=lambda: gauges.update(supervisor.session, app.lag()),
        )
        stack.push_async_callback(_leave_tidy, supervisor, batcher, upkeep, checkpointer)
        await stack.enter_async_context(server)
        count = len(supervisor.session.running)
        log.info("selecting for %d experiments; HTTP on %s", count, config.http.bind)
        on_ready()
        await run_together(
            app.run(),
            control.follow(),
            batcher.commit_forever(),
            batcher.publish_forever(),
            forwarder.forward_forever(),
            console.read_logs(),
            _every(TICK, "watermark", ends.note, supervisor),
            _every(TICK, "close", closer.close, supervisor),
            _every(1.0, "outbox", closer.adopt, supervisor),
            _every(TICK, "model", loader.load, supervisor),
            _every(1.0, "presence", upkeep.announce, supervisor),
            _every(1.0, "review", upkeep.review, supervisor),
            _every(1.0, "guardrail", Guardrails(upkeep).watch, supervisor),
            _every(1.0, "rules", Rules(clients, upkeep).apply, supervisor),
            _every(1.0, "users", Sweeper().sweep, supervisor),
            _every(1.0, "compaction", upkeep.compact, supervisor),
            _every(1.0, "checkpoint", upkeep.checkpoint, supervisor),
            _every(1.0, "configuration", upkeep.keep_file_in_force, supervisor),
            _warm_up_the_rest(policies, supervisor),
        )


async def _warm_up_the_rest(policies: set[str], supervisor: Supervisor) -> None:
    """Also the policy of each experiment that is made later, if no other has had it."""
    warm: set[str] = set()
    while True:
        if cold := (policies | supervisor.session.policies) - warm:
            await asyncio.to_thread(warm_up, cold)
            await asyncio.to_thread(warm_up_slates, cold)
            warm |= cold
        await asyncio.sleep(TICK)


async def _once(chore: Callable[[Session], Awaitable[None]], supervisor: Supervisor) -> bool:
    """False if the ledger changed under it, in which case there is now a new session."""
    session = supervisor.session
    try:
        await chore(session)
    except LedgerChanged:
        await supervisor.renew(session)
        return False
    return True


async def _every(
    seconds: float, name: str, chore: Callable[[Session], Awaitable[None]], supervisor: Supervisor
) -> None:
    while True:
        health.beat(name)
        await _once(chore, supervisor)
        await asyncio.sleep(seconds)


async def _leave_tidy(
    supervisor: Supervisor, batcher: HttpBatcher, upkeep: Upkeep, checkpointer: Checkpointer
) -> None:
    """Whatever is left undone here, the next selector does."""
    session, was_leader = supervisor.session, upkeep.is_leader
    with contextlib.suppress(TimeoutError, LedgerChanged, Unreachable):
        async with asyncio.timeout(1.0):
            with session.mirror.store.reaching():
                await batcher.publish()
                await session.mirror.ledger.clear_delivered()
                await upkeep.announce(session, alive=False)
                if was_leader:
                    await checkpointer.write(session)
