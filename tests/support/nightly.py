"""The nightly workflow, for tests of how it is shown."""

import time

import pytest

from tickwatch import flow

everywhere = pytest.mark.parametrize("url", ["sqlite", "postgres", "mariadb"], indirect=True)


class Nightly:
    """The customers in `broken` fail. `work` is how long the first step takes."""

    def __init__(self, app, customers=20, **options):
        self.broken, self.work, self.customers = set(), 0.0, customers

        @app.task(name="extract", max_attempts=1)
        def extract(customer: int) -> int:
            if customer in self.broken:
                raise ValueError(f"customer {customer} has no <b>ledger</b>")
            return customer

        @app.task(name="mail")
        def mail(total: int) -> str:
            return f"mailed {total}"

        def load() -> list[int]:
            time.sleep(self.work)
            return list(range(self.customers))

        @app.task(name="nightly", **options)
        def nightly() -> str:
            totals = extract.map({"customer": each} for each in flow.step("customers", load))
            return mail.call(sum(totals)) if flow.receive("approved", timeout="1d") else "declined"

        @app.task(name="month_end")
        def month_end() -> str:
            return nightly.call()

        @app.task(name="nap")
        def nap() -> None:
            flow.sleep("2h")

        self.task, self.extract, self.nap = nightly, extract, nap
