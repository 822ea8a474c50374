import pytest
from starlette.testclient import TestClient

from tests.support.nightly import Nightly
from tickwatch import Scheduler
from tickwatch_service import create_app

TOKEN = "workflow-token"


@pytest.fixture
def url(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def app(url, clock):
    app = Scheduler(url)
    app.configure(clock=clock)
    yield app
    app.close()


@pytest.fixture
def nightly(app):
    return Nightly(app)


@pytest.fixture
def client(app, nightly):
    with TestClient(create_app(app, TOKEN), headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        yield client
