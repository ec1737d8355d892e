import pytest

from upperhand.config import Experiment, make_config
from upperhand.control.follower import read_control
from upperhand.control.records import ExperimentRecord
from upperhand.control.seeding import find_experiment, retire_experiments, seed_experiments
from upperhand.control.writer import write_control
from upperhand.runtime.errors import BadInput


def banner(**settings):
    return {"banner": Experiment(count_on="impression", **settings)}


async def test_settings_come_back_as_they_were(clients, follower):
    experiments = banner(
        arms=["a", {"name": "b", "unit_reward": 3}], window="0.25s", half_life="36500d", floor=0
    )
    await seed_experiments(clients, follower, experiments, 5, overwrite=False)
    assert follower.state.experiments == (await read_control(clients)).experiments == experiments
    await seed_experiments(clients, follower, experiments, 6, overwrite=True)
    assert follower.state.offset == 1


async def test_only_a_run_changes_settings_and_every_window_is_remembered(clients, follower):
    await seed_experiments(clients, follower, banner(window="10s"), 100, overwrite=False)
    await seed_experiments(clients, follower, banner(window="5s"), 200, overwrite=False)
    assert follower.state.experiments == banner(window="10s")
    await seed_experiments(clients, follower, banner(window="5s"), 300, overwrite=True)
    await seed_experiments(clients, follower, banner(window="5s", floor=1), 400, overwrite=True)
    assert follower.state.experiments == banner(window="5s", floor=1)
    record = follower.state.experiment_records["banner"]
    assert record.windows == [(100, 10_000), (300, 5_000)]
    assert [record.window_at(time) for time in (0, 299, 300)] == [10_000, 10_000, 5_000]


async def test_a_command_gives_settings_to_an_experiment_that_has_none(clients, follower):
    await write_control(clients, ExperimentRecord("banner", ("click", 0, 1)))
    await seed_experiments(clients, follower, banner(), 1, overwrite=False)
    assert follower.state.experiments == banner()


@pytest.mark.parametrize("overwrite", [False, True])
async def test_a_changed_scale_is_refused_before_anything_is_written(clients, follower, overwrite):
    await seed_experiments(clients, follower, banner(reward_type="amount", max=5), 1, overwrite)
    changed = {"new": banner()["banner"]} | banner(reward_type="amount", max=9)
    with pytest.raises(BadInput, match=r"experiments\.banner\.max was 5\.0 and is now 9\.0"):
        await seed_experiments(clients, follower, changed, 2, overwrite)
    assert list((await read_control(clients)).experiments) == ["banner"]


async def test_a_retired_experiment_returns_with_a_run(clients, follower):
    both = banner() | {"other": banner()["banner"]}
    await seed_experiments(clients, follower, both, 1, overwrite=True)
    await retire_experiments(clients, follower, keep=["other"])
    await seed_experiments(clients, follower, both, 2, overwrite=False)
    assert list(follower.state.experiments) == ["other"]
    await seed_experiments(clients, follower, both, 3, overwrite=True)
    assert follower.state.experiments == both


async def test_settings_that_cannot_be_read_leave_the_earlier_ones_in_force(clients, follower):
    await seed_experiments(clients, follower, banner(), 1, overwrite=True)
    await write_control(clients, ExperimentRecord("banner", ("click", 0, 1), {"slate": "many"}))
    await follower.catch_up()
    assert follower.state.experiments == banner()


async def test_a_long_list_of_arms_is_split_and_its_old_parts_are_deleted(clients, follower):
    topic, now = clients.config.topics.control, clients.now()
    many = banner(arms=[f"{n:é>256}" for n in range(5_000)])
    await seed_experiments(clients, follower, many, now, overwrite=True)
    await seed_experiments(clients, follower, many, now + 2 * 3600_000, overwrite=True)
    assert max(len(record.value) for record in clients.records(topic)) < 512 * 1024
    clients.compact(topic)
    assert (await read_control(clients)).experiments == many
    await seed_experiments(clients, follower, banner(), now, overwrite=True)
    await seed_experiments(clients, follower, banner(), now + 2 * 3600_000, overwrite=True)
    clients.compact(topic)
    assert not [record for record in clients.records(topic) if record.key.startswith(b'["part"')]


async def test_a_command_goes_by_control_and_before_any_run_by_the_file(clients, follower):
    config = make_config({"experiments": {"banner": {"count_on": "impression", "window": "3s"}}})
    clients.topics.clear()
    assert find_experiment(await read_control(clients), config, "banner").window == 3
    assert not clients.topics
    await clients.ensure_topics()
    await seed_experiments(clients, follower, banner(window="7s"), 1, overwrite=True)
    assert find_experiment(follower.state, config, "banner").window == 7
    with pytest.raises(BadInput, match="unknown experiment 'x'; the configuration has: banner"):
        find_experiment(follower.state, config, "x")
