"""Finds the value at a path such as `contexts.0.id`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from upperhand.inputs.checks import Unusable, decode_one

Getter = Callable[[Any], Any]

_ANY = msgspec.json.Decoder()


def dig(path: str) -> Getter:
    """The getter goes through objects, lists and JSON in strings. It gives None for no value."""
    steps = [(step, index_of(step)) for step in path.split(".")]

    def get(document: Any) -> Any:
        for key, index in steps:
            if type(document) is str:
                document = json_in(document)
            if type(document) is dict:
                document = document.get(key)
            elif type(document) is list and index is not None and index < len(document):
                document = document[index]
            else:
                return None
        return document

    return get


def index_of(step: str) -> int | None:
    return int(step) if step.isascii() and step.isdigit() and len(step) < 10 else None


# Several paths of one message often lead through the same string.
@lru_cache(4)
def json_in(text: str) -> Any:
    """None if the text is not JSON."""
    try:
        return decode_one(_ANY, text.encode())
    except Unusable:
        return None
