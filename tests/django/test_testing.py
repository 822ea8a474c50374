import pytest

from tickwatch import Scheduler

TESTS = """
    from django.db import transaction
    from django.test import SimpleTestCase, TestCase, TransactionTestCase
    from mysite.jobs import app
    from shop.models import Order
    from shop.tasks import acount, count
    from tickwatch import ConfigurationError, Worker
    from tickwatch.testing import run_jobs

    def notes():
        return sorted(job.args["note"] for job in app.jobs.list())

    class Isolated:
        before = []

        def test_one(self):
            self.assertEqual(notes(), self.before)
            count.using(key="k").enqueue(self.id())
            self.assertEqual(len(app.tasks.list()), 2)

        def test_two(self):
            self.test_one()

    class WithRows(Isolated):
        def test_rollbacks(self):
            with transaction.atomic():
                job = count.enqueue("kept")
                with self.assertRaises(KeyError), transaction.atomic():
                    with transaction.atomic():
                        count.enqueue("undone")
                    count.enqueue("undone too")
                    raise KeyError
            with self.assertRaises(KeyError), transaction.atomic():
                count.enqueue("undone at the top")
                raise KeyError
            self.assertEqual(notes(), [*self.before, "kept"])
            self.assertEqual(app.jobs.get(job.id).state, "pending")

        def test_running(self):
            Order.objects.create()
            count.enqueue()
            acount.enqueue()
            self.assertEqual([job.result for job in run_jobs(app)], [1] * (len(self.before) + 2))
            self.assertEqual(Order.objects.count(), 1)

    class Simple(Isolated, SimpleTestCase):
        def test_a_worker_is_refused(self):
            with self.assertRaisesMessage(ConfigurationError, "real DATABASES"):
                Worker(app).start()

    class Flushed(WithRows, TransactionTestCase):
        pass

    class Wrapped(WithRows, TestCase):
        before = ["class"]

        @classmethod
        def setUpTestData(cls):
            count.enqueue("class")

        def test_counts(self):
            with self.assertNumQueries(0), self.captureOnCommitCallbacks() as callbacks:
                count.enqueue()
            self.assertEqual(callbacks, [])

        async def test_async(self):
            await count.aenqueue("async")
            self.assertEqual(notes(), ["async", "class"])
"""
PYTESTS = """
    import pytest
    from django.db import transaction
    from mysite.jobs import app
    from shop.models import Order
    from shop.tasks import count
    from tickwatch.testing import run_jobs

    count.enqueue("while collecting")

    @pytest.mark.parametrize("again", range(2))
    def test_unmarked(again):
        count.enqueue()
        assert len(app.jobs.list()) == 1

    @pytest.mark.django_db
    @pytest.mark.parametrize("own", [False, True, False])
    def test_marked(own, tmp_path, request):
        if own:
            before = app.database
            app.configure(database=f"sqlite:///{tmp_path}/own.db")
            request.addfinalizer(lambda: app.configure(database=before))
        Order.objects.create()
        with transaction.atomic():
            count.enqueue()
        with transaction.atomic():
            count.enqueue()
            transaction.set_rollback(True)
        assert [job.result for job in run_jobs(app)] == [1]
        assert (tmp_path / "own.db").exists() == own

    def test_putting_the_real_url_back():
        app.configure(database=REAL)
        count.enqueue()
"""


def assert_untouched(url):
    app = Scheduler(url)
    assert app.repository.stored_version() is None
    app.close()


@pytest.mark.parametrize("named", [False, True])
def test_djangos_runner_isolates_each_tests_jobs_and_never_reaches_the_real_database(site, postgres_url, named):
    site.write("shop/tests.py", TESTS)
    if not named:
        site.use(postgres_url)
    flags, env = (["--parallel", "2"], {"TICKWATCH_DATABASE_URL": postgres_url}) if named else ([], {})
    assert "Ran 13 tests" in site.start("manage.py", "test", *flags, env=env)
    assert_untouched(postgres_url)
    assert site.databases() == []


def test_pytest_django_does_the_same_even_if_the_app_names_its_database(site, postgres_url):
    jobs = site.folder / "mysite/jobs.py"
    jobs.write_text(jobs.read_text().replace("DjangoScheduler()", f"DjangoScheduler({postgres_url!r})"))
    site.write("test_classes.py", TESTS)
    site.write("test_functions.py", PYTESTS.replace("REAL", repr(postgres_url)))
    assert "19 passed" in site.start("-m", "pytest", "-q", "--ds", "mysite.settings", "-p", "no:schemathesis")
    assert_untouched(postgres_url)
