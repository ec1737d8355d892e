"""What an operator does on the broker, with another client than Upperhand's."""

import shlex
from itertools import pairwise

from confluent_kafka import admin as kafka

from tests.support import eventually


class Operator:
    """Each change returns once the broker has taken it up, but for one of rights."""

    def __init__(self, address):
        self._client = kafka.AdminClient({"bootstrap.servers": address, "log_level": 0})

    def create(self, topic, partitions=1, **settings):
        wanted = kafka.NewTopic(topic, partitions, config=settings)
        self._client.create_topics([wanted])[topic].result()
        eventually(lambda: topic in self.topics())

    def topics(self):
        return self._client.list_topics(timeout=30).topics

    def delete(self, topic):
        self._client.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.topics())

    def settings(self, topic):
        resource = kafka.ConfigResource("topic", topic)
        found = self._client.describe_configs([resource])[resource].result()
        return {key: entry.value for key, entry in found.items()}

    def set(self, topic, settings):
        entries = [
            kafka.ConfigEntry(key, value, incremental_operation=kafka.AlterConfigOpType.SET)
            for key, value in settings.items()
        ]
        resource = kafka.ConfigResource("topic", topic, incremental_configs=entries)
        self._client.incremental_alter_configs([resource])[resource].result()
        eventually(lambda: settings.items() <= self.settings(topic).items())

    def allow(self, resource, name, operations, pattern="prefixed"):
        """For the account `limited`."""
        bindings = [
            kafka.AclBinding(resource, name, pattern, "User:limited", "*", operation, "allow")
            for operation in operations
        ]
        for done in self._client.create_acls(bindings).values():
            done.result()

    def carry_out(self, command):
        """Does what this call of one of Kafka's scripts would."""
        tool, *words = shlex.split(command)

        def after(option):
            return [value for word, value in pairwise(words) if word == option]

        [topic] = after("--topic") or [None]
        if tool == "kafka-acls.sh":
            operations = [name.replace("Configs", "_configs") for name in after("--operation")]
            resource = "topic" if topic else "group"
            self.allow(resource, topic or after("--group")[0], operations, "literal")
        elif tool == "kafka-configs.sh":
            self.set(topic, dict([after("--add-config")[0].split("=")]))
        elif "--create" in words:
            settings = dict(setting.split("=") for setting in after("--config"))
            self.create(topic, int(after("--partitions")[0]), **settings)
        else:
            more = kafka.NewPartitions(topic, int(after("--partitions")[0]))
            self._client.create_partitions([more])[topic].result()
