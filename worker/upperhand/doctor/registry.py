"""Checks that the schema registry answers, and takes the account."""

from upperhand.config import Config
from upperhand.doctor.finding import Finding
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.streaming.schema_registry import SchemaRegistry

SUBJECT = "Schema registry"
REMEDY = "Start the registry, or mend kafka.schema_registry and its account."


async def check_registry(config: Config) -> Finding:
    wanted = {source.format.upper() for source in config.inputs if source.needs_registry}
    try:
        registry = SchemaRegistry(config.kafka)
        formats = await registry.formats()
    except (Unreachable, BadInput) as error:
        return Finding("problem" if wanted else "warning", SUBJECT, str(error), REMEDY)
    if missing := wanted - set(formats):
        text = f"{registry.address} holds no schemas in {min(missing)}"
        return Finding("problem", SUBJECT, text, "Check the format of each of the inputs.")
    return Finding("ok", SUBJECT, f"{registry.address} has {', '.join(sorted(formats))}")
