"""The simulated site: its experiments, and visitors whose habits the service is never told."""

import random
from collections import Counter, deque
from collections.abc import Iterator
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


def experiments() -> dict[str, object]:
    common = {"count_on": "impression", "window": "5s"}
    banners = {policy: {**common, "arms": list(BANNERS), "policy": policy} for policy in POLICIES}
    return {**banners, FILMS: {**common, "arms": list(GENRES), "retrain_every": "6s"}}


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
        self.visits = self.personal_viewings = 0
        self.before_model: list[Viewing] = []
        self.recent: deque[Viewing] = deque(maxlen=1000)

    def visit(self, count: int) -> Iterator[Request]:
        for _ in range(count):
            self.visits += 1
            for policy in POLICIES:
                yield Request(policy, self.visits)
            yield Request(FILMS, self.visits, user=self._random.choice(self._regulars))

    def see(self, selection: Selection) -> tuple[Impression, Reward | None]:
        assert selection.arm is not None
        if selection.user is None:
            clicked = self._random.random() < BANNERS[selection.arm]
        else:
            favourite = REGULARS[selection.user]
            rate = FAVOURITE_RATE if selection.arm == favourite else OTHER_RATE
            clicked = self._random.random() < rate
            self.recent.append(Viewing(favourite, selection.arm, clicked))
            if selection.model is None:
                self.before_model.append(self.recent[-1])
            else:
                self.personal_viewings += 1
        decision = selection.experiment, selection.id
        return Impression(*decision), Reward(*decision) if clicked else None

    def shown_to_fans_of(self, genre: str) -> Counter[str]:
        return Counter(viewing.shown for viewing in self.recent if viewing.favourite == genre)
