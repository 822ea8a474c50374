from tickwatch.testing.conformance import RepositoryConformance


class TestSqlRepository(RepositoryConformance):
    pass
