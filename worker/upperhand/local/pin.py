"""Rewrites the pins that `fetch` goes by: `python -m upperhand.local.pin`.

To move to another Kafka, first put its runtime dependencies' coordinates in jars.lock, one a line.
"""

import asyncio
import hashlib
import urllib.request

import rattler

from upperhand.local.fetch import CONDA_PINS, JAR_PINS, PROGRAMS, jar_url

PLATFORM = "linux-64"
OLDEST_SYSTEM = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}


async def pin_programs() -> None:
    platform = rattler.LockPlatform(PLATFORM)
    channel = rattler.Channel("conda-forge")
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in OLDEST_SYSTEM.items()
    ]
    lock = rattler.LockFile([platform])
    for package in sorted({package for package, _ in PROGRAMS.values()}):
        lock.set_channels(package, [rattler.LockChannel(channel.base_url)])
        for record in await rattler.solve(
            [channel], [package], platforms=[platform.subdir, "noarch"], virtual_packages=system
        ):
            lock.add_conda_package(package, platform, record)
    lock.to_path(CONDA_PINS)


def pin_jars() -> None:
    lines = []
    for coordinates in sorted(line.split()[0] for line in JAR_PINS.read_text().splitlines()):
        with urllib.request.urlopen(jar_url(coordinates)) as response:
            content = response.read()
        lines.append(f"{coordinates} {len(content)} {hashlib.sha256(content).hexdigest()}\n")
    JAR_PINS.write_text("".join(lines))


if __name__ == "__main__":
    pin_jars()
    asyncio.run(pin_programs())
