"""Answers for archived experiments, which need nothing but their winners."""

from upperhand.config import Topics
from upperhand.control.state import ControlState
from upperhand.inputs.decoding import Pile
from upperhand.ledger.admission import GIVEN_HEADER
from upperhand.ledger.output import CONCLUDED, encode
from upperhand.messages import Place, Request, Selection, to_time
from upperhand.runtime.user_keys import known_users
from upperhand.streaming.publisher import RecordSet
from upperhand.streaming.runs import Headers


def archived_selection(request: Request, control: ControlState, time: int) -> Selection:
    name, [user] = str(request.experiment), known_users([request.user])
    winner, settings = control.stage_of(name).winner, control.settings_of(name)
    assert settings
    selection = Selection(
        name, str(request.id), winner, None, settings.policy, to_time(time), user, reason=CONCLUDED
    )
    if winner is not None:
        selection.propensity = 1.0
        selection.slate = [Place(winner, 1.0)] if settings.slate else None
    return selection


def archived_answers(
    requests: Pile[Request], control: ControlState, topics: Topics
) -> list[RecordSet]:
    """A request that is read again gets the same bytes, so they need no place in the outbox."""
    answers: dict[int, list[tuple[bytes, bytes | None, Headers]]] = {}
    for request, record, (_, number) in zip(
        requests.messages, requests.records, requests.partitions, strict=True
    ):
        if GIVEN_HEADER not in record.headers:
            selection = archived_selection(request, control, max(record.timestamp, 0))
            answers.setdefault(number, []).append((encode(selection), record.key, record.headers))
    columns = {number: zip(*rows, strict=True) for number, rows in answers.items()}
    return [
        RecordSet(topics.selections, values, keys, headers, number)
        for number, (values, keys, headers) in columns.items()
    ]
