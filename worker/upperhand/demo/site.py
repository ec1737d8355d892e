"""The simulated site: its experiments, and visitors whose habits the service is never told."""

import random
from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from upperhand.messages import Impression, Request, Reward, Selection

# Two experiments, named after their policies, get the same visitors and the same banners.
POLICIES = ("ucb", "even")
BANNERS = {"New arrivals": 0.02, "Gift ideas": 0.04, "10% off": 0.05, "Free shipping": 0.08}

# In a third, each regular has a favourite genre, and no genre is best for all.
FILMS = "films"
GENRES = ("comedy", "drama", "horror", "sci-fi")
REGULARS = {f"user-{number}": GENRES[number % len(GENRES)] for number in range(200)}
FAVOURITE_RATE, OTHER_RATE = 0.6, 0.05
_MOST_KEPT = 100_000

# In a fourth the visitors have no name, but their context has a device, which decides what suits.
OFFERS = "offers"
SUITED = {"phone": "Get the app", "desktop": "Newsletter"}
SUITED_RATE, UNSUITED_RATE = 0.3, 0.05


def experiments() -> dict[str, object]:
    common = {"count_on": "impression", "window": "5s"}
    banners = {policy: {**common, "arms": list(BANNERS), "policy": policy} for policy in POLICIES}
    films = {**common, "arms": list(GENRES), "retrain_every": "6s", "holdout": 0.2}
    offers = {**common, "arms": list(SUITED.values()), "context": True}
    return {**banners, FILMS: films, OFFERS: offers}


def _device(visit: int) -> str:
    return list(SUITED)[visit % len(SUITED)]


def _conversion_rate(arm: str) -> float:
    """An arm that somebody added in the console has one from 2% to 10%."""
    return BANNERS.get(arm) or random.Random(arm).uniform(0.02, 0.1)


@dataclass(frozen=True)
class Viewing:
    """One film that a regular was shown, and whether they clicked."""

    favourite: str
    shown: str
    clicked: bool


class Visitors:
    """Makes the requests, and answers each selection as a visitor would."""

    def __init__(self, generator: random.Random) -> None:
        self._random = generator
        self._regulars = list(REGULARS)
        self.experiments: Collection[str] = POLICIES
        """Those that every visitor sees, besides the films and the offers."""
        self.visits = self.personal_viewings = 0
        self.before_model: list[Viewing] = []
        self.recent: deque[Viewing] = deque(maxlen=1000)
        self.offers: deque[tuple[str, str]] = deque(maxlen=500)
        """The latest visitors' devices, and the offers that they were shown."""
        self.offers_by_context = 0

    def visit(self, count: int) -> Iterator[Request]:
        for _ in range(count):
            self.visits += 1
            for experiment in self.experiments:
                yield Request(experiment, self.visits)
            yield Request(FILMS, self.visits, user=self._random.choice(self._regulars))
            context = {"device": _device(self.visits), "basket": self._random.randrange(200)}
            yield Request(OFFERS, self.visits, context=context)

    def see(self, selection: Selection) -> tuple[Impression, Reward | None]:
        assert selection.arm is not None
        if selection.experiment == OFFERS:
            device = _device(int(selection.id))
            rate = SUITED_RATE if selection.arm == SUITED[device] else UNSUITED_RATE
            clicked = self._random.random() < rate
            self.offers.append((device, selection.arm))
            self.offers_by_context += selection.model is not None
        elif selection.user is None:
            clicked = self._random.random() < _conversion_rate(selection.arm)
        else:
            favourite = REGULARS[selection.user]
            rate = FAVOURITE_RATE if selection.arm == favourite else OTHER_RATE
            clicked = self._random.random() < rate
            if not selection.holdout:
                self._note(Viewing(favourite, selection.arm, clicked), selection.model)
        decision = selection.experiment, selection.id
        return Impression(*decision), Reward(*decision) if clicked else None

    def _note(self, viewing: Viewing, model: int | None) -> None:
        self.recent.append(viewing)
        if model is not None:
            self.personal_viewings += 1
        elif len(self.before_model) < _MOST_KEPT:
            self.before_model.append(viewing)

    def shown_to_fans_of(self, genre: str) -> Counter[str]:
        return Counter(viewing.shown for viewing in self.recent if viewing.favourite == genre)
