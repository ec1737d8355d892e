"""MABWiser, River and Vowpal Wabbit, playing the worlds of regret.py.

The libraries cannot count a pull now and its click later, so each gets every result, clicks and
silences alike, after the world's delay. No real system learns of silence that soon.
"""

from functools import partial

import numpy as np

# A library's state stands still during a batch, so it is asked this often and its answers repeated.
QUESTIONS = 50


def play(make, world, traffic, high, seed):
    """One run's regret."""
    rng = np.random.default_rng(seed)
    peer, sizes = make(len(world.rates), high, seed), world.sizes
    later = world.rates if world.later_rates is None else world.later_rates
    regret, waiting = 0.0, np.empty((4, 0))
    for done in range(0, traffic.pulls, traffic.batch):
        rates = later if 2 * done >= traffic.pulls else world.rates
        arms, chances = (np.resize(x, traffic.batch) for x in peer.choose(traffic.batch, rng))
        worth = rates * sizes.mean(axis=1)
        regret += (worth.max() - worth[arms]).sum()
        rewards = sizes[arms, rng.integers(sizes.shape[1], size=len(arms))]
        rewards *= rng.random(len(arms)) < rates[arms]
        due = done + np.arange(len(arms)) + rng.exponential(traffic.delay, len(arms))
        waiting = np.hstack([waiting, [due, arms, rewards, chances]])
        arrived = waiting[0] < done + traffic.batch
        if arrived.any():
            _, arms, rewards, chances = waiting[:, arrived][:, waiting[0, arrived].argsort()]
            peer.learn(arms.astype(int), rewards, chances)
        waiting = waiting[:, ~arrived]
    return regret


class Mabwiser:
    def __init__(self, policy, arms, high, seed):
        from mabwiser.mab import MAB, LearningPolicy

        policies = {
            "thompson": LearningPolicy.ThompsonSampling,
            "greedy": LearningPolicy.EpsilonGreedy,
            "ucb1": LearningPolicy.UCB1,
        }
        self.bandit = MAB(list(range(arms)), policies[policy](), seed=seed)
        self.bandit.fit(np.arange(arms), np.zeros(arms))
        self.high, self.rng = high, np.random.default_rng([seed, 1])
        self.binary = policy == "thompson"

    def choose(self, size, rng):
        return self.bandit.predict(np.zeros((min(size, QUESTIONS), 1))), 1.0

    def learn(self, arms, rewards, chances):
        if self.binary:  # the usual way to give Thompson sampling a bounded amount
            rewards = (self.rng.random(len(arms)) * self.high < rewards).astype(int)
        self.bandit.partial_fit(arms, rewards)


class River:
    def __init__(self, policy, arms, high, seed):
        from river import bandit, preprocessing

        self.bandit = {
            "thompson": lambda: bandit.ThompsonSampling(seed=seed),
            "bayes": lambda: bandit.BayesUCB(seed=seed),
            "greedy": lambda: bandit.EpsilonGreedy(epsilon=0.1, seed=seed),
            "ucb": lambda: bandit.UCB(
                delta=1, reward_scaler=preprocessing.TargetStandardScaler(None), seed=seed
            ),
        }[policy]()
        self.arms = list(range(arms))
        self.questions = 1 if policy in ("bayes", "ucb") else QUESTIONS

    def choose(self, size, rng):
        return [self.bandit.pull(self.arms) for _ in range(min(size, self.questions))], 1.0

    def learn(self, arms, rewards, chances):
        for arm, reward in zip(arms.tolist(), rewards.tolist(), strict=True):
            self.bandit.update(arm, reward)


class VowpalWabbit:
    def __init__(self, options, arms, high, seed):
        from vowpalwabbit import Workspace

        self.model = Workspace(f"--cb_explore_adf {options} --quiet --random_seed {seed}")
        self.lines, self.high = [f"|a {arm}" for arm in range(arms)], high

    def choose(self, size, rng):
        chances = np.array(self.model.predict(self.lines), np.float64)
        arms = rng.choice(len(chances), size, p=chances / chances.sum())
        return arms, chances[arms]

    def learn(self, arms, rewards, chances):
        for arm, reward, chance in zip(arms.tolist(), rewards, chances, strict=True):
            lines = self.lines.copy()
            lines[arm] = f"0:{-reward / self.high}:{chance} {lines[arm]}"
            self.model.learn(lines)


PEERS = {
    "MABWiser Thompson": partial(Mabwiser, "thompson"),
    "MABWiser greedy": partial(Mabwiser, "greedy"),
    "MABWiser UCB1": partial(Mabwiser, "ucb1"),
    "River Thompson": partial(River, "thompson"),
    "River BayesUCB": partial(River, "bayes"),
    "River greedy": partial(River, "greedy"),
    "River UCB": partial(River, "ucb"),
    "VW greedy": partial(VowpalWabbit, "--epsilon 0.05"),
    "VW SquareCB": partial(VowpalWabbit, "--squarecb"),
}
