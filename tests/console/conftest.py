from datetime import UTC, datetime

import pytest
from starlette.testclient import TestClient

from tests.console.shop import TOKEN, make_app
from tickwatch.testing import Clock
from tickwatch_service import create_app


@pytest.fixture
def clock():
    return Clock(datetime(2030, 1, 7, 12, 0, 30, tzinfo=UTC))


@pytest.fixture
def url(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def app(url, clock):
    app = make_app(url, clock)
    yield app
    app.close()


@pytest.fixture
def client(app):
    with TestClient(create_app(app, TOKEN), headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        yield client
