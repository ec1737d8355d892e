"""Tickets, with which a web page reports one decision's impression and click without the token.

A ticket is its claims and their HMAC, both in base64. The key is on the control topic, so every
selector has the same one, and it outlives any process and Redis.
"""

import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from upperhand.control.follower import ControlFollower
from upperhand.control.records import TicketKey
from upperhand.control.writer import write_control
from upperhand.messages import Selection, to_milliseconds
from upperhand.streaming.clients import KafkaClients

_KEY_BYTES, _SIGNATURE_BYTES = 32, 18
# A selection with any other reason opens no decision, so there is nothing to report.
_RECORDED = None, "unavailable"


class Claims(NamedTuple):
    """What a ticket says of its decision. Its holder can read them, so they name no user."""

    experiment: str
    id: str
    opened: int
    positions: int


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Claims).decode


async def ensure_ticket_key(clients: KafkaClients, control: ControlFollower) -> None:
    """Selectors that start together may each write a key. All then sign with the topic's first."""
    if clients.config.http.origins and not control.state.all_of(TicketKey):
        await write_control(
            clients, TicketKey(secrets.token_hex(8), secrets.token_bytes(_KEY_BYTES))
        )
        await control.catch_up()


def add_tickets(selections: Iterable[Selection], control: ControlFollower) -> None:
    """Gives a ticket to each selection that has a decision, if `http.origins` lists any origin."""
    if not control.config.http.origins or not (keys := control.state.all_of(TicketKey)):
        return
    secret = keys[0].secret
    for s in selections:
        if s.arm and s.reason in _RECORDED:
            positions = len(s.slate) if s.slate else 1
            claims = _encode((s.experiment, s.id, to_milliseconds(s.time), positions))
            s.ticket = _ticket(urlsafe_b64encode(claims).rstrip(b"="), secret).decode()


def read_ticket(ticket: str, control: ControlFollower) -> Claims | None:
    """None unless a selector with this prefix made exactly this text."""
    offered = ticket.encode()
    claims = offered.partition(b".")[0]
    for key in control.state.all_of(TicketKey):
        if hmac.compare_digest(offered, _ticket(claims, key.secret)):
            return _decode(urlsafe_b64decode(claims + b"=="))
    return None


def _ticket(claims: bytes, secret: bytes) -> bytes:
    signature = hmac.digest(secret, claims, "sha256")[:_SIGNATURE_BYTES]
    return claims + b"." + urlsafe_b64encode(signature)
