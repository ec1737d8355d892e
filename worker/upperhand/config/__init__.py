"""The configuration: one TOML file, overridden by environment variables and secret files."""

from upperhand.config.experiments import Experiment, Metric
from upperhand.config.inputs import Input
from upperhand.config.kafka import Kafka
from upperhand.config.loading import load_config, make_config, make_experiment
from upperhand.config.servers import Http, Log, Redis
from upperhand.config.settings import Config, Topics
from upperhand.config.values import parse_address, parse_duration

__all__ = [
    "Config",
    "Experiment",
    "Http",
    "Input",
    "Kafka",
    "Log",
    "Metric",
    "Redis",
    "Topics",
    "load_config",
    "make_config",
    "make_experiment",
    "parse_address",
    "parse_duration",
]
