"""Writes the Grafana dashboards. Run it with `make generate`."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

from upperhand import metrics

FOLDER = Path(__file__).with_name("dashboards")
SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
INTERVAL = "$__rate_interval"


class Scope:
    """Writes PromQL for the series that a dashboard's variables select."""

    def __init__(self, *variables):
        self.filters = [f'{name}="${name}"' for name in variables]

    def series(self, metric, where=None):
        """Takes an object from `metrics`, so that a query cannot outlive its metric."""
        if isinstance(metric, metrics.Shared):
            name = metric.name
        elif isinstance(metric, str):
            name = metric
        else:
            (family,) = metric.describe()
            name = family.name + {"counter": "_total", "histogram": "_bucket"}.get(family.type, "")
        return f"{name}{{{', '.join([*self.filters, *([where] if where else [])])}}}"

    def total(self, metric, by="", over=None, where=None):
        """The sum over all processes; with `over`, of the change a second."""
        values = self.series(metric, where)
        if over:
            values = f"rate({values}[{over}])"
        if isinstance(metric, metrics.Shared):
            # Every selector reports the same figure from Redis.
            values = f"max by ({', '.join(metric.labels)}) ({values})"
        return f"sum by ({by}) ({values})" if by else f"sum({values})"

    def rate(self, metric, by=""):
        return self.total(metric, by, over=INTERVAL)

    def latest(self, metric, by="", where=None):
        values = self.series(metric, where)
        return f"max by ({by}) ({values})" if by else f"max({values})"

    def quantiles(self, histogram):
        buckets = self.rate(histogram, by="le")
        return {f"p{p}": f"histogram_quantile({p / 100}, {buckets})" for p in (50, 90, 99)}


def panel(builder, title, description, unit, queries):
    builder.title(title).description(description).unit(unit).datasource(SOURCE).no_value("none")
    for ref, (legend, expression) in zip("ABCDEFGH", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref).expr(expression).legend_format(legend)
        builder.with_target(query.range())
    return builder


def figure(title, description, unit, expression):
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    builder = stat.Panel().span(4).height(4).reduce_options(last)
    builder.color_mode(options.BigValueColorMode.NONE)
    return panel(builder, title, description, unit, {title: expression})


def graph(title, description, unit, queries):
    legend = common.VizLegendOptions().show_legend(True)
    legend.display_mode(options.LegendDisplayMode.LIST).placement(options.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    builder = timeseries.Panel().span(12).height(8).legend(legend).tooltip(tooltip).axis_soft_min(0)
    return panel(builder, title, description, unit, queries)


def stacked(builder):
    stacking = common.StackingConfig().mode(options.StackingMode.NORMAL)
    return builder.stacking(stacking).fill_opacity(60)


def with_dashed_bounds(builder):
    dashed = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [4, 6]})
    return builder.override_by_query("B", [dashed]).override_by_query("C", [dashed])


def board(name, variables, rows):
    links = dashboard.DashboardLink("Upperhand").type(model.DashboardLinkType.DASHBOARDS)
    builder = (
        dashboard.Dashboard(f"Upperhand {name}")
        .uid(f"upperhand-{name}")
        .tags(["upperhand"])
        .link(links.tags(["upperhand"]).include_vars(True).keep_time(True))
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    )
    for index, variable in enumerate(variables):
        series = Scope(*variables[:index]).series(metrics.WINDOW)
        builder.with_variable(
            dashboard.QueryVariable(variable)
            .datasource(SOURCE)
            .query(f"label_values({series}, {variable})")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(model.VariableSort.ALPHABETICAL_ASC)
        )
    number = 0
    for title, panels in rows.items():
        builder.with_row(dashboard.Row(title).id(number := number + 1))
        for each in panels:
            builder.with_panel(each.id(number := number + 1))
    return builder.build()


