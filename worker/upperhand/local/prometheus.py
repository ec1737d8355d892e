"""A Prometheus that scrapes the given addresses."""

import json
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from upperhand.local.fetch import program
from upperhand.local.server import Server


class Prometheus(Server):
    """Scrapes `targets` (`host:port`) every second. `settings` are keys of prometheus.yml."""

    name = "Prometheus"
    ready_line = "Server is ready to receive web requests"

    def __init__(
        self,
        targets: Sequence[str] = (),
        settings: Mapping[str, object] | None = None,
        *,
        port: int | None = None,
    ) -> None:
        super().__init__(port)
        self.url = f"http://{self.address}"
        job = {"job_name": "upperhand", "static_configs": [{"targets": list(targets)}]}
        self.settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [job],
            **(settings or {}),
        }

    def command(self) -> Sequence[str | Path]:
        (self.folder / "prometheus.yml").write_text(json.dumps(self.settings))  # JSON is YAML.
        return [program("prometheus"), f"--web.listen-address={self.address}"]

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """The labels and the present value of each series."""
        result = self.get("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def get(self, endpoint: str, **parameters: str) -> Any:
        url = f"{self.url}/api/v1/{endpoint}?{urllib.parse.urlencode(parameters)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=30) as response:
            return json.load(response)["data"]
