"""The admin routes' part of the OpenAPI file."""

import msgspec

from upperhand.config import Experiment
from upperhand.web.admin import ROOT, ArmUpdate, Filters, Winner

REFERENCE = "#/components/schemas/{name}"
TEXT, COUNT, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
MAYBE_TEXT = {"type": ["string", "null"]}
STATE = {"enum": ["running", "concluded", "archived"]}
REFUSALS = {
    "400": "The query or the body cannot be used.",
    "401": "`http.admin_token` is set, and the call does not have it.",
    "403": "The admin routes are off, or the call is from another site's page.",
    "404": "There is no such experiment or arm.",
    "409": "The file defines the experiment, its state forbids this, or a limit is reached.",
    "503": "Kafka or Redis is away. The change may have been made; send it again.",
}


def named(name):
    return {"$ref": REFERENCE.format(name=name)}


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def list_of(items):
    return {"type": "array", "items": items}


def components():
    settings = Experiment.model_json_schema(ref_template=REFERENCE.replace("name", "model"))
    settings["description"] = "The keys of `[experiments.NAME]`. An arm may be just its name."
    for key in "window", "retrain_every", "half_life", "sticky", "archive_after", "retire_after":
        own = settings["properties"][key]
        own.pop("anyOf", None), own.pop("maximum", None)
        own["type"] = ["string", "null"]
    settings["properties"]["arms"]["anyOf"][0]["items"] = {"anyOf": [TEXT, named("Arm")]}
    del settings["required"]
    arm = having(
        state={"enum": ["in_play", "paused", "removed"]},
        **dict.fromkeys(["selections", "pulls", "observed"], COUNT),
        **dict.fromkeys(["reward_sum", "mean", "low", "high", "probability_best"], NUMBER),
    )
    experiment = having(
        state=STATE,
        winner=MAYBE_TEXT,
        arms={"type": "object", "additionalProperties": arm},
        **dict.fromkeys(["open", "waiting", "outcomes", "unmatched"], COUNT),
        model={"type": ["integer", "null"]},
        position_bias=list_of(NUMBER),
        settings=named("Settings"),
        origin={"enum": ["file", "admin", "template"]},
        changes=list_of(having(time=TEXT, action=TEXT, detail=TEXT, by=TEXT)),
    )
    bodies = msgspec.json.schema_components([Winner, ArmUpdate], ref_template=REFERENCE)[1]
    return settings.pop("$defs") | {"Settings": settings, "Experiment": experiment} | bodies


def operation(name, summary, answer=None, takes=None, refusals=REFUSALS):
    def content(description, schema):
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    responses = {"200": content("As it is now.", answer or named("Experiment"))}
    responses |= {status: content(REFUSALS[status], having(error=TEXT)) for status in refusals}
    found = {"operationId": name, "summary": summary, "security": [{"admin_token": []}, {}]}
    body = {"requestBody": content("It may be empty.", named(takes))} if takes else {}
    return found | body | {"responses": responses}


def in_path(*names):
    return {
        "parameters": [{"name": n, "in": "path", "required": True, "schema": TEXT} for n in names]
    }


def paths():
    filters = msgspec.json.schema(Filters)["$defs"]["Filters"]["properties"]
    page = having(
        experiments=list_of(having(name=TEXT, state=STATE, winner=MAYBE_TEXT)),
        next=MAYBE_TEXT | {"description": "The `after` of the next page, if there is one."},
    )
    listing = operation("listExperiments", "List experiments", page, None, ["400", "401", "403"])
    listing["parameters"] = [{"name": n, "in": "query", "schema": s} for n, s in filters.items()]
    one, name = ROOT + "/{name}", in_path("name")
    get = operation("getExperiment", "Read one", refusals=["401", "403", "404", "503"])
    put = operation(
        "setExperiment", "Create it, or change some keys; null unsets", None, "Settings"
    )
    set_arm = operation("setArm", "Add or change an arm", having(arms_in_play=COUNT), "ArmUpdate")
    return {
        ROOT: {"get": listing},
        one: name | {"get": get, "put": put},
        f"{one}/conclude": name | {"post": operation("conclude", "Name a winner", None, "Winner")},
        f"{one}/reopen": name | {"post": operation("reopen", "Let it run again")},
        f"{one}/archive": name | {"post": operation("archive", "Keep the totals, free the rest")},
        one + "/arms/{arm}": in_path("name", "arm") | {"put": set_arm},
    }