def funnel(q):
    stages = {
        "requests": metrics.REQUESTS,
        "selections": metrics.SELECTIONS,
        "pulls": metrics.PULLS,
        "rewards": metrics.REWARDS,
        "outcomes": metrics.OUTCOMES,
        "unmatched": metrics.UNMATCHED,
    }
    rates = {stage: q.rate(metric) for stage, metric in stages.items()}
    return graph("Funnel", "Each stage, a second. Outcomes follow a window later.", "cps", rates)


def service():
    q = Scope("job")
    progress = q.series(metrics.LAST_PROGRESS)
    # fmt: off
    return board("service", ["job"], {
        "Now": [
            figure("Requests", "Over Kafka and HTTP.", "reqps", q.rate(metrics.REQUESTS)),
            figure("Latency, p99", "From request to selection, over Kafka.", "s",
                   q.quantiles(metrics.LATENCY)["p99"]),
            figure("Lag", "Input messages unread.", "short", q.total(metrics.LAG)),
            figure("Open decisions", "Their window has not closed.", "short",
                   q.total(metrics.OPEN)),
            figure("Selectors", "Those that Prometheus reaches.", "short", f"count({progress})"),
            figure("Since progress", "Of the slowest selector.", "s", f"time() - min({progress})"),
        ],
        "Throughput": [
            funnel(q),
            graph("Requests by experiment", "The ten busiest. A blank is the rest.", "reqps",
                  {"{{experiment}}": f"topk(10, {q.rate(metrics.REQUESTS, 'experiment')})"}),
            graph("Experiments", "In each state.", "short",
                  {"{{state}}": q.latest(metrics.EXPERIMENTS, "state")}),
            graph("Lag", "Messages unread.", "short",
                  {"{{topic}}": q.total(metrics.LAG, "topic"),
                   "trainer": q.total(metrics.TRAINER_LAG)}),
            graph("Closing delay", metrics.CLOSING_DELAY.documentation, "s",
                  {"delay": q.latest(metrics.CLOSING_DELAY)}),
        ],
        "Latency": [
            graph("Over Kafka", "From a batch's oldest request to its selections.", "s",
                  q.quantiles(metrics.LATENCY)),
            graph("Over HTTP", "Time to answer /v1/select.", "s",
                  q.quantiles(metrics.HTTP_LATENCY)),
        ],
        "Trouble": [
            graph("Rejected", "Each is on the rejected topic, with its reason.", "cps",
                  {"{{cause}}": q.rate(metrics.REJECTED, "cause")}),
            graph("Fallbacks", "Selections that carry a reason.", "cps",
                  {"{{reason}}": q.rate(metrics.FALLBACKS, "reason")}),
            graph("HTTP calls", "By route and status.", "reqps",
                  {"{{route}} {{status}}": q.rate(metrics.HTTP_CALLS, "route, status")}),
            graph("Dependencies", "1 while every selector gets an answer.", "short",
                  {"{{dependency}}": f"min by (dependency) ({q.series(metrics.DEPENDENCY_UP)})"}),
        ],
        "Resources": [
            graph("Redis memory", "It levels off after one window.", "bytes",
                  {"used": q.latest(metrics.REDIS_MEMORY),
                   "maxmemory": f"{q.latest(metrics.REDIS_MAX_MEMORY)} > 0"}).span(8),
            graph("CPU", "A selector can use one core.", "percentunit",
                  {"{{instance}}": q.rate("upperhand_process_cpu_seconds_total", "instance")}
                  ).span(8),
            graph("Memory", "Without the training process.", "bytes",
                  {"{{instance}}": q.total("upperhand_process_resident_memory_bytes", "instance")}
                  ).span(8),
        ],
    })
    # fmt: on


