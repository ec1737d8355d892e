"""One selector under a model of 16 keys and 10 arms, beside plain decisions and Vowpal Wabbit.

uv run --with vowpalwabbit python -m benchmarks.context.throughput [--decisions N]
"""

import argparse
import asyncio
import time
from contextlib import contextmanager
from itertools import islice

import numpy as np

from benchmarks.context import peers, worlds
from benchmarks.service import contenders
from benchmarks.service.backlog import drain
from benchmarks.service.figures import expect
from benchmarks.service.rig import Rig, broker
from benchmarks.service.traffic import CLICK_RATE, Shape, context_of
from upperhand.context.rows import Rows
from upperhand.context.tokens import Packed
from upperhand.context.training import Counted, train
from upperhand.context.vocabulary import Limits, Vocabulary
from upperhand.personal.model import PersonalModel
from upperhand.store.connection import Store
from upperhand.store.models import Models, Serving

SHAPE, TRAINED_ON, PEER_DECISIONS = Shape(features=16), 30_000, 10_000


def world_of(rng):
    """The benchmark's own contexts, in which every key matters."""
    contexts = [context_of(own, SHAPE.features) for own in islice(SHAPE.decisions(), TRAINED_ON)]
    columns = {key: np.array([own[key] for own in contexts]) for key in contexts[0]}
    columns = {key: own * 1.0 if own.dtype.kind == "i" else own for key, own in columns.items()}
    codes = (np.unique(column, return_inverse=True)[1] for column in columns.values())
    logits = sum(np.outer(code / code.max() - 0.5, rng.normal(size=SHAPE.arms)) for code in codes)
    return worlds.World(columns, 1 / (1 + np.exp(1 - logits)))


def model_of(world, rng):
    packed, arm = Packed.of(world.contexts), rng.integers(SHAPE.arms, size=TRAINED_ON, dtype="i4")
    vocabulary = Vocabulary.learn(packed, np.zeros(TRAINED_ON, np.uint64), Limits())
    reward = (rng.random(TRAINED_ON) < world.rates[np.arange(TRAINED_ON), arm]).astype("f4")
    rows = Rows(
        vocabulary, vocabulary.cells(packed), arm, reward, np.arange(TRAINED_ON), SHAPE.arm_names
    )
    model = train(rows, "click", 0, 1, rng, Counted(np.ones_like(reward))).model
    expect("keys in the model", len(model.labels.context.columns), SHAPE.features)
    return PersonalModel(context=model).to_bytes()


def serving(data):
    async def publish(config):
        async with Store(config) as store:
            await Models(store).stage("bench", data)
            await Models(store).switch({"banner": Serving(1, "bench")}, 0, None)

    @contextmanager
    def start(service):
        asyncio.run(publish(service.config))
        with contenders.upperhand()(service) as pids:
            yield pids
            *_, last = service.scan("selections")
            expect("a model in the last selection", b'"model":1' in last, True)

    return start


def peer_seconds(world):
    """For a decision: one prediction and one update, on lines that are made beforehand."""
    peer, rows = peers.SquareCB("", world, 0), np.arange(PEER_DECISIONS)
    start = time.process_time()
    arms, chances = peer.choose(rows, np.random.default_rng(0))
    peer.learn(rows, arms, (rows % 20 == 0) * 1.0, chances)
    return (time.process_time() - start) / PEER_DECISIONS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=200_000)
    count, rng = parser.parse_args().decisions, np.random.default_rng(0)
    world = world_of(rng)
    with broker() as address:
        plain = drain(Rig(address), Shape(), count)
        ours = drain(Rig(address), SHAPE, count, serving(model_of(world, rng)))
    decisions, peer = ours.rate / (2 + CLICK_RATE), 1 / peer_seconds(world)
    print(f"plain: {plain.rate:,.0f} events a CPU second; {plain}")
    print(f"context: {ours.rate:,.0f}, which is {ours.rate / plain.rate:.2f} of that; {ours}")
    print(f"{decisions:,.0f} decisions a CPU second, {decisions / peer:.1f} times {peer:,.0f}")


if __name__ == "__main__":
    main()
