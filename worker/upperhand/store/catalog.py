"""Creates the ledger, and numbers its experiments and arms."""

import uuid
from collections.abc import Mapping, Sequence
from enum import Flag, auto

import msgspec

from upperhand.config import Experiment
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput
from upperhand.store.connection import Store, lua
from upperhand.store.records import ARMS, FORMAT, Scale

_NAMES_A_CALL = 5000
# Experiments that left the configuration keep their numbers. A slot has 32 bits.
_EXPERIMENTS_EVER = 2**32 // ARMS - 1


class ArmState(Flag):
    ADDED = auto()
    PAUSED = auto()

    @property
    def text(self) -> str:
        return " ".join(str(state.name).lower() for state in self)

    @classmethod
    def parse(cls, text: str) -> "ArmState":
        return cls(sum(cls[word.upper()].value for word in text.split()))


def scale_of(experiment: Experiment) -> Scale:
    return experiment.reward_type, experiment.low, experiment.high


def check_scale(name: str, stored: Scale, experiment: Experiment) -> None:
    for key, was, now in zip(
        ("reward_type", "min", "max"), stored, scale_of(experiment), strict=True
    ):
        if was != now:
            raise BadInput(
                f"experiments.{name}.{key} was {was!r} and is now {now!r}, which would mix scales "
                "in its statistics; change it back, or use a new experiment name"
            )


async def ledger_id(store: Store) -> str | None:
    """None when Redis has no ledger under this prefix."""
    found, version = await store.redis.hmget(store.key("state"), ["id", "format"])
    if found and int(version) > FORMAT:
        raise BadInput(
            f"the data in Redis at {store.address} has format {int(version)}, and this release "
            f"reads format {FORMAT}; upgrade Upperhand"
        )
    return found.decode() if found else None


async def create_ledger(store: Store) -> None:
    """Does nothing if there is one."""
    await store.redis.hsetnx(store.key("state"), "format", FORMAT)
    await store.redis.hsetnx(store.key("state"), "id", uuid.uuid4().hex)


async def register_experiments(store: Store, experiments: Mapping[str, Experiment]) -> None:
    """With the arms that they list. Refuses one whose reward scale has changed."""
    if not experiments:
        return
    scales, names = store.key("scales"), list(experiments)
    writes = store.redis.pipeline(transaction=False)
    for name, experiment in experiments.items():
        writes.hsetnx(scales, name, msgspec.json.encode(scale_of(experiment)))
    await writes.execute()
    for name, stored in zip(names, await store.redis.hmget(scales, names), strict=True):
        check_scale(name, msgspec.json.decode(stored, type=Scale), experiments[name])
    await _register(store, "experiments", names, _EXPERIMENTS_EVER)
    numbers = await store.redis.hmget(store.key("experiments:numbers"), names)
    for number, experiment in zip(numbers, experiments.values(), strict=True):
        if number and experiment.arms:
            await register_arms(store, int(number), [arm.name for arm in experiment.arms])


async def register_arms(store: Store, experiment: int, names: Sequence[str]) -> None:
    """Those past the limit are left out, which a refreshed mirror shows."""
    await _register(store, f"arms:{experiment}", names, limits.ARMS_IN_EXPERIMENT)


async def _register(store: Store, aspect: str, names: Sequence[str], limit: int) -> None:
    keys = [store.key(key) for key in ("state", f"{aspect}:numbers", aspect, "revisions")]
    for first in range(0, len(names), _NAMES_A_CALL):
        arguments = [aspect, limit, *names[first : first + _NAMES_A_CALL]]
        await store.script(lua("register"))(keys, arguments)


async def set_arm_state(store: Store, experiment: int, arm: int, state: ArmState) -> None:
    await _revise(store, "arm_states", [("arm_states", experiment * ARMS + arm, state.text)])


async def set_memories(store: Store, memories: Mapping[int, bytes]) -> None:
    changes = [(f"memory:{number}", number, memory) for number, memory in memories.items()]
    await _revise(store, "memories", changes)


async def _revise(store: Store, name: str, changes: Sequence[tuple[str, int, str | bytes]]) -> None:
    keys = [store.key(key) for key in ("state", name, "revisions")]
    await store.script(lua("revise"))(keys, [part for change in changes for part in change])
