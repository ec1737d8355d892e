import pytest

from tests.clients.drivers import driver


@pytest.fixture(scope="module", params=["blocking", "asyncio", "javascript"])
def language(request):
    with driver(request.param) as own:
        yield own
