import pytest

from tickwatch.store import SqlRepository


@pytest.fixture(scope="session", params=["sqlite", "postgres", "mariadb"])
def shared_url(request, tmp_path_factory):
    """One database of each kind for tests that keep apart by the names of their apps."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path_factory.mktemp('store') / 'shared.db'}"
    return request.getfixturevalue(request.param).create_database()


@pytest.fixture
def open_repository(shared_url):
    opened = []

    def open_one(app, clock):
        opened.append(SqlRepository(shared_url, app, clock=clock))
        return opened[-1]

    yield open_one
    for repository in opened:
        repository.close()
