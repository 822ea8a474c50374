import pytest

pytest.register_assert_rewrite("tickwatch.testing.conformance")

from tickwatch.testing.conformance import RepositoryConformance  # noqa: E402


class TestSqlRepository(RepositoryConformance):
    pass
