"""Judges Redis's settings, and whether its data fits the configuration and Kafka's."""

from collections.abc import Iterator

from upperhand.config import Config
from upperhand.doctor.finding import Finding
from upperhand.recovery.startup import Wiped
from upperhand.reports.status import read_status
from upperhand.runtime.errors import BadInput
from upperhand.store.connection import Store
from upperhand.store.inspection import RedisFacts

_OLDEST = 7
_NEARLY_FULL = 0.85


def check_redis(address: str, facts: RedisFacts) -> Iterator[Finding]:
    info = facts.info
    version = str(info.get("redis_version", _OLDEST))
    if int(version.partition(".")[0]) < _OLDEST:
        text = f"{address} is version {version}"
        yield Finding("problem", "Redis", text, f"Use Redis {_OLDEST} or later, or Valkey.")
    elif info.get("role") == "slave":
        remedy = "Name the primary in redis.url, or use redis.sentinels."
        yield Finding("problem", "Redis", f"{address} is a replica", remedy)
    elif facts.script_refusal:
        text = f"{address} refuses scripts: {facts.script_refusal}"
        remedy = "Give the account +@scripting +@read +@write on its keys, and Redis free memory."
        yield Finding("problem", "Redis", text, remedy)
    else:
        yield Finding("ok", "Redis", f"{address} runs scripts")

    if info:
        yield _eviction(info.get("maxmemory_policy", "unknown"))
        yield _persistence(facts)
        yield _memory(info.get("used_memory", 0), info.get("maxmemory", 0))
    else:
        text = "the account may not see the eviction and persistence settings"
        yield Finding("warning", "Redis", text, "Give the account +info.")


def _eviction(policy: str) -> Finding:
    remedy = "Set maxmemory-policy noeviction."
    if policy == "noeviction":
        return Finding("ok", "Redis eviction", policy)
    if policy.startswith("allkeys"):
        text = f"{policy} deletes statistics and open decisions when memory is full"
        return Finding("problem", "Redis eviction", text, remedy)
    text = f"{policy} may delete a new model before it serves"
    return Finding("warning", "Redis eviction", text, remedy)


def _persistence(facts: RedisFacts) -> Finding:
    subject, remedy = "Redis persistence", "Set appendonly yes."
    last_writes = (
        facts.info.get(f"{file}_status") for file in ("aof_last_write", "rdb_last_bgsave")
    )
    if "err" in last_writes:
        remedy = "Check its disk's space and permissions."
        return Finding("problem", subject, "its last write to disk failed", remedy)
    if facts.info.get("aof_enabled"):
        return Finding("ok", subject, "append-only file")
    text = {
        True: "snapshots only, so a restart goes back to the last one",
        False: "none, so after a restart the service waits for `upperhand rebuild`",
        None: "no append-only file, so a restart may need `upperhand rebuild`",
    }
    return Finding("warning", subject, text[facts.snapshots], remedy)


def _memory(used: int, allowed: int) -> Finding:
    limit = f"of {allowed / 2**20:,.0f} MiB" if allowed else "with no maxmemory"
    text = f"{used / 2**20:,.0f} MiB used, {limit}"
    if allowed and used > _NEARLY_FULL * allowed:
        return Finding("warning", "Redis memory", text, "Raise maxmemory, or shorten the windows.")
    return Finding("ok", "Redis memory", text)


async def check_ledger(config: Config, store: Store, had_ledger: bool) -> Finding:
    try:
        status = await read_status(config, store)
    except BadInput as error:
        text, _, remedy = str(error).partition("; ")
        return Finding("problem", "Redis data", text, remedy or None)
    if status["ledger"]:
        open_now = sum(experiment["open"] for experiment in status["experiments"].values())
        return Finding("ok", "Redis data", f"{open_now:,} open decisions")
    if had_ledger:
        text = str(Wiped(store, config)).partition("; ")[0]
        return Finding("problem", "Redis data", text, "Mend redis.url, or run `upperhand rebuild`.")
    return Finding("ok", "Redis data", "none yet")
