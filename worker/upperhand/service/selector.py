"""Puts the selector together, and runs it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.checks import Unusable
from upperhand.messages import Message, Reward
from upperhand.policies import warm_up
from upperhand.recovery.startup import open_ledger
from upperhand.runtime.health import health
from upperhand.runtime.tasks import run_together
from upperhand.selector.admission import check_arms, check_reward, settle_experiment
from upperhand.selector.agent import Agent
from upperhand.selector.checkpoints import Checkpointer
from upperhand.selector.choosing import Chooser
from upperhand.selector.closing import Closer
from upperhand.selector.direct import Direct
from upperhand.selector.forwarding import Forwarder
from upperhand.selector.gauges import Gauges, start_counters_at_zero
from upperhand.selector.recovery import Keeper
from upperhand.selector.session import Session
from upperhand.selector.upkeep import ModelLoader, Reviewer
from upperhand.selector.watermarks import Watermarks
from upperhand.store.connection import Store
from upperhand.store.mirror import LedgerChanged
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Reader
from upperhand.web.access import check_exposure
from upperhand.web.routes import routes
from upperhand.web.server import serving

TICK = 0.5
# Generous for an open decision, so that Redis keeps room for the rest.
_BYTES_A_DECISION = 400

log = logging.getLogger(__name__)


async def serve(config: Config, on_ready: Callable[[], object] = lambda: None) -> None:
    """Until cancelled."""
    check_exposure(config)
    policies = {experiment.policy for experiment in config.experiments.values()}
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(Store(config))
        mirror = await open_ledger(config, store)
        publisher = await stack.enter_async_context(Publisher(config))
        # Uncommitted, so that closing waits for a transaction that is still open.
        reader = await stack.enter_async_context(Reader(config, committed_only=False))
        await asyncio.to_thread(warm_up, policies, eligibility=False, personal=False)

        keeper = Keeper(config, store, mirror, reader, await _max_open(config, store))
        watermarks, loader = Watermarks(), ModelLoader()
        chooser = Chooser(loader.models)
        agent = Agent(config, keeper, chooser, publisher, watermarks)
        direct = Direct(config, keeper, chooser, publisher)
        forwarder = Forwarder(config, publisher)
        closer = Closer(config, reader, publisher, watermarks)
        gauges = Gauges(closer, loader)
        topics = config.input_topics
        app = WholeFetchApp(
            config,
            "selector",
            topics,
            agent.handle,
            tick=TICK,
            pace=config.kafka.fetch_wait,
            leading=agent.leading,
        )
        keeper.flushes += direct.publish, publisher.flush
        await keeper.check()
        await loader.load(keeper.session)

        start_counters_at_zero(config)
        metrics.SELECTOR.register(metrics.SharedCollector(gauges.samples))
        server = serving(
            config.http,
            config.http.bind,
            metrics.SELECTOR,
            routes(config, _HttpBackend(keeper, direct, forwarder)),
            before_scrape=lambda: gauges.update(keeper.session, app.lag(), topics),
        )
        stack.push_async_callback(_leave_tidy, keeper, direct)
        await stack.enter_async_context(server)
        log.info(
            "selecting for %d experiments; HTTP on %s", len(config.experiments), config.http.bind
        )
        on_ready()
        await run_together(
            app.run(),
            direct.commit_forever(),
            direct.publish_forever(),
            forwarder.forward_forever(),
            _every(TICK, "watermark", closer.note_ends, keeper),
            _every(TICK, "close", closer.close, keeper),
            _every(TICK, "checkpoint", Checkpointer(config, closer).write_if_due, keeper),
            _every(TICK, "model", loader.load, keeper),
            _every(1.0, "review", Reviewer(chooser).review, keeper),
            asyncio.to_thread(warm_up, policies),
        )


class _HttpBackend:
    """The selector's parts, as the HTTP routes use them."""

    def __init__(self, keeper: Keeper, direct: Direct, forwarder: Forwarder) -> None:
        self._keeper = keeper
        self.select, self.forward = direct.select, forwarder.send

    async def check(self, messages: Sequence[Message]) -> None:
        experiments = self._keeper.session.experiments
        for place, message in enumerate(messages):
            try:
                settle_experiment(message, experiments)
                if isinstance(message, Reward):
                    check_reward(message, experiments)
                check_arms(message, experiments)
            except Unusable as error:
                error.place = place
                raise


async def _every(
    seconds: float, name: str, chore: Callable[[Session], Awaitable[None]], keeper: Keeper
) -> None:
    while True:
        health.beat(name)
        session = keeper.session
        try:
            await chore(session)
        except LedgerChanged:
            await keeper.renew(session)
        await asyncio.sleep(seconds)


async def _max_open(config: Config, store: Store) -> int:
    """Open decisions that filled Redis would stop the very input that lets them close."""
    _, allowed = await store.memory_if_told() or (0, 0)
    if allowed and (fitting := allowed // _BYTES_A_DECISION) < config.max_open:
        log.warning("max_open is lowered to %d, to fit Redis's maxmemory", fitting)
        return fitting
    return config.max_open


async def _leave_tidy(keeper: Keeper, direct: Direct) -> None:
    """Whatever is left undone here, the next selector publishes from the outbox."""
    with contextlib.suppress(TimeoutError, LedgerChanged):
        async with asyncio.timeout(0.5):
            await direct.publish()
            for ledger in keeper.session.from_kafka, keeper.session.closing:
                await ledger.clear_delivered()
