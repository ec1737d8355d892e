"""Runs the service on a Kafka and a Redis of its own, whose data stay under `data_dir`."""

import asyncio
import fcntl
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from upperhand import local
from upperhand.config import Config, load_config, parse_address
from upperhand.config.dev import DevServers, announced, find_dev_servers
from upperhand.config.loading import config_path
from upperhand.runtime.errors import BadInput, UpperhandError
from upperhand.service.process import check_runnable, run_service
from upperhand.streaming.topics import create_input_topics
from upperhand.web.access import is_loopback

STARTER = Path(__file__).with_name("starter.toml")

Say = Callable[[str], object]


class _Ports(msgspec.Struct):
    """Those of the last run, which a developer's own programs may have been given."""

    kafka: int = 0
    redis: int = 0


def run_dev(path: Path | None, say: Say) -> None:
    """Until Ctrl-C or SIGTERM."""
    path = config_path(path)
    if find_dev_servers(path):
        raise UpperhandError(f"`upperhand dev` is already running with {path}")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _stop_on_signals()
        with _writing():
            if not path.exists():
                path.write_bytes(STARTER.read_bytes())
                say(f"Wrote a starter configuration to {path}")
            config = load_config(path, DevServers())
            check_runnable(config)
            folder = stack.enter_context(_own_folder(config.data_dir.absolute() / "dev"))
            kafka, redis = _servers_in(folder)
            servers = DevServers(kafka.address, redis.url, str(folder / "trainer"))
            stack.enter_context(announced(path, servers))
        config = load_config(path)
        _check_http_ports(config)
        say("Starting Kafka and Redis.")
        stack.enter_context(kafka)
        stack.enter_context(redis)
        asyncio.run(create_input_topics(config))
        say("Starting Upperhand. The first start takes up to a minute, since it compiles.")
        run_service(config, path, None, False, on_ready=lambda: say(_welcome(config, folder)))
        _stop_on_signals()
        say("Stopping Kafka and Redis.")


def _stop_on_signals() -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write {error.filename or 'a file'}: {error.strerror}") from None


@contextmanager
def _own_folder(folder: Path) -> Iterator[Path]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UpperhandError(
                f"another `upperhand dev` is using {folder}: stop it, or set another data_dir"
            ) from None
        yield folder


def _servers_in(folder: Path) -> tuple[local.Kafka, local.Redis]:
    """Never on the usual ports, where the commands of other projects would find them by default."""
    file, last = folder / "ports.json", _Ports()
    with suppress(FileNotFoundError, msgspec.MsgspecError):
        last = msgspec.json.decode(file.read_bytes(), type=_Ports)
    ports = _Ports(local.free_port(last.kafka), local.free_port(last.redis))
    file.write_bytes(msgspec.json.encode(ports))
    kafka = local.Kafka(port=ports.kafka)
    redis = local.Redis({"appendonly": "yes"}, port=ports.redis)
    kafka.lasting_folder, redis.lasting_folder = folder / "kafka", folder / "redis"
    return kafka, redis


def _check_http_ports(config: Config) -> None:
    """The service would say so too, but only after the servers have started."""
    for key, bind in ("bind", config.http.bind), ("trainer_bind", config.http.trainer_bind):
        if local.is_taken(parse_address(bind).port):
            raise UpperhandError(f"another program listens on {bind}: stop it, or set http.{key}")


def _welcome(config: Config, folder: Path) -> str:
    http = config.http
    has_console = http.admin_token or (is_loopback(http.bind) and not http.token)
    places = {
        "HTTP": f"http://{http.bind}",
        "Console": f"http://{http.bind}/console" if has_console else "off; set http.admin_token",
        "Kafka": config.kafka.brokers[0],
        "Redis": config.redis.url.get_secret_value(),
        "Data": folder,
    }
    lines = [f"  {name:<9}{place}" for name, place in places.items()]
    return "\n".join(["", "Upperhand is ready. Ctrl-C stops it.", *lines, ""])
