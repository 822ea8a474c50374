import pytest
from starlette.testclient import TestClient

from tests.api.serving import BEARER, TOKEN
from tests.api.shop import make_app
from tickwatch_service import create_app


@pytest.fixture
def app(sqlite_url):
    app = make_app(sqlite_url)
    yield app
    app.close()


@pytest.fixture
def client(app):
    with TestClient(create_app(app, TOKEN), headers=BEARER) as client:
        yield client


@pytest.fixture
def browser(app):
    with TestClient(create_app(app, TOKEN), follow_redirects=False) as client:
        yield client
