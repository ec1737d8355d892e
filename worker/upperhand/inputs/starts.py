"""Leaves out what an existing topic held before an input that starts at its end was added."""

from collections.abc import Mapping

from upperhand.config import Config
from upperhand.control.follower import ControlFollower
from upperhand.control.records import InputStart
from upperhand.control.state import ControlState
from upperhand.control.writer import write_control
from upperhand.inputs.decoding import Inbox
from upperhand.messages import MESSAGE_TYPES
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.runs import Partition, Run


def unrecorded_starts(config: Config, control: ControlState) -> list[InputStart]:
    """Of the inputs that start at their topic's end. The records do not yet say where that is."""
    from_beginning = {(s.topic, s.kind) for s in config.inputs if not s.starts_at_end}
    recorded = {(start.topic, start.kind) for start in control.all_of(InputStart)}
    new = {(s.topic, s.kind) for s in config.inputs} - from_beginning - recorded
    return [InputStart(*pair) for pair in sorted(new)]


async def record_starts(clients: KafkaClients, control: ControlFollower) -> None:
    for start in unrecorded_starts(clients.config, control.state):
        async with clients.reader() as reader:
            ends = await reader.end_offsets(await reader.partitions([start.topic]))
            topic_id = (await reader.topic_ids([start.topic])).get(start.topic, "")
        numbered = {partition.partition: end for partition, end in ends.items()}
        await write_control(clients, InputStart(start.topic, start.kind, topic_id, numbered))
        await control.catch_up()


def _start_offsets(
    control: ControlState, partition: Partition, topic_ids: Mapping[str, str]
) -> dict[str, int]:
    """For each type of message, the offset before which the partition has none to read."""
    return {
        start.kind: start.ends.get(partition.partition, 0)
        for start in control.all_of(InputStart)
        if start.topic == partition.topic and start.topic_id == topic_ids.get(start.topic)
    }


def first_wanted(
    config: Config, control: ControlState, partition: Partition, topic_ids: Mapping[str, str]
) -> int:
    """No input has a message to read before this offset."""
    starts = _start_offsets(control, partition, topic_ids)
    kinds = {source.kind for source in config.inputs if source.topic == partition.topic}
    return min((starts.get(kind, 0) for kind in kinds), default=0)


def drop_before_start(
    inbox: Inbox, runs: Mapping[Partition, Run], control: ControlState, topic_ids: Mapping[str, str]
) -> None:
    for partition, run in runs.items() if control.all_of(InputStart) else ():
        for kind, start in _start_offsets(control, partition, topic_ids).items():
            if run.start < start:
                pile = inbox.pile_of(MESSAGE_TYPES[kind])
                pairs = zip(pile.records, pile.partitions, strict=True)
                pile.keep([own != partition or record.offset >= start for record, own in pairs])
