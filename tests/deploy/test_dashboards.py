"""Every panel's query, on a real Prometheus that scrapes two selectors and a trainer."""

import json
import math
import random
from itertools import count

import pytest

from deploy.grafana.generate import FOLDER
from deploy.prometheus.generate import ALERTS
from tests.support import Service, eventually
from upperhand import local

GENRES = ["comedy", "drama", "horror"]
FILMS = {"arms": GENRES, "count_on": "impression", "window": "2s", "retrain_every": "3s"}
FILMS |= {"metrics": {"complaint": {"better": "lower"}}}
VARIABLES = {"$job": "upperhand", "$experiment": "films", "$__rate_interval": "5m"}


def queries():
    for file in sorted(FOLDER.glob("*.json")):
        for panel in json.loads(file.read_text())["panels"]:
            for target in panel.get("targets", []):
                expression = target["expr"]
                if panel["title"] == "Position bias":
                    expression = expression.replace("$experiment", "shelf")
                for variable, value in VARIABLES.items():
                    expression = expression.replace(variable, value)
                yield (file.stem, panel["title"], target["legendFormat"]), expression


QUERIES = dict(queries())


class Site:
    """Users with a favourite genre each, so that a model is worth serving."""

    def __init__(self, service, selector, prometheus):
        self.service, self.selector, self.prometheus = service, selector, prometheus
        self._ids, self._random = count(), random.Random(0)
        self.requests = 0

    def visit(self):
        users = [self._random.randrange(150) for _ in range(600)]
        requests = [{"experiment": "films", "id": next(self._ids), "user": user} for user in users]
        selections = self.service.select(requests[1:])
        selections.append(self.selector.call("/v1/select", requests[0])[1])
        shown = [s for s in selections if not s.get("reason")]
        self.service.send("impressions", shown)
        self.service.send("rewards", [s for s in shown if s["arm"] == GENRES[int(s["user"]) % 3]])
        self.service.send("rewards", [b"not JSON"])
        self.requests += len(requests)

    def values(self, *panel):
        found = self.prometheus.query(QUERIES[panel])
        return [value for _, value in found if math.isfinite(value)]


@pytest.fixture(scope="module")
def site(kafka, tmp_path_factory):
    folder, experiments = tmp_path_factory.mktemp("dashboards"), {"films": FILMS | {"holdout": 0.4}}
    experiments["shelf"] = {"arms": GENRES, "count_on": "impression", "slate": 2}
    http = {"deadline": "30s"}
    with (
        local.Redis({"maxmemory": "8gb"}) as redis,
        Service(folder, kafka.address, redis.url, experiments, http=http) as service,
    ):
        first, second = service.start(role=None), service.start()
        targets = [first.address, first.trainer_address, second.address]
        with local.Prometheus(targets, {"rule_files": [str(ALERTS)]}) as prometheus:
            yield Site(service, first, prometheus)


def test_every_panel_has_data(site):
    def all_have_data():
        if not site.service.status("films")["model"]:
            site.visit()
        assert [panel for panel in QUERIES if not site.values(*panel)] == []
        return True

    eventually(all_have_data, timeout=200, every=1)


def test_totals_count_once_what_every_selector_reports(site):
    site.visit()

    def agree():
        assert site.values("service", "Selectors", "Selectors") == [2]
        drama = 'upperhand_pulls_total{experiment="films",arm="drama"}'
        assert len(site.prometheus.query(drama)) == 2
        assert site.values("experiment", "Pulls", "Pulls") == [site.service.total("films", "pulls")]
        assert site.prometheus.query("sum(upperhand_requests_total)") == [({}, site.requests)]
        shares = site.values("experiment", "Traffic share", "{{arm}}")
        return sum(shares) == pytest.approx(1)

    eventually(agree, every=0.5)


def test_the_alert_rules_evaluate_on_real_series(site):
    def all_evaluated():
        rules = [
            rule for group in site.prometheus.get("rules")["groups"] for rule in group["rules"]
        ]
        assert {rule["health"] for rule in rules} == {"ok"}
        return site.prometheus.query("arm:upperhand_pulls:last1h")

    eventually(all_evaluated)
