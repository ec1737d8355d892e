"""Visitors with context, whose click rate for every arm is known. A seed draws a whole world."""

import csv
import gzip
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

DECISIONS = 50_000
BATCH = 100
LAG = 200
"""Every player learns a decision's result this many decisions after its batch."""
THIN_RIGHT, THIN_WRONG, THIN_DECISIONS = 0.1, 0.01, 60_000


@dataclass(frozen=True)
class World:
    columns: dict[str, np.ndarray]
    """Each key's values, as floats or as strings."""
    rates: np.ndarray
    """Decisions by arms."""
    joins: np.ndarray | None = None
    features: list[dict] | None = None

    @property
    def contexts(self):
        values = (column.tolist() for column in self.columns.values())
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*values, strict=True)]


def visitors(rng, size=DECISIONS):
    """Eight strings and eight numbers, and behind them their codes and their standard scores."""
    codes, columns = [], {}
    for place, values in enumerate((2, 3, 4, 5, 7, 12, 20, 40)):
        shares = 1 / np.arange(1, values + 1)
        codes.append(rng.choice(values, size, p=shares / shares.sum()))
        columns[f"text{place}"] = np.array([f"v{value}" for value in range(values)])[codes[-1]]
    scores = rng.normal(size=(8, size))
    for place, score in enumerate(scores):
        scale = 10.0 ** rng.integers(-2, 5)
        columns[f"number{place}"] = scale * (np.exp(score / 2) if place % 2 else score)
    return columns, codes, scores


def _base(rng, arms, rate=0.04):
    return logit(rate) + rng.normal(0, 0.2, arms)


def _effects(rng, codes, scores, arms, spread):
    """Of three of the strings and three of the numbers."""
    total = sum(
        rng.normal(0, spread, (40, arms))[codes[key]] for key in rng.choice(8, 3, replace=False)
    )
    return total + scores[rng.choice(8, 3, replace=False)].T @ rng.normal(0, spread, (3, arms))


def sparse(rng, size=DECISIONS):
    columns, codes, scores = visitors(rng, size)
    shared = _effects(rng, codes, scores, 1, 0.2)
    return World(columns, expit(_base(rng, 10) + shared + _effects(rng, codes, scores, 10, 0.3)))


def dense(rng):
    scores = rng.normal(size=(12, DECISIONS))
    columns = {f"number{place}": score for place, score in enumerate(scores)}
    return World(columns, expit(_base(rng, 6, 0.08) + scores.T @ rng.normal(0, 0.2, (12, 6))))


def rules(rng):
    """A tree of three questions gives each visitor a favourite arm."""
    columns, codes, scores = visitors(rng)
    questions = [code == 0 for code in codes[:5]] + [s > rng.normal(0, 0.4) for s in scores[:5]]
    answers, node = np.array(questions)[rng.choice(10, 7, replace=False)], np.zeros(DECISIONS, int)
    for _ in range(3):
        node = 2 * node + 1 + answers[node, np.arange(DECISIONS)]
    lifts = 1 + 1.5 * np.eye(8)[rng.integers(8, size=8)]
    return World(columns, expit(_base(rng, 8)) * lifts[node - 7])


def waves(rng):
    """The hour, a favoured price and the device add to the rate itself."""
    columns, codes, scores = visitors(rng)
    hour = columns["number7"] = rng.integers(24, size=DECISIONS).astype(float)
    daily = 0.02 * np.sin(2 * np.pi * (hour[:, None] / 24 + rng.random(8)))
    favoured = 0.04 * np.exp(-((scores[1][:, None] - rng.normal(size=8)) ** 2) / 0.5)
    return World(columns, 0.035 + daily + favoured + rng.uniform(-0.012, 0.012, (3, 8))[codes[1]])


def personas(rng):
    """Six kinds of visitor, of whom every key gives a noisy hint."""
    kind, columns = rng.integers(6, size=DECISIONS), {}
    for place in range(6):
        hinted = rng.integers(5, size=6)[kind]
        code = np.where(rng.random(DECISIONS) < 0.5, hinted, rng.integers(5, size=DECISIONS))
        columns[f"text{place}"] = np.array(list("abcde"))[code]
        columns[f"number{place}"] = rng.normal(size=6)[kind] + rng.normal(size=DECISIONS)
    return World(columns, 0.04 * rng.lognormal(0, 0.5, (6, 10))[kind])


def irrelevant(rng):
    return World(visitors(rng)[0], np.tile(rng.uniform(0.02, 0.06, 10), (DECISIONS, 1)))


def shared(rng):
    """Some visitors click more than others, on all arms alike."""
    columns, codes, scores = visitors(rng)
    base = logit(rng.uniform(0.02, 0.06, 10))
    return World(columns, expit(base + _effects(rng, codes, scores, 1, 0.3)))


def new_arms(rng):
    """Forty arms of five brands join one after another, and the device sways a brand's rate."""
    columns, codes, _ = visitors(rng)
    brand = rng.integers(5, size=40)
    effects = rng.normal(0, 0.4, 5) + rng.normal(0, 0.5, (3, 5))[codes[1]]
    joins = np.maximum(np.arange(-7, 33), 0) * DECISIONS / 36
    features = [{"brand": f"b{one}"} for one in brand]
    return World(columns, expit(_base(rng, 40, 0.03) + effects[:, brand]), joins, features)


@cache
def _table(path):
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
        rows = list(csv.reader(lines))[path.suffix == ".gz" :]
    labels = np.unique([row[-1].strip() for row in rows], return_inverse=True)[1]
    return np.array([row[:-1] for row in rows], float), labels


def classes(path, rng, thin=False):
    """The right arm is the row's class. A thin world goes through the rows several times."""
    values, labels = _table(path)
    size = THIN_DECISIONS if thin else len(labels)
    order = np.concatenate([rng.permutation(len(labels)) for _ in range(size // len(labels) + 1)])
    values, right = values[order[:size]], np.eye(labels.max() + 1)[labels[order[:size]]]
    columns = {f"number{place}": column for place, column in enumerate(values.T)}
    return World(columns, np.where(right, THIN_RIGHT, THIN_WRONG) if thin else right)


def groups(data: Path, tuning=False):
    """Each group's worlds. The constants were chosen on the sets that `tuning` gives."""
    files = ["uci/letter.csv.gz", "keel/optdigits.dat", "keel/texture.dat"]
    files = ["uci/pendigits.csv.gz", "uci/satellite.csv.gz"] if tuning else files
    paths = {Path(file).name.split(".")[0]: data / file for file in files}
    return {
        "synthetic": {make.__name__: make for make in (sparse, dense, rules, waves, personas)},
        "classes": {name: partial(classes, path) for name, path in paths.items()},
        "thin": {name: partial(classes, path, thin=True) for name, path in paths.items()},
        "useless": {"irrelevant": irrelevant, "shared": shared},
        "features": {"new arms": new_arms},
    }
