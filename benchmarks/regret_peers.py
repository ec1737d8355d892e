"""Plain Thompson sampling, MABWiser, River and Vowpal Wabbit, playing the worlds of regret.py.

The libraries cannot count a pull now and its click later, so each gets every result, clicks and
silences alike, after the world's delay. No real system learns of silence that soon.
"""

from functools import partial

import numpy as np

# A peer's state stands still during a batch, so it is asked this often and its answers repeated.
QUESTIONS = 50


def play(make, world, traffic, high, seed):
    """The regret in each batch of one run."""
    rng, size = np.random.default_rng(seed), traffic.batch
    peer, sizes = make(len(world.rates), high, seed), world.sizes
    lateness = np.ones(len(sizes)) if world.lateness is None else world.lateness
    mean_sizes, regrets, waiting = sizes.mean(axis=1), [], np.empty((4, 0))
    counts_at_once = hasattr(peer, "count")
    for done in range(0, traffic.pulls, size):
        rates, in_play = (
            world.rates_at(done + (size - 1) / 2, traffic.pulls),
            world.in_play_at(done),
        )
        arms, chances = (np.resize(x, size) for x in peer.choose(size, in_play, rng))
        worth, is_bot = rates * mean_sizes, rng.random(size) < world.bot_share_at(done)
        regrets.append((worth[in_play].max() - worth[arms[~is_bot]]).sum())
        rewards = sizes[arms, rng.integers(sizes.shape[1], size=size)]
        rewards *= (rng.random(size) < rates[arms]) | is_bot
        due = done + np.arange(size) + rng.exponential(traffic.delay, size) * lateness[arms]
        results = np.array([due, arms, rewards, chances])
        if counts_at_once:
            peer.count(arms)
            results = results[:, rewards > 0]
        waiting = np.hstack([waiting, results])
        arrived = waiting[0] < done + size
        if arrived.any():
            _, arms, rewards, chances = waiting[:, arrived][:, waiting[0, arrived].argsort()]
            peer.learn(arms.astype(int), rewards, chances)
        waiting = waiting[:, ~arrived]
    return np.array(regrets)


class PlainThompson:
    """Beta posteriors from flat priors on lifetime counts. A pull is 0 until its reward comes.

    Amounts are divided by their dispersion, without which it would explore them far too long.
    """

    def __init__(self, arms, high, seed):
        self.high, (self.pulls, self.sums, self.squares) = high, np.zeros((3, arms))

    def choose(self, size, in_play, rng):
        explained = (self.sums**2 / (self.pulls + 1)).sum()
        dispersion = (self.squares.sum() - explained + 1e-12) / (
            self.sums.sum() - explained + 1e-12
        )
        arms = in_play.nonzero()[0]
        wins, losses = self.sums[arms] / dispersion, (self.pulls - self.sums)[arms] / dispersion
        samples = rng.beta(1 + wins, 1 + losses, (min(size, QUESTIONS), len(arms)))
        return arms[samples.argmax(axis=1)], 1.0

    def count(self, arms):
        self.pulls += np.bincount(arms, minlength=len(self.pulls))

    def learn(self, arms, rewards, chances):
        self.sums += np.bincount(arms, rewards / self.high, len(self.pulls))
        self.squares += np.bincount(arms, (rewards / self.high) ** 2, len(self.pulls))


class Mabwiser:
    """One of MABWiser's policies. All arms must be in play, as for the other libraries."""

    def __init__(self, policy, arms, high, seed, **settings):
        from mabwiser.mab import MAB, LearningPolicy

        policies = {
            "thompson": LearningPolicy.ThompsonSampling,
            "greedy": LearningPolicy.EpsilonGreedy,
            "ucb1": LearningPolicy.UCB1,
        }
        self.bandit = MAB(list(range(arms)), policies[policy](**settings), seed=seed)
        self.bandit.fit(np.arange(arms), np.zeros(arms))
        self.high, self.rng = high, np.random.default_rng([seed, 1])
        self.binary = policy == "thompson"

    def choose(self, size, in_play, rng):
        return self.bandit.predict(np.zeros((min(size, QUESTIONS), 1))), 1.0

    def learn(self, arms, rewards, chances):
        if self.binary:  # the usual way to give Thompson sampling a bounded amount
            rewards = (self.rng.random(len(arms)) * self.high < rewards).astype(int)
        self.bandit.partial_fit(arms, rewards)


class River:
    """One of River's policies."""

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

    def choose(self, size, in_play, rng):
        return [self.bandit.pull(self.arms) for _ in range(min(size, self.questions))], 1.0

    def learn(self, arms, rewards, chances):
        for arm, reward in zip(arms.tolist(), rewards.tolist(), strict=True):
            self.bandit.update(arm, reward)


class VowpalWabbit:
    """Vowpal Wabbit's contextual bandit, with an arm's name as its one feature."""

    def __init__(self, options, arms, high, seed):
        from vowpalwabbit import Workspace

        self.model = Workspace(f"--cb_explore_adf {options} --quiet --random_seed {seed}")
        self.lines, self.high = [f"|a {arm}" for arm in range(arms)], high

    def choose(self, size, in_play, rng):
        chances = np.array(self.model.predict(self.lines), np.float64)
        arms = rng.choice(len(chances), size, p=chances / chances.sum())
        return arms, chances[arms]

    def learn(self, arms, rewards, chances):
        for arm, reward, chance in zip(arms.tolist(), rewards, chances, strict=True):
            lines = self.lines.copy()
            lines[arm] = f"0:{-reward / self.high}:{chance} {lines[arm]}"
            self.model.learn(lines)


PEERS = {
    "plain Thompson": PlainThompson,
    **{f"MABWiser UCB1 {x}": partial(Mabwiser, "ucb1", alpha=x) for x in (0.02, 0.03, 0.04, 0.05)},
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
