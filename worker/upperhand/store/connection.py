"""How to reach Redis, and what to do while it is away."""

import asyncio
import re
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any, Self, TypeVar

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import MovedError, ReadOnlyError, RedisClusterException, RedisError

from upperhand import config as settings
from upperhand.runtime.errors import BadInput, NoServer, Unreachable
from upperhand.runtime.health import health

TIMEOUT = 5.0

# The first of these that an error's text matches says which keys to check.
_KEYS_AT_FAULT = {
    "CERTIFICATE_VERIFY_FAILED": "redis.ssl_ca_location",
    "(?i)certificate.required": "redis.ssl_certificate_location",
    "No master found.*Authentication": "redis.sentinel_password",
    "No master found": "redis.sentinels and redis.sentinel_service",
    "username-password|Authentication required": "redis.password",
    "Cluster mode is not enabled": "redis.cluster",
}

T = TypeVar("T")
Script = Callable[..., Awaitable[Any]]


class Store:
    """One prefix's share of Redis. Entering it checks that Redis answers."""

    def __init__(self, config: settings.Config) -> None:
        self._prefix = config.prefix
        self.redis: Any
        self.redis, self.address = _client(config.redis)
        self._scripts: dict[str, Script] = {}

    async def __aenter__(self) -> Self:
        try:
            with self.reaching():
                # Unlike PING, this shows whether the keys are on this server, and open to us.
                await self.redis.exists(self.key(""))
        except BaseException:
            await self.redis.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.redis.aclose()

    def key(self, name: str) -> str:
        """The braces keep all keys in one Redis Cluster slot, as a script needs."""
        return f"{{{self._prefix}}}:{name}"

    def script(self, source: str) -> Script:
        """Call it with `keys` and `args`. It is loaded again whenever Redis has forgotten it."""
        if source not in self._scripts:
            self._scripts[source] = self.redis.register_script(source)
        return self._scripts[source]

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turns a client's failure into one line that names the address."""
        try:
            yield
        except (RedisError, RedisClusterException, OSError) as error:
            if "user_script" in str(error) and not str(error).startswith("NOPERM"):
                raise  # a fault in a script, which trying again could only make worse
            is_absent = isinstance(error.__context__, ConnectionRefusedError)
            failure = NoServer if is_absent else Unreachable
            raise failure(f"cannot use Redis at {self.address}: {_cause(error)}") from None

    async def patiently(self, call: Callable[[], Awaitable[T]], seen_by: str = "") -> T:
        """Repeats the call for as long as Redis is away or full. It must be safe to repeat."""
        while True:
            try:
                with self.reaching():
                    result = await self._on_primary(call)
            except Unreachable as error:
                health.down("Redis", str(error), seen_by)
                await asyncio.sleep(0.25)
            except Exception:
                health.up("Redis", seen_by)
                raise
            else:
                health.up("Redis", seen_by)
                return result

    async def _on_primary(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await call()
        except ReadOnlyError:
            # After a failover the address leads to the new primary, but open connections do not.
            if isinstance(self.redis, Redis):
                await self.redis.connection_pool.disconnect(inuse_connections=False)
            raise

    async def eviction_policy(self) -> str | None:
        """None if Redis has no limit on memory, or if this account may not ask."""
        with suppress(Unreachable), self.reaching():
            info = await self.ask_server("INFO", "memory")
            return info.get("maxmemory_policy") if info.get("maxmemory") else None
        return None

    async def memory_if_told(self) -> tuple[int, int] | None:
        """None if Redis is away or slow, or if this account may not ask."""
        with suppress(Unreachable), self.reaching():
            async with asyncio.timeout(1):
                return await self.memory()
        return None

    async def memory(self) -> tuple[int, int]:
        """Bytes in use, and the most allowed or 0, on the server that holds this prefix."""
        info = await self.ask_server("INFO", "memory")
        return info.get("used_memory", 0), info.get("maxmemory", 0)

    async def ask_server(self, *command: str) -> Any:
        """A command with no key, sent to the server that holds this prefix."""
        where = {}
        if isinstance(self.redis, RedisCluster):
            await self.redis.initialize()
            where["target_nodes"] = self.redis.get_node_from_key(self.key(""))
        return await self.redis.execute_command(*command, **where)


@cache
def lua(*names: str, flags: str = "") -> str:
    """These files as one script. The first line makes a full Redis refuse it before it starts."""
    parts = [files(__package__).joinpath(f"lua/{name}.lua").read_text() for name in names]
    return "\n".join([f"#!lua flags={flags}" if flags else "#!lua", *parts])


def _cause(error: Exception) -> str:
    if isinstance(error, MovedError):
        return "it is a node of a Redis Cluster; set redis.cluster = true"
    # Sentinel's errors spell out each client with all its settings.
    text = re.sub(r"<redis\..*?> - ", "", str(error)).rstrip(".") or "no answer"
    keys = next((keys for sign, keys in _KEYS_AT_FAULT.items() if re.search(sign, text)), None)
    return f"{text}; check {keys}" if keys else text


def _client(redis: settings.Redis) -> tuple[Any, str]:
    url = redis.url.get_secret_value()
    try:
        parts: dict[str, Any] = dict(parse_url(url))
    except ValueError:
        raise BadInput("redis.url: not a valid URL; percent-encode the password") from None
    address = parts.get("path") or f"{parts.get('host', 'localhost')}:{parts.get('port', 6379)}"
    options: dict[str, Any] = {
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "protocol": 2,
        # One more try covers a connection that the server closed while it was idle.
        "retry": Retry(NoBackoff(), 1),
    }
    tls: dict[str, Any] = {}
    if url.startswith("rediss://"):
        tls = {
            "ssl_ca_certs": redis.ssl_ca_location,
            "ssl_certfile": redis.ssl_certificate_location,
            "ssl_keyfile": redis.ssl_key_location,
            # From Python 3.13 this would refuse an authority made by a plain `openssl req -x509`.
            "ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT],
        }
    password = redis.password and redis.password.get_secret_value()
    if redis.sentinels:
        options |= tls | ({"ssl": True} if tls else {})
        own = redis.sentinel_password and redis.sentinel_password.get_secret_value()
        sentinel = Sentinel(
            [settings.parse_address(address) for address in redis.sentinels],
            sentinel_kwargs=options | {"password": own},
        )
        options["password"] = password
        options |= {key: parts[key] for key in ("username", "password", "db") if key in parts}
        client = sentinel.master_for(redis.sentinel_service, **options)
        return client, f"{', '.join(redis.sentinels)} (Sentinel)"
    kind = RedisCluster if redis.cluster else Redis
    return kind.from_url(url, password=password, **options | tls), address
