"""`--since` and `--until`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from upperhand.runtime.errors import BadInput

SinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From this time on: 2024-01-31T09:30 (UTC), or 7d for ago."),
]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")]


def parse_period(since: str | None, until: str | None) -> tuple[int | None, int | None]:
    start, end = (None if text is None else parse_time(text) for text in (since, until))
    if start is not None and end is not None and start >= end:
        raise BadInput(f"--since {since} is not before --until {until}")
    return start, end


def parse_time(text: str) -> int:
    """Milliseconds since 1970."""
    from upperhand.config import parse_duration
    from upperhand.messages import to_milliseconds
    from upperhand.runtime.clock import milliseconds

    try:
        if text.endswith(("s", "m", "h", "d")):
            return milliseconds() - round(parse_duration(text) * 1000)
        time = datetime.fromisoformat(text)
    except ValueError:
        raise BadInput(f"{text!r} is not a time such as 2024-01-31T09:30, or 7d for ago") from None
    return to_milliseconds(time if time.tzinfo else time.replace(tzinfo=UTC))
