import pytest

from upperhand import local
from upperhand.config import make_config
from upperhand.runtime.errors import UpperhandError
from upperhand.streaming.publisher import Publisher, RecordSet
from upperhand.streaming.reader import Reader
from upperhand.streaming.topics import ensure_topics


@pytest.mark.parametrize(
    "way",
    [
        "TLS",
        "client certificate",
        "client certificate with a password",
        "PLAIN",
        "SCRAM-SHA-256",
        "SCRAM-SHA-512",
        "SCRAM without TLS",
    ],
)
async def test_topics_are_made_written_and_read_with(way, ways, prefix):
    config = make_config({"prefix": prefix, "kafka": ways[way] | {"partitions": 1}})
    await ensure_topics(config)
    async with Publisher(config) as publisher:
        await publisher.publish([RecordSet(config.topics.requests, [b"hello"])])
    async with Reader(config) as reader:
        runs = [records async for _, records in reader.scan_topic(config.topics.requests)]
    assert [record.value for records in runs for record in records] == [b"hello"]


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("wrong password", "kafka.sasl_password"),
        ("wrong SCRAM password", "kafka.sasl_password"),
        ("unknown authority", "kafka.ssl_ca_location"),
        ("the system's authorities", "kafka.ssl_ca_location"),
        ("another name than the certificate's", "Hostname mismatch"),
        ("no client certificate", "kafka.ssl_certificate_location"),
        ("wrong key password", "cannot load the certificates or key"),
        ("plaintext to TLS", "kafka.security_protocol"),
        ("TLS to plaintext", "kafka.security_protocol"),
        ("no login", "kafka.security_protocol"),
        ("needless login", "kafka.security_protocol"),
        ("nothing there", "connection refused"),
    ],
)
async def test_a_refusal_names_its_cause_and_no_secret(mistake, named, ways, broker, pki):
    wrong = "a-wrong-secret"
    by_name = broker.addresses["TLS"].replace(local.HOST, "localhost")
    settings = {
        "wrong password": ways["PLAIN"] | {"sasl_password": wrong},
        "wrong SCRAM password": ways["SCRAM-SHA-512"] | {"sasl_password": wrong},
        "unknown authority": ways["TLS"] | {"ssl_ca_location": pki.other_ca},
        "the system's authorities": ways["TLS"] | {"ssl_ca_location": None},
        "another name than the certificate's": ways["TLS"] | {"brokers": [by_name]},
        "no client certificate": ways["TLS"] | {"brokers": [broker.addresses["MUTUAL"]]},
        "wrong key password": ways["client certificate with a password"]
        | {"ssl_key_password": wrong},
        "plaintext to TLS": {"brokers": [broker.addresses["TLS"]]},
        "TLS to plaintext": ways["TLS"] | {"brokers": [broker.address]},
        "no login": ways["TLS"] | {"brokers": [broker.addresses["SASLTLS"]]},
        "needless login": ways["PLAIN"] | {"brokers": [broker.addresses["TLS"]]},
        "nothing there": {"brokers": [f"{local.HOST}:{local.free_port()}"]},
    }[mistake]
    with pytest.raises(UpperhandError) as raised:
        await ensure_topics(make_config({"kafka": settings}))
    assert named in str(raised.value)
    assert wrong not in str(raised.value) and pki.password not in str(raised.value)
