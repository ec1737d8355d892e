import pytest

from tests.managed.redis_deployments import DEPLOYMENTS, PASSWORD
from upperhand.config import make_config
from upperhand.runtime.errors import UpperhandError
from upperhand.store.connection import Store

COUNT = "#!lua\nredis.call('INCR', KEYS[1]) return redis.call('INCR', KEYS[2])"


@pytest.mark.parametrize("deployment", DEPLOYMENTS)
async def test_a_script_runs_over_several_keys_on(deployment, managed_redis, prefix):
    section, _ = managed_redis(deployment)
    async with Store(make_config({"prefix": prefix, "redis": section})) as store:
        assert await store.script(COUNT)(keys=[store.key("a"), store.key("b")]) == 1
        used, _ = await store.memory()
        assert used > 0


@pytest.mark.parametrize(
    ("deployment", "mistake", "named"),
    [
        ("password", {"password": "a-wrong-secret"}, "redis.password"),
        ("password", {"password": None}, "redis.password"),
        ("tls", {"ssl_ca_location": None}, "redis.ssl_ca_location"),
        ("password", {"cluster": True}, "redis.cluster"),
        ("cluster", {"cluster": False}, "redis.cluster"),
        ("cluster", {"password": "a-wrong-secret"}, "redis.password"),
        ("sentinel", {"sentinel_service": "other"}, "redis.sentinel_service"),
        ("sentinel", {"sentinel_password": "a-wrong-secret"}, "redis.sentinel_password"),
    ],
)
async def test_a_refusal_names_the_key_and_no_secret(
    deployment, mistake, named, managed_redis, prefix
):
    section, _ = managed_redis(deployment)
    with pytest.raises(UpperhandError) as raised:
        async with Store(make_config({"prefix": prefix, "redis": section | mistake})):
            pass
    assert named in str(raised.value)
    assert "a-wrong-secret" not in str(raised.value) and PASSWORD not in str(raised.value)


def test_certificates_beside_a_plain_url_are_refused_rather_than_ignored(pki):
    with pytest.raises(UpperhandError, match="rediss://"):
        make_config({"redis": {"url": "redis://127.0.0.1", "ssl_ca_location": pki.ca}})
