"""Gives the three clients the blocking Python client's face, so that one set of tests fits all."""

import asyncio
import builtins
import contextlib
import inspect
import json
import subprocess
import threading
from dataclasses import asdict, is_dataclass
from functools import partial
from pathlib import Path

import upperhand_client
from upperhand import local
from upperhand_client import AsyncClient, Client, Decision, Ranking, ScoredArm
from upperhand_client.testing import FakeAsyncClient, FakeClient

_SECONDS = {"deadline": "deadlineMs", "retry_for": "retryForMs"}
_NAMES = {"reward_id": "rewardId", "max_waiting": "maxWaiting", "reward_user": "rewardUser"}


class Blocking:
    open, fake = Client, FakeClient


class Asyncio:
    def __init__(self, loop, client=None):
        self.__dict__.update(_loop=loop, _client=client)

    def open(self, *given, **options):
        return Asyncio(self._loop, AsyncClient(*given, **options))

    def fake(self, answers):
        return Asyncio(self._loop, FakeAsyncClient(answers))

    def __getattr__(self, name):
        found = getattr(self._client, name)

        async def call(*given, **options):
            result = found(*given, **options)
            return await result if inspect.isawaitable(result) else result

        def wait(*given, **options):
            return asyncio.run_coroutine_threadsafe(call(*given, **options), self._loop).result()

        return wait if callable(found) else found

    def __setattr__(self, name, value):
        setattr(self._client, name, value)


class JavaScript:
    def __init__(self, process):
        self.__dict__["_process"] = process

    def open(self, url, **options):
        self._call("open", url, **options)
        return self

    def fake(self, answers):
        self._call("fake", answers)
        return self

    def select(self, *given, **options):
        return Decision(**self._call("select", *given, **options))

    def record(self, *given, **options):
        return Decision(**self._call("record", *given, **options))

    def rank(self, *given, **options):
        arms, *rest = self._call("rank", *given, **options).values()
        return Ranking([ScoredArm(**arm) for arm in arms], *rest)

    def reward(self, decision, value=None, **options):
        self._call("reward", decision, value=value, **options)

    def reward_user(self, experiment, user, value=None, **options):
        self._call("reward_user", experiment, user, value=value, **options)

    def flush(self, seconds=5):
        return self._call("flush", 1000 * seconds)

    def close(self, seconds=5):
        self._call("close", 1000 * seconds)

    def __getattr__(self, name):
        is_method = name in ("impression", "rating")
        return partial(self._call, name) if is_method else self._call("get", name)

    def __setattr__(self, name, value):
        self._call("set", name, value)

    def _call(self, method, *given, **options):
        own = {
            _SECONDS.get(name) or _NAMES.get(name, name): value * 1000
            if name in _SECONDS
            else value
            for name, value in options.items()
            if value is not None
        }
        given = [asdict(value) if is_dataclass(value) else value for value in given]
        line = json.dumps([_NAMES.get(method, method), *given, *[own] * bool(own)])
        print(line, file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        if name := answer.get("name"):
            error = getattr(upperhand_client, name, None) or getattr(builtins, name)
            raise error(answer["message"])
        return answer.get("result")


@contextlib.contextmanager
def driver(kind):
    if kind == "blocking":
        yield Blocking
    elif kind == "asyncio":
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield Asyncio(loop)
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
    else:
        command = [local.program("node"), Path(__file__).with_name("remote.mjs")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(command, **pipes) as process:
            yield JavaScript(process)
