"""The ways in which Redis is run for others. Each gives a [redis] section, and its servers."""

import ssl
import time

import redis

from upperhand import local

PASSWORD = "correct-horse-battery"
LOCKED = {"requirepass": PASSWORD, "masterauth": PASSWORD}

# The account that docs/managed.md describes.
ACCOUNT = "~{test-*}:* +@all -@admin -@dangerous +info"


def certificates(pki):
    return {
        "ssl_ca_location": pki.ca,
        "ssl_certificate_location": pki.certificate,
        "ssl_key_location": pki.key,
    }


def operator(server, pki):
    files = {"ssl_ca_certs": pki.ca, "ssl_certfile": pki.certificate, "ssl_keyfile": pki.key}
    files["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
    return redis.Redis(local.HOST, server.port, password=PASSWORD, ssl=True, **files)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def password(start, pki):
    server = start(LOCKED)
    return {"url": server.url, "password": PASSWORD}, [server]


def account(start, pki, **options):
    server = start(
        {"requirepass": "the-operators", "user": f"app on >{PASSWORD} {ACCOUNT}"}, **options
    )
    return {"url": f"redis://app@{server.address}/0", "password": PASSWORD}, [server]


def tls(start, pki):
    server = start({**LOCKED, "tls-auth-clients": "no"}, tls=True)
    return {"url": f"rediss://:{PASSWORD}@{server.address}/2", "ssl_ca_location": pki.ca}, [server]


def valkey(start, pki):
    return account(start, pki, executable="valkey-server")


def sentinel(start, pki):
    """A primary, its replica and a sentinel, all with passwords and client certificates."""
    primary = start({**LOCKED, "repl-diskless-sync-delay": 0}, tls=True)
    replica = start({**LOCKED, "replicaof": f"{local.HOST} {primary.port}"}, tls=True)
    until(lambda: "sync: Finished with success" in replica.log())
    watching = {
        "requirepass": "the-sentinels",
        "sentinel monitor main": f"{local.HOST} {primary.port} 1",
        "sentinel auth-pass main": PASSWORD,
        "sentinel down-after-milliseconds main": 2000,
        "sentinel failover-timeout main": 5000,
    }
    watcher = start(watching, tls=True, sentinel=True)
    until(lambda: "+slave" in watcher.log())
    section = {"url": "rediss://", "password": PASSWORD, **certificates(pki)}
    section |= {"sentinels": [watcher.address], "sentinel_service": "main"}
    return section | {"sentinel_password": "the-sentinels"}, [primary, replica, watcher]


def cluster(start, pki):
    """Two nodes. The URL names the one with a single slot, so the keys are on the other."""
    ports = [local.free_port(), local.free_port()]
    settings = {**LOCKED, "cluster-enabled": "yes", "cluster-announce-ip": local.HOST}
    named, holder = nodes = [start(settings | {"cluster-port": port}, tls=True) for port in ports]
    with operator(named, pki) as first, operator(holder, pki) as second:
        first.execute_command("CLUSTER ADDSLOTS", 0)
        second.execute_command("CLUSTER ADDSLOTSRANGE", 1, 16383)
        first.execute_command("CLUSTER MEET", local.HOST, holder.port, ports[1])
    until(lambda: all("Cluster state changed: ok" in node.log() for node in nodes))
    return {"url": named.url, "cluster": True, "password": PASSWORD, **certificates(pki)}, nodes


DEPLOYMENTS = {make.__name__: make for make in (password, account, tls, valkey, sentinel, cluster)}
