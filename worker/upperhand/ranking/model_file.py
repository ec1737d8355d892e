"""The model file: a preamble, and then MessagePack that holds only names and numbers."""

import struct
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from upperhand.context.packing import pack, unpack
from upperhand.factorization import UnreadableModel
from upperhand.personal.model import PersonalModel
from upperhand.ranking.ranker import Arms, Ranker
from upperhand.ranking.rated import Rated
from upperhand.runtime.errors import BadInput

FORMAT_VERSION = 1

_MAGIC = b"UPHMFILE"
# The magic, the format version, and a checksum of all that follows.
_PREAMBLE = struct.Struct("<8sIQ")
_OWNER_ONLY = 0o600


class _Contents(msgspec.Struct):
    """A ranker's parts. Arrays are little-endian bytes, and `model` is as the registry keeps it."""

    model: bytes
    version: int | None
    arms: list[str]
    in_play: bytes
    unit_reward: bytes
    means: bytes
    rated: tuple[bytes, bytes] | None = None
    features: bytes = pack({})


def check_replaceable(path: Path) -> None:
    """A slip such as `fit ratings.csv --save ratings.csv` must not cost anyone their data."""
    try:
        if not path.parent.is_dir():
            raise BadInput(f"cannot write {path}: its folder does not exist")
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(_MAGIC)) not in (_MAGIC, b""):
                    raise BadInput(f"{path} exists and is not a model file: choose another name")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def write_model(path: Path, ranker: Ranker, rated: Rated | None) -> None:
    """A new file is for its owner alone, since it tells users' tastes."""
    from upperhand.files.writer import replacing  # A program that only loads needs no Arrow.

    assert ranker.model is not None
    check_replaceable(path)
    arms = ranker.arms
    contents = _Contents(
        ranker.model.to_bytes(),
        ranker.version,
        list(arms.names[: len(arms.in_play) - 1]),
        arms.in_play.tobytes(),
        arms.unit_reward.astype("<f8").tobytes(),
        arms.means.astype("<f8").tobytes(),
        features=pack(ranker.model.features),
    )
    if rated is not None:
        contents.rated = (
            rated.user_keys.astype("<u8").tobytes(),
            rated.places.astype("<i4").tobytes(),
        )
    body = msgspec.msgpack.encode(contents)
    with replacing(path, _OWNER_ONLY) as draft, draft.open("wb") as file:
        file.writelines([_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, xxh3_64_intdigest(body)), body])


def read_model(path: Path) -> tuple[Ranker, Rated | None]:
    try:
        with path.open("rb") as file:
            checksum = _check_preamble(file.read(_PREAMBLE.size))
            body = file.read()
        if xxh3_64_intdigest(body) != checksum:
            raise ValueError("it was cut short or changed")
        return _unpack(msgspec.msgpack.decode(body, type=_Contents))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnreadableModel as error:
        raise UnreadableModel(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UnreadableModel(f"{path}: the model file is damaged: {error}") from None


def _check_preamble(preamble: bytes) -> int:
    """Returns the checksum."""
    if len(preamble) < _PREAMBLE.size or not preamble.startswith(_MAGIC):
        raise UnreadableModel(
            "it is not a model file; `upperhand fit --save` and `upperhand models export` write one"
        )
    _, version, checksum = _PREAMBLE.unpack(preamble)
    if version > FORMAT_VERSION:
        raise UnreadableModel(
            f"the file has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade Upperhand"
        )
    return int(checksum)


def _unpack(contents: _Contents) -> tuple[Ranker, Rated | None]:
    names = contents.arms
    model = replace(PersonalModel.from_bytes(contents.model), features=unpack(contents.features))
    in_play = np.frombuffer(contents.in_play, np.bool_, len(names) + 1)
    unit_reward = np.frombuffer(contents.unit_reward, "<f8", len(names) + 1)
    means = np.frombuffer(contents.means, "<f8", len(names) + 1)
    rated = None
    if contents.rated:
        keys = np.frombuffer(contents.rated[0], "<u8")
        rated = Rated(keys, np.frombuffer(contents.rated[1], "<i4", len(keys)))
        if ((rated.places < 0) | (rated.places >= len(names))).any():
            raise ValueError("a rating names no arm")
    arms = Arms.named(names, in_play, unit_reward, means, model)
    return Ranker(arms, model, contents.version), rated