def experiment():
    q = Scope("job", "experiment")
    selections = q.rate(metrics.SELECTIONS, "arm")
    pulls, reward = q.total(metrics.PULLS), q.total(metrics.REWARD_SUM)
    # fmt: off
    return board("experiment", ["job", "experiment"], {
        "So far": [
            figure("Pulls", "Decisions that were shown.", "short", pulls),
            figure("Reward", "Earned by all arms.", "short", reward),
            figure("Shown", "Pulls for each selection.", "percentunit",
                   f"{pulls} / {q.total(metrics.SELECTIONS)}"),
            figure("Arms in play", "Of those reported.", "short", q.total(metrics.ARM_IN_PLAY)),
            figure("Model", "The version in use, or 0.", "none", q.latest(metrics.SERVING_MODEL)),
            figure("Model age", "Since the serving model was trained.", "s",
                   f"time() - {q.latest(metrics.MODEL_TIME)}"),
        ],
        "Traffic": [
            funnel(q),
            stacked(graph("Traffic share", "Each arm's share of selections.", "percentunit",
                          {"{{arm}}": f"{selections} / scalar({q.rate(metrics.SELECTIONS)})"})
                    ).max(1),
        ],
        "Arms": [
            with_dashed_bounds(graph(
                "Mean reward", "For clicks, the click rate. Dashed: its 95% interval.", "none",
                {"{{arm}}": q.latest(metrics.ARM_MEAN, "arm"),
                 "{{arm}} low": q.latest(metrics.ARM_LOW, "arm"),
                 "{{arm}} high": q.latest(metrics.ARM_HIGH, "arm")})),
            graph("Probability best", metrics.ARM_BEST.documentation, "percentunit",
                  {"{{arm}}": q.latest(metrics.ARM_BEST, "arm")}).max(1),
            graph("Shown, by arm", "An arm far below the rest may not render.", "percentunit",
                  {"{{arm}}": f"{q.rate(metrics.PULLS, 'arm')} / {selections}"}),
            with_dashed_bounds(graph(
                "Lift over the holdout", "Extra reward a pull. Dashed: its interval.", "none",
                {bound: q.latest(metrics.LIFT, where=f'bound="{bound}"')
                 for bound in ("estimate", "low", "high")})),
        ],
        "Slates": [
            graph("Position bias", metrics.POSITION_BIAS.documentation, "percentunit",
                  {"position {{position}}": q.latest(metrics.POSITION_BIAS, "position")}).span(24),
        ],
        "Named metrics": [
            with_dashed_bounds(graph(
                "Metric means", "Each arm's mean. Dashed: its 95% interval.", "none",
                {"{{metric}} {{arm}}": q.latest(metrics.METRIC_MEAN, "metric, arm"),
                 "{{metric}} {{arm}} low": q.latest(metrics.METRIC_LOW, "metric, arm"),
                 "{{metric}} {{arm}} high": q.latest(metrics.METRIC_HIGH, "metric, arm")})).span(8),
            graph("Metric sums", "Of all arms, so far.", "short",
                  {"{{metric}}": q.total(metrics.METRIC_SUM, "metric")}).span(8),
            graph("Paused by a guardrail", "`upperhand status` says why.", "short",
                  {"arms": f"{q.total(metrics.GUARDRAIL_PAUSED)} or vector(0)"}).span(8),
        ],
        "Model": [
            graph("Score", "Loss on later rows. A model serves while it is the lower.", "none",
                  {"model": q.latest(metrics.MODEL_SCORE),
                   "baseline": q.latest(metrics.BASELINE_SCORE)}),
            graph("Trainings", "Runs in the last hour, by result.", "short",
                  {"{{result}}": f"3600 * {q.total(metrics.TRAININGS, 'result', over='1h')}"}),
            graph("Training time", "The last run, against the time between runs.", "s",
                  {"last run": q.latest(metrics.TRAINING_SECONDS),
                   "retrain_every": q.latest(metrics.RETRAIN_EVERY)}),
            graph("Training rows", "In the last run.", "short",
                  {"rows": q.latest(metrics.TRAINING_ROWS)}),
        ],
    })
    # fmt: on


def files():
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {FOLDER / f"{make.__name__}.json": encoder.encode(make()) + "\n" for make in BOARDS}


BOARDS = service, experiment

if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
