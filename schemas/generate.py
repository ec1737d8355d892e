"""Writes the JSON Schemas, the OpenAPI file and the tables of docs/configuration.md."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import msgspec
from pydantic import BaseModel, SecretStr

from schemas import admin
from upperhand import config, messages
from upperhand.runtime import limits

ROOT = Path(__file__).parents[1]
MESSAGES = ["Request", "Selection", "Impression", "Reward", "Outcome", "Rejected"]
SECTIONS = {
    "top": config.Config,
    "experiments": config.Experiment,
    "inputs": config.Input,
    "kafka": config.Kafka,
    "redis": config.Redis,
    "http": config.Http,
    "log": config.Log,
}


def components(names):
    types = [getattr(messages, name) for name in names]
    return msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")[1]


def schema_of(name):
    schemas = msgspec.json.schema(getattr(messages, name))["$defs"]
    return schemas.pop(name) | ({"$defs": schemas} if schemas else {})


def content(description, schema):
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def one_or_many(name, most=limits.LIST_MESSAGES):
    one = {"$ref": f"#/components/schemas/{name}"}
    return {"oneOf": [one, {"type": "array", "items": one, "maxItems": most}]}


def just(field, json_type):
    return {"type": "object", "properties": {field: {"type": json_type}}, "required": [field]}


def post(name, summary, takes, answers):
    refusals = {
        "400": "A message cannot be used. Nothing of the call was.",
        "401": "`http.token` is set, and the call does not have it.",
        "403": "`http.token` is not set, and the call is from a web page or has a foreign `Host`.",
        "408": "The call took too long to send.",
        "413": "The body or the batch is too large.",
        "429": "A message would create an experiment, and a limit on that is reached.",
        "503": "Too many large calls are under way. Send it again.",
    }
    errors = {status: content(text, just("error", "string")) for status, text in refusals.items()}
    return {
        "post": {
            "operationId": name,
            "summary": summary,
            "security": [{"token": []}, {}],
            "requestBody": content("One, or a list.", one_or_many(takes)) | {"required": True},
            "responses": dict(sorted((errors | answers).items())),
        }
    }


def track():
    refusals = {
        "400": "An event cannot be used. Nothing of the call was.",
        "403": "`http.origins` lacks the page's origin, or the ticket is not genuine.",
        "410": "The window of the ticket's decision has ended.",
        "413": "The body is too large.",
        "503": "Kafka did not confirm. Send it again.",
    }
    answers = {"202": content("Kafka has it.", just("accepted", "integer"))}
    answers |= {status: content(text, just("error", "string")) for status, text in refusals.items()}
    takes = content("One, or a list.", one_or_many("PageEvent", limits.TRACK_EVENTS))
    return {
        "post": {
            "operationId": "track",
            "summary": "Report an impression or a click from a web page",
            "requestBody": takes | {"required": True},
            "responses": answers,
        }
    }


def rank():
    ranked = {"200": content("Nothing is recorded.", {"$ref": "#/components/schemas/Ranking"})}
    route = post("rank", "Rank arms by expected reward", "RankRequest", ranked)
    route["post"]["requestBody"] |= content("One.", {"$ref": "#/components/schemas/RankRequest"})
    return route


def get(name, summary, **answers):
    text = {"text/plain": {"schema": {"type": "string"}}}
    responses = {
        {"good": "200", "bad": "503"}[verdict]: {"description": description, "content": text}
        for verdict, description in answers.items()
    }
    return {"get": {"operationId": name, "summary": summary, "responses": responses}}


def openapi():
    selected = {"200": content("In the requests' order.", one_or_many("Selection"))}
    sent = {
        "202": content("Kafka has it.", just("accepted", "integer")),
        "503": content(
            "Kafka did not confirm, or the service is busy. Send it again.", just("error", "string")
        ),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Upperhand", "version": version("upperhand")},
        "servers": [{"url": f"http://{config.Http().bind}"}],
        "paths": {
            "/v1/select": post("select", "Choose an arm", "Request", selected),
            "/v1/impressions": post("impressions", "Report what was shown", "Impression", sent),
            "/v1/rewards": post("rewards", "Report what was earned", "Reward", sent),
            "/v1/fallbacks": post(
                "fallbacks", "Report an arm used in place of an answer", "Fallback", sent
            ),
            "/v1/rank": rank(),
            "/v1/track": track(),
            **admin.paths(),
            "/metrics": get("metrics", "Prometheus metrics", good="In the text format."),
            "/healthz": get("healthz", "Liveness", good="Alive.", bad="A loop has stalled."),
            "/readyz": get("readyz", "Readiness", good="Ready.", bad="What it waits for."),
        },
        "components": {
            "schemas": admin.components()
            | components([*MESSAGES[:4], "Fallback", "PageEvent", "RankRequest", "Ranking"]),
            "securitySchemes": {
                name: {"type": "http", "scheme": "bearer"} for name in ("token", "admin_token")
            },
        },
    }


def default_of(field):
    if field.is_required():
        return "required"
    value = field.default
    value = value.get_secret_value() if isinstance(value, SecretStr) else value
    return "" if value in (None, [], {}) else f"`{json.dumps(value, default=str)}`"


def table_of(section: type[BaseModel]):
    rows = [
        f"| `{key}` | {default_of(field)} | {field.description} |"
        for key, field in section.model_fields.items()
        if field.description
    ]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def files():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    documents = {f"{name.lower()}.json": dialect | schema_of(name) for name in MESSAGES}
    documents["openapi.json"] = openapi()
    texts = {
        ROOT / "schemas" / name: json.dumps(d, indent=2) + "\n" for name, d in documents.items()
    }
    page = ROOT / "docs/configuration.md"
    texts[page] = re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{table_of(SECTIONS[match[2]])}\n{match[3]}",
        page.read_text(),
        flags=re.DOTALL,
    )
    return texts


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
