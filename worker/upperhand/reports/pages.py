"""Renders the templates of the HTML report and the console. A page needs no other file."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from upperhand.reports import charts


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def inline(name: str) -> Markup:
    """The style sheet or the script, to stand in a page as it is."""
    return Markup(files(__package__).joinpath("templates", name).read_text(encoding="utf-8"))


@cache
def digest(name: str) -> str:
    """What a content security policy must say to allow that text, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline(name).encode()).digest()).decode()}'"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"inline": inline, "digest": digest, "charts": charts}
    environment.filters["count"] = "{:,}".format
    environment.filters["type"] = lambda value: type(value).__name__
    return environment
