from datetime import timedelta
from decimal import Decimal

from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Sum
from django.utils import timezone
from mysite.jobs import app

from shop import partners
from shop.models import AuditEntry, Order, Statement, Tenant
from tickwatch import Retry, SoftTimeout, current_job, flow


# Was: receivers of task_prerun and task_postrun.
@app.middleware
def audit(job):
    AuditEntry.objects.create(task=job.task, what="started")
    try:
        yield
    finally:
        AuditEntry.objects.create(task=job.task, what="ended")


# Was: on_failure of a base class.
def mark_unpaid(error):
    Order.objects.filter(pk=app.jobs.get(error.job_id).args["order_id"]).update(state="unpaid")


# Was: bind=True, max_retries=4, and self.retry(countdown=…).
@app.task(max_attempts=5, on_failure=mark_unpaid)
def charge(order_id: int):
    order = Order.objects.get(pk=order_id)
    try:
        partners.charge(order.card, current_job().attempt)
    except partners.RateLimited as error:
        raise Retry(after=error.retry_after) from error
    with transaction.atomic():
        order.state = "paid"
        order.save(update_fields=["state"])
        # Was: delay_on_commit. Both jobs now commit with the order.
        send_receipt.enqueue(order.pk)
        refresh_revenue.using(expires=60).enqueue(order.tenant_id)


# Was: autoretry_for=(ConnectionError,), max_retries=3, retry_backoff=True.
@app.task(retry_on=ConnectionError, max_attempts=4, retry_delay=1, max_retry_delay=600)
def send_receipt(order_id: int):
    order = Order.objects.get(pk=order_id)
    send_mail("Your receipt", partners.fetch_invoice(order, current_job().attempt), None, [order.email])


@app.task(queue="reports")
def refresh_revenue(tenant_id: int):
    Tenant.objects.filter(pk=tenant_id).update(revenue=tenant_total(tenant_id))


# Was: a Redis lock with self.retry while it was taken, soft_time_limit, time_limit and update_state.
@app.task(concurrency_key="tenant:{tenant_id}", soft_timeout=2, timeout=10)
def export_orders(tenant_id: int):
    orders, done = list(Order.objects.filter(tenant=tenant_id, exported=False).order_by("pk")), 0
    try:
        for order in orders:
            partners.upload(order)
            Order.objects.filter(pk=order.pk).update(exported=True)
            done += 1
            current_job().progress(done, len(orders))
    except SoftTimeout:
        pass
    return {"exported": done, "left": len(orders) - done}


# The annotation is what makes the result reach its caller as a Decimal.
@app.task
def tenant_total(tenant_id: int) -> Decimal:
    return Order.objects.filter(tenant=tenant_id, state="paid").aggregate(total=Sum("amount"))["total"] or Decimal(0)


# Was: a beat entry that started a chord of tenant_total, with a callback that wrote the statement.
@app.task(cron="0 2 * * *")
def nightly_statement():
    # The handler runs again from the top once its children have ended, and must ask for the same ones.
    tenants = flow.step("tenants", lambda: list(Tenant.objects.values_list("pk", flat=True)))
    totals = tenant_total.map({"tenant_id": pk} for pk in tenants)
    return Statement.objects.create(total=sum(totals)).pk


# Was: a beat entry with an interval.
@app.task(every=2)
def drop_abandoned():
    Order.objects.filter(state="unpaid", placed_at__lt=timezone.now() - timedelta(days=30)).delete()
