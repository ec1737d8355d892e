"""Reads the file, and words its mistakes."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from upperhand.config.dev import DevServers, find_dev_servers
from upperhand.config.experiments import Experiment
from upperhand.config.kafka import Kafka
from upperhand.config.servers import Http, Log, Redis
from upperhand.config.settings import Config
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput


def config_path(path: Path | None) -> Path:
    return path or Path(os.environ.get("UPPERHAND_CONFIG") or "upperhand.toml")


def load_config(path: Path | None = None, dev: DevServers | None = None) -> Config:
    """While `upperhand dev` runs with the file, its servers take the place of any others."""
    path = config_path(path)
    dev = dev or find_dev_servers(path)
    try:
        with path.open("rb") as file:
            content = file.read(limits.CONFIG_BYTES + 1)
        if len(content) > limits.CONFIG_BYTES:
            raise BadInput(f"{path}: larger than {limits.CONFIG_BYTES} bytes")
        values = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        advice = ", or let `upperhand dev` write one" * isinstance(error, FileNotFoundError)
        raise BadInput(
            f"cannot read the configuration {path}: {error.strerror}; name it with --config{advice}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML in UTF-8: {error}") from None
    return make_config(values, str(path), dev.config_class() if dev else Config)


def make_config(
    values: dict[str, Any], source: str = "configuration", config_class: type[Config] = Config
) -> Config:
    # BaseSettings would take a key such as _env_file as an order to itself.
    if unknown := [key for key in values if key not in Config.model_fields]:
        raise BadInput(f"{source}: {unknown[0]}: unknown key")
    _refuse_near_misses()
    _refuse_bytes()
    try:
        return config_class(**values)
    except ValidationError as error:
        raise BadInput(f"{source}: {_describe_all(error)}") from None
    except (SettingsError, OSError) as error:
        raise BadInput(f"environment or secret files: {error}") from None
    except UnicodeDecodeError:
        raise BadInput("a file in $UPPERHAND_SECRETS_DIR is not UTF-8 text") from None


def make_experiment(base: Mapping[str, Any], changes: Mapping[str, Any], name: str) -> Experiment:
    """The changes are a JSON merge patch: tables are merged, and None unsets a key."""
    if unknown := [key for key in changes if key not in Experiment.model_fields]:
        raise BadInput(f"experiment {name!r}: {unknown[0][:100]}: unknown key")
    try:
        return Experiment.model_validate(_patched(base, changes))
    except ValidationError as error:
        raise BadInput(f"experiment {name!r}: {_describe_all(error)}") from None


def _patched(base: object, patch: object) -> object:
    if not isinstance(patch, Mapping):
        return patch
    old = base if isinstance(base, Mapping) else {}
    merged = {**old, **{key: _patched(old.get(key), value) for key, value in patch.items()}}
    return {key: value for key, value in merged.items() if value is not None}


def _refuse_near_misses() -> None:
    """UPPERHAND_REDIS_URL would be passed over in silence, and the default server used."""
    for section in Kafka, Redis, Http, Log:
        for key in section.model_fields:
            if (name := f"UPPERHAND_{section.__name__}_{key}".upper()) in os.environ:
                right = f"UPPERHAND_{section.__name__}__{key}".upper()
                raise BadInput(f"{name}: unknown variable; write {right}, with two underscores")


def _refuse_bytes() -> None:
    """A client would fail on them later, and its error would quote a piece of the password."""
    for name, value in os.environ.items():
        if name.upper().startswith("UPPERHAND_") and "__" in name:
            try:
                value.encode()
            except UnicodeEncodeError:
                raise BadInput(f"{name}: its value is not UTF-8 text") from None


def _describe_all(error: ValidationError) -> str:
    # A misspelt key also leaves the right one missing; the misspelling is the cause.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return "; ".join(map(_describe, problems[:3]))


def _describe(problem: ErrorDetails) -> str:
    plain = {"extra_forbidden": "unknown key", "missing": "required"}
    cause = plain.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    key = ".".join(map(str, problem["loc"]))
    return f"{key}: {cause}" if key else cause
