"""A client's settings."""

from dataclasses import dataclass, field
from ssl import SSLContext
from typing import TypedDict
from urllib.parse import urlsplit

DEFAULT_URL = "http://127.0.0.1:6066"


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of a client, which are the fields of `Settings`."""

    token: str | None
    deadline: float
    retry_for: float
    max_waiting: int
    ssl: SSLContext | None


@dataclass(frozen=True, slots=True)
class Settings:
    """Where the service is, and how long to try. Times are in seconds."""

    url: str
    token: str | None = field(default=None, repr=False)
    deadline: float = 0.5
    retry_for: float = 600
    max_waiting: int = 100_000
    ssl: SSLContext | None = None

    def __post_init__(self) -> None:
        url = urlsplit(self.url)
        has_address = url.hostname and url.port != 0 and "@" not in url.netloc
        if url.scheme not in ("http", "https") or not has_address:
            raise ValueError(f"the URL must look like {DEFAULT_URL}, and hold no password")
        if not ((token := (self.token or "").strip()).isascii() and token.isprintable()):
            raise ValueError("the token must be one line of ASCII")
        if not (self.deadline > 0 and self.retry_for > 0 and self.max_waiting > 0):
            raise ValueError("deadline, retry_for and max_waiting must be above 0")

    @property
    def headers(self) -> dict[str, str]:
        token = {"Authorization": f"Bearer {self.token.strip()}"} if self.token else {}
        return {"Content-Type": "application/json"} | token
