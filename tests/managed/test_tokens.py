import asyncio
import os
import sys
from base64 import urlsafe_b64decode
from urllib.parse import parse_qs, urlsplit

import pytest
from aiokafka.protocol.metadata import MetadataRequest

from tests.managed.issuer import SECRET
from tests.support import Service, eventually
from tests.support.schema_registry import serving
from upperhand import local
from upperhand.config import make_config
from upperhand.runtime.errors import BadInput, UpperhandError
from upperhand.streaming import tokens
from upperhand.streaming.connection import client_settings
from upperhand.streaming.failover import FailoverClient
from upperhand.streaming.topics import ensure_topics


@pytest.fixture(autouse=True)
def _no_token_of_another_test(monkeypatch):
    monkeypatch.setattr(tokens, "_shared", [])


@pytest.fixture
def oauth(issuer):
    """The keys of the [kafka] section that say how to log in."""
    issuer.reset()
    with serving(issuer.answer) as url:
        yield {
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": "OAUTHBEARER",
            "sasl_oauthbearer_token_endpoint_url": f"{url}/token",
            "sasl_oauthbearer_client_id": "app",
            "sasl_oauthbearer_client_secret": SECRET,
        }


@pytest.fixture
def listener(broker, pki):
    return {"brokers": [broker.addresses["OAUTH"]], "ssl_ca_location": pki.ca}


def test_the_service_outlives_its_tokens(oauth, listener, issuer, broker, redis_server, tmp_path):
    issuer.seconds = 8
    kafka = oauth | listener | {"sasl_oauthbearer_extensions": {"logicalCluster": "lkc-1"}}
    experiments = {"e": {"arms": ["a"], "count_on": "selection"}}
    with Service(tmp_path, broker.address, redis_server.url, experiments, kafka=kafka) as service:
        worker, ids = service.start(), []

        def is_answered_until(issued):
            ids.append(len(ids))
            service.select([{"experiment": "e", "id": ids[-1]}])
            return issuer.issued >= issued

        last = issuer.issued + 3
        eventually(lambda: is_answered_until(last))
        assert service.total("e", "pulls") == len(ids)
        assert "s3cret" not in worker.log() and "eyJ" not in worker.log()


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ({"sasl_oauthbearer_client_secret": "wrong s3cret"}, "401; check kafka.sasl_oauthbearer"),
        ({"sasl_oauthbearer_scope": "another-audience"}, "refused; check the token's issuer"),
        ({"sasl_oauthbearer_token_endpoint_url": "http://{}"}, "no token from http://127"),
    ],
)
async def test_a_refusal_names_its_cause_and_no_secret(mistake, named, oauth, listener):
    unused = f"{local.HOST}:{local.free_port()}"
    mistake = {key: value.format(unused) for key, value in mistake.items()}
    with pytest.raises(UpperhandError, match=named) as raised:
        await ensure_topics(make_config({"kafka": oauth | listener | mistake}))
    assert "s3cret" not in str(raised.value)


async def test_a_connection_is_replaced_once_there_is_a_new_token(oauth, listener, prefix):
    now, config = 0.0, make_config({"prefix": prefix, "kafka": oauth | listener})
    source = tokens.ClientCredentials(config.kafka, lambda: now)
    tokens._shared.append((config.kafka, source))
    client = FailoverClient(**client_settings(config.kafka))
    await client.bootstrap()
    try:
        first, old = await source.token(), await client._get_conn(1)
        assert await client._get_conn(1) is old
        now = 2000
        while source.latest() == first:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        under_way = old.send(MetadataRequest([]))
        assert await client._get_conn(1) not in (old, None)
        assert (await under_way).brokers
    finally:
        await client.close()
    assert not old.connected()


async def test_a_token_is_shared_renewed_early_and_kept_through_an_outage(oauth, issuer):
    now, kafka = 0.0, make_config({"kafka": oauth}).kafka
    assert tokens.tokens_for(kafka) is tokens.tokens_for(kafka.model_copy())
    source = tokens.ClientCredentials(kafka, lambda: now)
    [first] = set(await asyncio.gather(*(source.token() for _ in range(10))))
    assert issuer.issued == 1

    now, issuer.is_up = 3000, False
    assert await source.token() == first
    now = 3601
    with pytest.raises(tokens.NoToken, match="it answered 503"):
        await source.token()

    now, issuer.is_up = 3603, True
    assert await source.token() != first


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """The signer finds only made-up credentials, and may ask no server for others."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-s3cret")
    return {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}


def signer(kafka):
    return client_settings(make_config({"kafka": kafka}).kafka)["sasl_oauth_token_provider"]


async def test_an_iam_token_is_signed_for_the_region_in_the_brokers_name(aws):
    brokers = ["b-1.shop.abc123.c2.kafka.eu-west-3.amazonaws.com:9098"]
    token = await signer(aws | {"brokers": brokers}).token()
    url = urlsplit(urlsafe_b64decode(token + "==").decode())
    query = parse_qs(url.query)
    assert url.hostname == "kafka.eu-west-3.amazonaws.com"
    assert query["Action"] == ["kafka-cluster:Connect"] and query["X-Amz-Signature"]
    assert query["X-Amz-Credential"][0].startswith("MADEUPKEY/")


async def test_an_iam_token_reaches_the_broker_whose_refusal_is_explained(aws, listener):
    with pytest.raises(UpperhandError, match="the login was refused; check the AWS credentials"):
        await ensure_topics(make_config({"kafka": aws | listener | {"aws_region": "eu-west-3"}}))


async def test_iam_without_its_extra_or_with_half_its_credentials_says_so(aws, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(tokens.NoToken, match=r"cannot sign.*AWS_SECRET_ACCESS_KEY"):
        await signer(aws | {"aws_region": "eu-west-3"}).token()
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(BadInput, match=r"extra \[aws\]"):
        signer(aws | {"aws_region": "eu-west-1"})


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (
            {"sasl_mechanism": "OAUTHBEARER"},
            "OAUTHBEARER needs sasl_oauthbearer_token",
        ),
        ({}, "AWS_MSK_IAM needs aws_region"),
        ({"sasl_password": "x"}, "sasl_password does not apply to sasl_mechanism AWS_MSK_IAM"),
        ({"security_protocol": "SSL"}, "need security_protocol SASL_SSL"),
    ],
)
def test_a_login_that_is_not_whole_is_refused(aws, change, named):
    with pytest.raises(BadInput, match=named):
        make_config({"kafka": aws | change})
