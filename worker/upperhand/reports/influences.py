"""What in one decision's context moved the choice."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from upperhand.control.arm_features import arm_features
from upperhand.control.state import ControlState
from upperhand.messages import Context
from upperhand.models import blobs
from upperhand.personal.model import PersonalModel
from upperhand.streaming.clients import KafkaClients

KEYS_LISTED, RIVALS = 5, 200
LEAST_FACTOR = 1.02


class Influence(msgspec.Struct):
    """How one key's value multiplied the expected rewards, against other visitors' values."""

    key: str
    value: Any
    arm: float
    """The factor for the chosen arm."""
    others: float
    """The mean factor for the other arms."""


class Influences(msgspec.Struct):
    """The keys that did most to set the chosen arm apart, by this version of the model."""

    model: int
    expected_reward: float
    keys: list[Influence]


async def influences_on(
    clients: KafkaClients,
    control: ControlState,
    experiment: str,
    number: int,
    arm: str,
    context: Context | None,
) -> Influences | None:
    """By version `number`, or if that is no longer kept, by the nearest that is."""
    versions = control.history(experiment).versions
    if not versions:
        return None
    version = versions[min(versions, key=lambda kept: abs(kept - number))]
    wanted = [blob for blob in control.blobs.values() if blob.name == version.blob]
    stored = [data async for _, data in blobs.download(clients, wanted)]
    if not (stored and (model := (whole := PersonalModel.from_bytes(stored[0])).context)):
        return None
    from upperhand.context.explaining import factors_of

    leading = np.argsort(-model.means[:-1])[:RIVALS]
    names = list(dict.fromkeys([arm, *(model.labels.arm_names[place] for place in leading)]))
    whole = replace(whole, features=arm_features(control, experiment))
    arms, keys = whole.arm_rows(names), []
    for key, (own, *others) in factors_of(model, context, arms[:, 1:]).items():
        value, rest = (context or {}).get(key), float(np.mean(others)) if others else 1.0
        if max(own / rest, rest / own) >= LEAST_FACTOR:
            keys.append(Influence(key, value, float(own), rest))
    keys.sort(key=lambda found: -abs(np.log(found.arm / found.others)))
    reading = whole.read(np.zeros(1, np.uint64), [context])
    expected = float(reading.expected(np.zeros(1, np.int32), arms[:1])[0, 0])
    return Influences(version.number, expected, keys[:KEYS_LISTED])
