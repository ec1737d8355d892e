"""Reads the console's forms."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from upperhand.runtime.errors import BadInput
from upperhand.web.calls import read_body

_MOST_FIELDS = 20
_LARGEST_FORM = 512 * 1024
_SHARES = {"holdout": "Holdout", "conclude_within": "Conclude by itself within"}
# The fields that each goal needs. The page hides the others, which may still hold a value.
_BOUNDS = {
    "amount": {"max": "Highest value"},
    "rating": {"min": "Lowest rating", "max": "Highest value"},
}


async def read_form(call: web.Request) -> dict[str, str]:
    body = await read_body(call, _LARGEST_FORM)
    try:
        return dict(parse_qsl(body.decode(), errors="strict", max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise BadInput("the form is not one of the console's") from None


def settings_in(form: Mapping[str, str], has_template: bool) -> dict[str, Any]:
    """Of a new experiment. What is left empty comes from its template, or is the default."""
    settings: dict[str, Any] = {} if has_template else {"count_on": "impression"}
    for key in "count_on", "reward_type", "window":
        if text := form.get(key, "").strip():
            settings[key] = text
    if arms := [line.strip() for line in form.get("arms", "").split("\n") if line.strip()]:
        settings["arms"] = arms
    for key, label in _BOUNDS.get(settings.get("reward_type", ""), {}).items():
        settings[key] = _number(form.get(key, ""), label)
    for key, label in _SHARES.items():
        if text := form.get(key, "").strip():
            settings[key] = _number(text, label) / 100
            if not 0 <= settings[key] <= 1:
                raise BadInput(f'"{label}" must be from 0 to 100')
    return settings


def _number(text: str, label: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BadInput(f'"{label}" must be a number') from None
