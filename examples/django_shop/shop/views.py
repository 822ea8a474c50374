from django.db import transaction
from django.http import Http404, JsonResponse
from django.views.decorators.http import require_POST
from mysite.jobs import app

from shop import tasks
from shop.models import Order, Tenant
from tickwatch import UnknownJobError


@require_POST
@transaction.atomic
def place_order(request):
    tenant, _ = Tenant.objects.get_or_create(name=request.POST["tenant"])
    order = Order.objects.create(tenant=tenant, **{name: request.POST[name] for name in ("email", "card", "amount")})
    # Was: transaction.on_commit(lambda: charge.delay(order.pk)).
    tasks.charge.enqueue(order.pk)
    return JsonResponse({"order": order.pk})


@require_POST
def export(request, tenant_id):
    return JsonResponse({"job": tasks.export_orders.enqueue(tenant_id).id})


def export_status(request, tenant_id, job_id):
    try:
        job = app.jobs.get(job_id)
    except UnknownJobError:
        raise Http404 from None
    # Unlike Celery's ids, a job's id is easy to guess, so check whose job it is.
    if (job.task, job.args) != (tasks.export_orders.name, {"tenant_id": tenant_id}):
        raise Http404
    return JsonResponse({"state": job.state, "done": job.progress and job.progress.done, "result": job.result})
