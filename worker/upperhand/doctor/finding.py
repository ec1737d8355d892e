from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A `problem` stops the service or loses data; a `warning` may, when something else fails."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    remedy: str | None = None
