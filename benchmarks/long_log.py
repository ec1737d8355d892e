"""The time and memory of report and export on a long log, which a trainer has already stored.

python -m benchmarks.long_log [--rows N]
"""

import argparse
import asyncio

from benchmarks.history import measure
from benchmarks.service.rig import Rig, broker
from benchmarks.trainer import SHOP, fill_changelog

HOLDOUT = 0.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    rows = parser.parse_args().rows
    experiments = {"shop": SHOP["shop"] | {"holdout": HOLDOUT}}
    with broker() as address, Rig(address).service(experiments) as service:
        asyncio.run(fill_changelog(service.config, rows, min(rows // 5, 2_000_000), HOLDOUT))
        config = "--config", service.path
        measure("report", "report", "shop", *config)
        measure("export, Parquet", "export", "shop", service.folder / "log.parquet", *config)


if __name__ == "__main__":
    main()
