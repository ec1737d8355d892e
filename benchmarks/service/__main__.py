import argparse
import sys
from pathlib import Path

from benchmarks import service
from benchmarks.service import (
    commands,
    features,
    footprint,
    formats,
    growth,
    latency,
    ranking,
    routes,
    throughput,
)
from benchmarks.service.figures import report, run
from benchmarks.service.rig import Rig, broker

SECTIONS = {
    "backlog": throughput.BACKLOG,
    "variants": throughput.OTHER_INPUTS,
    "features": features.PARTS,
    "formats": formats.PARTS,
    "latency": latency.PARTS,
    "footprint": footprint.PARTS,
    "http": routes.PARTS | ranking.PARTS,
    "growth": growth.PARTS,
    "commands": commands.PARTS,
}
ONLY_WHEN_NAMED = {"growth", "commands"}


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks.service", description=service.__doc__)
    names = [name for section, parts in SECTIONS.items() for name in (section, *parts)]
    listed = "; ".join(f"{section} ({', '.join(parts)})" for section, parts in SECTIONS.items())
    parser.add_argument(
        "--only",
        action="append",
        choices=names,
        metavar="NAME",
        help=f"a section or a part of one: {listed}. Default: all but growth and commands",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the inputs' sizes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument(
        "--profile",
        type=Path,
        metavar="FILE",
        help="profile the selector in the last part run, without its start-up: FILE.prof with "
        "cProfile, FILE.svg or FILE.txt with py-spy. The figures then include the profiler's cost",
    )
    return parser.parse_args()


def main():
    options, sections = parse(), {}
    wanted = set(options.only or SECTIONS.keys() - ONLY_WHEN_NAMED)
    with broker() as address:
        rig = Rig(address, options.scale, options.profile and options.profile.resolve())
        for section, parts in SECTIONS.items():
            for name, part in parts.items():
                if wanted & {section, name}:
                    sections.setdefault(section, []).extend(run(name, part, rig))
    sys.exit(report(sections, options.json, options.scale))


if __name__ == "__main__":
    main()
