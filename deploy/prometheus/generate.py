"""Writes the tables of alerts and metrics in docs/monitoring.md. Run it with `make generate`."""

from pathlib import Path

import yaml
from prometheus_client.metrics import MetricWrapperBase

from upperhand import metrics

ALERTS = Path(__file__).with_name("alerts.yml")
PAGE = Path(__file__).parents[2] / "docs/monitoring.md"
MARKER = "<!-- The rest of this page is written by `make generate`. -->\n"


def alerts():
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    return [rule for group in groups for rule in group["rules"] if "alert" in rule]


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"\n## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def metric_table(title, found):
    rows = [(f"`{name}`", kind, ", ".join(labels), text) for name, kind, labels, text in found]
    return table(title, ["Metric", "Type", "Labels", "Meaning"], rows)


def own(registry):
    names = {family.name for family in registry.collect()}
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase) and (family := metric.describe()[0]).name in names:
            name = family.name + ("_total" if family.type == "counter" else "")
            yield name, family.type, metric._labelnames, family.documentation


def shared():
    for metric in vars(metrics).values():
        if isinstance(metric, metrics.Shared):
            yield metric.name, metric.kind, metric.labels, metric.documentation


def files():
    runbook = [
        (f"`{rule['alert']}`", rule["labels"]["severity"], *rule["annotations"].values())
        for rule in alerts()
    ]
    tables = [
        table("Alerts", ["Alert", "Severity", "Meaning", "What to do"], runbook),
        metric_table("Metrics of each selector", own(metrics.SELECTOR)),
        metric_table("Metrics from Redis", shared()),
        metric_table("Metrics of each trainer", own(metrics.TRAINER)),
    ]
    return {PAGE: PAGE.read_text().partition(MARKER)[0] + MARKER + "".join(tables)}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
