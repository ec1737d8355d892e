import numpy as np

from upperhand.policies import Rules
from upperhand.simulation import Traffic, World, parallel, simulate, simulate_each


def test_runs_in_other_processes_give_what_they_do_in_this_one(monkeypatch):
    world, traffic = World(np.array([0.1, 0.3])), Traffic(2000, 50, delay=100)
    policies, done = [Rules("ucb"), Rules("even")], []
    wanted = [simulate(world, rules, traffic, 3, seed=5) for rules in policies]
    monkeypatch.setattr(parallel, "_BATCHES_A_PROCESS", 1)
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.delattr(parallel, "simulate")
    found = simulate_each(world, policies, traffic, 3, 5, done.append)
    np.testing.assert_equal(list(map(vars, found)), list(map(vars, wanted)))
    assert sum(done) == 2 * 3 * 2000
