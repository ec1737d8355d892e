import json
import subprocess
import sys

import numpy as np
import pytest

from upperhand.cli.app import main
from upperhand.policies import POLICIES, Counter, Rules
from upperhand.simulation import Traffic, World, simulate
from upperhand.simulation import runs as simulation

FOUR = np.array([0.2, 0.4, 0.6, 0.8])
TEN = np.linspace(0.01, 0.05, 10)


def test_an_even_split_loses_the_mean_gap_on_every_pull():
    runs = simulate(World(FOUR), Rules("even"), Traffic(4000, batch=7, selectors=1), runs=3)
    assert runs.regret == pytest.approx(1200)
    assert runs.conversions.mean(axis=0) == pytest.approx(1000 * FOUR, rel=0.12)
    assert runs.regret_so_far[0] == pytest.approx(0.3 * runs.pulls_so_far[0], abs=2)


def test_regret_is_counted_against_the_arm_that_is_best_at_the_time():
    world = World(np.array([0.1, 0.5]), later_rates=np.array([0.6, 0.5]))
    assert simulate(world, Rules("even"), Traffic(400)).regret == pytest.approx(40 + 10)


def test_regret_and_rewards_count_amounts():
    world = World(np.array([0.5, 0.5]), amounts=np.array([[1.0, 3.0], [10.0, 10.0]]))
    runs = simulate(world, Rules("even", high=10), Traffic(10_000, batch=100))
    assert runs.regret == pytest.approx(5000 * 4)
    assert runs.rewards[0] == pytest.approx([5000, 25_000], rel=0.06)


def watch(monkeypatch, traffic):
    """The totals and the batch that each choice was given, where every pull converts."""
    seen, choose = [], simulation.choose

    def watched(rules, statistics, batch, rng):
        seen.append((*statistics.totals.sum(axis=0), batch.crowd))
        return choose(rules, statistics, batch, rng)

    monkeypatch.setattr(simulation, "choose", watched)
    return simulate(World(np.ones(2)), Rules("even"), traffic), np.array(seen)


@pytest.mark.parametrize("batch", [10, 1000])
def test_rewards_are_as_late_as_asked(monkeypatch, batch):
    _, seen = watch(monkeypatch, Traffic(30_000, batch, delay=800))
    on_their_way = (seen[:, Counter.PULLS] - seen[:, Counter.REWARD_SUM])[len(seen) // 3 :]
    assert on_their_way.mean() == pytest.approx(800, rel=0.05)


def test_selectors_decide_on_the_same_statistics_and_some_selections_are_never_shown(monkeypatch):
    runs, seen = watch(monkeypatch, Traffic(2001, 100, show_rate=0.2, selectors=2))
    assert seen[:5, Counter.SELECTIONS].tolist() == [0, 0, 200, 200, 400]
    assert set(seen[:, -1]) == {2}
    assert runs.pulls.sum() == pytest.approx(2001, rel=0.08)


def test_the_default_has_less_regret_than_thompson_and_a_tenth_of_ucb1s():
    ucb, thompson, ucb1 = (
        simulate(World(TEN), Rules(policy), Traffic(200_000, 500, 2000), runs).regret.mean()
        for policy, runs in [("ucb", 50), ("thompson", 15), ("ucb1", 2)]
    )
    assert ucb < min(0.85 * thompson, 0.1 * ucb1)


def test_a_half_life_follows_a_world_that_turns_around():
    world, traffic = World(FOUR, later_rates=FOUR[::-1]), Traffic(40_000, 200)
    steady, fading = (
        simulate(world, Rules("thompson", half_life=seconds), traffic, 5).regret.mean()
        for seconds in (None, 1.0)
    )
    assert fading < steady / 2


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["upperhand", "simulate", "--pulls", "200", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        return subprocess.CompletedProcess(arguments, ended.value.code, printed.out, printed.err)

    return run


def test_the_command_reports_each_policy_and_repeats_with_its_seed(command):
    first, again, other = (
        json.loads(command("--rates", "0.2,0.8", "--json", "--runs", "3", "--seed", seed).stdout)
        for seed in "112"
    )
    assert first == again != other
    assert list(first["policies"]) == list(POLICIES)
    even = first["policies"]["even"]
    assert (even["regret"], even["regret_se"]) == pytest.approx((60, 0), abs=1e-9)
    assert even["reward"] == pytest.approx(100, abs=15)


@pytest.mark.parametrize("rates", ["0.2,0.8", "20%, 80 %", ".2 .8", "0.2;0.8", "0.2,0.8,"])
def test_rates_may_be_typed_in_the_usual_ways(command, rates):
    table = command("--rates", rates, "--policy", "EVEN", "--runs", "1").stdout
    assert table.splitlines()[2].split()[:2] == ["even", "60.0"]


@pytest.mark.parametrize("arms", [1, 4, 40])
def test_the_plot_is_written(command, tmp_path, arms):
    rates = ",".join(map(str, np.linspace(0, 1, arms)))
    assert command("--rates", rates, "--runs", "1", "--plot", f"{tmp_path}/a.svg").returncode == 0
    assert "Regret over time" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rates", "2,4"], "between 0 and 1"),
        (["--rates", "nan"], "between 0 and 1"),
        (["--rates", "0,2;0,4"], "'2;0' is not a number"),
        (["--rates", ""], "between 1 and 100,000 rates"),
        (["--policy", "greedy"], "no policy 'greedy'"),
        (["--later-rates", "0.1"], "--later-rates has 1"),
        (["--delay", "inf"], "--delay must be a finite"),
        (["--show-rate", "0"], "--show-rate must be above 0"),
        (["--pulls", "0"], "--pulls"),
        (["--pulls", "9" * 400], "at most"),
        (["--batch", "99999999999"], "at most"),
        (["--plot", "a.txt"], "must end in"),
        (["--plot", "missing/a.png"], "no folder"),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, arguments, cause):
    refused = command("--rates", "0.1,0.2", *arguments)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert cause in refused.stderr
