import tempfile

from django.core import mail
from django.test import TestCase
from mysite.jobs import app

from shop import tasks
from shop.models import Order, Statement
from tickwatch.testing import isolated


class ShopTests(TestCase):
    def setUp(self):
        # Under pytest, the `tickwatch` fixture does this.
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.tickwatch = self.enterContext(isolated(app, f"sqlite:///{folder}/jobs.db"))

    def order(self, card, tenant="acme"):
        fields = {"tenant": tenant, "email": "ann@example.com", "card": card, "amount": "10.50"}
        return Order.objects.get(pk=self.client.post("/orders", fields).json()["order"])

    def test_a_busy_bank_is_asked_again(self):
        order = self.order("busy")
        self.tickwatch.assert_enqueued(tasks.charge, order.pk)
        self.tickwatch.run_jobs()
        assert mail.outbox == []

        self.tickwatch.clock.advance(1)
        self.tickwatch.run_jobs()
        assert [message.to for message in mail.outbox] == [["ann@example.com"]]

    def test_a_late_refresh_is_dropped(self):
        order = self.order("good")
        app.queues.pause("reports")
        self.tickwatch.run_jobs()
        job = self.tickwatch.assert_enqueued(tasks.refresh_revenue, order.tenant_id)

        self.tickwatch.clock.advance(61)
        self.tickwatch.run_jobs()
        assert app.jobs.get(job.id).error.type == "Expired"

    def test_the_nightly_statement_adds_up_all_tenants(self):
        self.order("good", "acme")
        self.order("good", "globex")
        self.tickwatch.run_jobs()
        self.tickwatch.clock.advance("25h")
        self.tickwatch.run_jobs()
        assert Statement.objects.get().total == 21

    async def test_a_declined_card_leaves_the_order_unpaid(self):
        fields = {"tenant": "acme", "email": "ann@example.com", "card": "declined", "amount": "1"}
        await self.async_client.post("/orders", fields)
        await self.tickwatch.arun_jobs()
        assert (await Order.objects.aget()).state == "unpaid"
