"""A bar on standard error for the commands that work in long steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from upperhand.cli.shared import err

if TYPE_CHECKING:
    from rich.progress import ProgressColumn


class Step(Protocol):
    """Begins a step of a command, with a bar if its `total` is known."""

    def __call__(self, name: str, total: int | None = None, /) -> Callable[[int], None]:
        """Takes the last step's place, and returns what advances it."""


@contextmanager
def steps(*columns: "str | ProgressColumn", announce: bool = False) -> Iterator[Step]:
    """Where there is no terminal to draw on, `announce` prints each step's name."""
    from rich.progress import Progress

    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:

        def step(name: str, total: int | None = None) -> Callable[[int], None]:
            for finished in bar.task_ids:
                bar.remove_task(finished)
            if announce and bar.disable:
                err.print(name)
            task = bar.add_task(name, total=total)
            return lambda count: bar.advance(task, count)

        yield step
