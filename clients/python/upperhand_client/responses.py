"""What a response, or the lack of one, means."""

import msgspec

from upperhand_client.errors import Refused, Unavailable
from upperhand_client.messages import Message, decode

_PASSING_STATUSES = 408, 429
_ANSWER_FIELDS = {"select": {"experiment", "id", "arm"}, "rank": {"arms"}}


def answer_of(route: str, status: int, content: bytes) -> Message:
    """Raises `Refused` or `Unavailable`."""
    try:
        answer = decode(content)
    except (msgspec.DecodeError, ValueError):
        answer = {}
    if status >= 300:
        reason = str(answer.get("error") or f"the answer's status is {status}")
        if status >= 500 or status in _PASSING_STATUSES:
            raise Unavailable(reason, may_have_arrived=not reason.endswith("nothing was sent"))
        raise Refused(reason, status)
    if not answer.keys() >= _ANSWER_FIELDS.get(route, {"accepted"}):
        raise Refused("the answer is not Upperhand's; check the URL", status)
    return answer


def too_late(seconds: float) -> Unavailable:
    return Unavailable(f"the service did not answer within {seconds:g} s")


def not_connected(error: Exception) -> Unavailable:
    return Unavailable(f"cannot connect to the service: {error}", may_have_arrived=False)


def broken(error: Exception) -> Unavailable:
    """It names only the type, since such an error may hold the call's headers, and the token."""
    return Unavailable(f"the connection broke: {type(error).__name__}")
