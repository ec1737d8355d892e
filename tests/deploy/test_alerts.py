"""Each story is given to `promtool test rules`, which checks exactly which alerts then fire."""

import json
import re

import pytest

from deploy.prometheus import generate
from upperhand import metrics


def series(metric, values, instance="one", **labels):
    """One sample a minute: `0+5x60` rises from 0 by 5, 60 times."""
    labels = {"job": "upperhand", "instance": instance, **labels}
    name = metric if metric == "up" else f"upperhand_{metric}"
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"{name}{{{selector}}}", "values": values}


def banner(metric, values, **labels):
    return series(metric, values, experiment="banner", **labels)


def from_redis(metric, values, **labels):
    return [banner(metric, values, instance=instance, **labels) for instance in ("one", "two")]


def arms(selections, pulls, window=600, in_play="1+0x90"):
    story = from_redis("window_seconds", f"{window}+0x90")
    for arm, values in zip("abc", pulls, strict=True):
        story += from_redis("selections_total", selections, arm=arm)
        story += from_redis("pulls_total", values, arm=arm)
        story += from_redis("arm_in_play", in_play, arm=arm)
    return story


def training(last, failed="0+0x90"):
    return [
        banner("retrain_every_seconds", "600+0x90"),
        banner("last_training_timestamp_seconds", last),
        banner("trainings_total", failed, result="failed"),
    ]


NONE, BURST = "0+0x90", "500+0x90"
PULLS = from_redis("pulls_total", "0+100x90", arm="a")
REQUESTS = banner("requests_total", "0+1000x90")
REWARDS = banner("rewards_total", "0+5x90")

# What happens: the series, the minute at which to look, and the alerts that must fire then.
STORIES = {
    "a healthy service": (
        [
            *arms("0+100x90", ["0+90x90"] * 3),
            *training("0+60x90"),
            *from_redis("unmatched_total", "0+2x90"),
            REQUESTS,
            REWARDS,
            series("up", "1+0x90"),
            series("dependency_up", "1+0x90", dependency="redis"),
            series("last_progress_timestamp_seconds", "0+60x90"),
            series("closing_delay_seconds", "2+0x90"),
            series("rejected_total", "0+2x90", cause="json"),
            series("redis_memory_bytes", "900+0x90"),
            series("redis_max_memory_bytes", NONE),
            banner("fallbacks_total", "0+1x90", reason="paused"),
        ],
        80,
        [],
    ),
    "a process is gone": ([series("up", "1 0+0x9")], 5, ["Down"]),
    "a process restarts": ([series("up", "1 0 1 1")], 3, []),
    "another team's process is gone": ([series("up", NONE, job="shop")], 5, []),
    "progress stops": ([series("last_progress_timestamp_seconds", "60+0x9")], 6, ["Stalled"]),
    "Redis is away": ([series("dependency_up", NONE, dependency="redis")], 3, ["DependencyDown"]),
    "a backlog grows": ([series("closing_delay_seconds", "0+30x20")], 10, ["Lagging"]),
    "a backlog clears": ([series("closing_delay_seconds", "0 200 100 0+0x9")], 7, []),
    "too many decisions are open": (
        [banner("fallbacks_total", "0 0 9 9", reason="overloaded")],
        3,
        ["Overloaded"],
    ),
    "Redis fills": (
        [series("redis_memory_bytes", "90+0x9"), series("redis_max_memory_bytes", "100+0x9")],
        7,
        ["RedisNearlyFull"],
    ),
    "a tenth is rejected": (
        [REQUESTS, series("rejected_total", "0+100x90", cause="json")],
        20,
        ["ManyRejected"],
    ),
    "all is rejected": ([series("rejected_total", "0+9x90", cause="json")], 20, ["ManyRejected"]),
    "input expires unread": ([series("lost_offsets_total", "0 7 7", topic="t")], 2, ["InputLost"]),
    "Redis loses writes": ([series("recoveries_total", "0 1 1")], 2, ["RedisWentBack"]),
    "impressions are 0, 500 and 500": (arms(BURST, [NONE, BURST, BURST]), 12, ["ArmNeverShown"]),
    "an unshown arm is no longer selected": (
        arms(BURST, [NONE, BURST, BURST]),
        85,
        ["ArmNeverShown"],
    ),
    "an arm stops rendering": (
        [*arms("0+100x90", ["0+100x5 500+0x84", "0+100x90", "0+100x90"]), REWARDS],
        85,
        ["ArmNeverShown"],
    ),
    "an unshown arm is paused": (arms(BURST, [NONE, BURST, BURST], in_play="1+0x9 0+0x9"), 12, []),
    "all impressions are late": (arms(BURST, [NONE] * 3), 30, []),
    "one arm's impressions are late": (arms(BURST, [NONE, BURST, BURST], window=3600), 50, []),
    "late impressions arrive": (arms(BURST, ["0+0x8 500+0x80", BURST, BURST]), 12, []),
    "rewards stop": ([*PULLS, banner("rewards_total", "0+5x40 200+0x49")], 80, ["RewardsStopped"]),
    "rewards never start": (from_redis("pulls_total", "0+999x90", arm="a"), 30, ["RewardsStopped"]),
    "rewards are merely rare": ([*PULLS, banner("rewards_total", "0 1 2+0x88")], 80, []),
    "feedback has the wrong ids": (
        [*PULLS, REWARDS, *from_redis("unmatched_total", "0+20x90")],
        30,
        ["ManyUnmatched"],
    ),
    "a guardrail pauses an arm": (
        from_redis("guardrail_paused", "_ 1 1", arm="a"),
        2,
        ["GuardrailPaused"],
    ),
    "that arm is resumed": (from_redis("guardrail_paused", "1 1 stale", arm="a"), 3, []),
    "outcomes expire unread": (
        [series("unlogged_records_total", "0 7 7", cause="deleted")],
        2,
        ["OutcomesLost"],
    ),
    "training hangs": (training("0+0x90"), 50, ["ModelStale"]),
    "training fails": (training("0+0x90", failed="0+0x9 1+0x80"), 28, ["TrainingFailing"]),
    "training fails once": (training("0+60x90", failed="0+0x9 1+0x80"), 28, []),
    "the trainer falls behind": (
        [series("trainer_lag_messages", "2e6+0x20")],
        18,
        ["TrainerLagging"],
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_exactly_the_right_alerts_fire_when(story, promtool, tmp_path):
    given, minute, alerts = STORIES[story]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": f'{{alertname="Upperhand{a}"}}', "value": 1} for a in alerts],
    }
    test = {"interval": "1m", "input_series": given, "promql_expr_test": [firing]}
    file = tmp_path / "story.yml"
    file.write_text(json.dumps({"rule_files": [str(generate.ALERTS)], "tests": [test]}))
    promtool("test", "rules", file)


def test_every_alert_has_a_story_and_a_line_of_runbook():
    told = {f"Upperhand{alert}" for _, _, alerts in STORIES.values() for alert in alerts}
    assert told == {rule["alert"] for rule in generate.alerts()}
    assert all(rule["annotations"]["runbook"] for rule in generate.alerts())


def test_alerts_read_only_metrics_that_exist():
    known = [*generate.shared(), *generate.own(metrics.SELECTOR), *generate.own(metrics.TRAINER)]
    used = set(re.findall(r"(?<![:\w])upperhand_\w+", generate.ALERTS.read_text()))
    assert used and used <= {name for name, *_ in known}
