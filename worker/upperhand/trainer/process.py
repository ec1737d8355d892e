"""Runs training in a process of its own, so that it can neither stall the trainer nor end it."""

import asyncio
import itertools
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from upperhand.control.records import Findings
from upperhand.trainer.job import LENGTH, Job

LONGEST_RUN = 6 * 3600


class TrainingProcess:
    """A child that starts on first use and stays for the next job, since starting takes seconds."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None

    async def send(self, job: Job, segments: Iterable[bytes]) -> None:
        if self._process is None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "upperhand.trainer.job"), stdin=pipe, stdout=pipe
            )
        assert self._process.stdin
        with suppress(ConnectionError):  # `answer` says why
            for frame in itertools.chain([msgspec.msgpack.encode(job)], segments, [b""]):
                self._process.stdin.write(LENGTH.pack(len(frame)))
                self._process.stdin.write(frame)
                await self._process.stdin.drain()
                await asyncio.sleep(0)

    async def answer(self) -> tuple[Findings, bytes]:
        """The findings, and the model's bytes if it is fit to serve."""
        assert self._process
        try:
            async with asyncio.timeout(LONGEST_RUN):
                return msgspec.json.decode(await self._frame(), type=Findings), await self._frame()
        except TimeoutError:
            reason = f"training took over {LONGEST_RUN // 3600} hours"
        except asyncio.IncompleteReadError:
            status = await self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            reason = f"the training process ended: {cause}"
        await self.stop()
        return Findings("failed", reason), b""

    async def _frame(self) -> bytes:
        assert self._process and self._process.stdout
        [length] = LENGTH.unpack(await self._process.stdout.readexactly(LENGTH.size))
        return await self._process.stdout.readexactly(length)

    async def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
