"""A provider is set once for a process, so each scenario is a program of its own."""

import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.apps import PREAMBLE
from tests.support.receiver import Receiver

TASKS = """
import random
from opentelemetry import baggage, trace

tracer = trace.get_tracer("shop")


@app.task
def succeed():
    random.seed(1)
    with tracer.start_as_current_span("inner"):
        follow.enqueue()
    return baggage.get_baggage("tenant")


@app.task
async def follow():
    with tracer.start_as_current_span("inner async"):
        await asyncio.sleep(0)


@app.task(max_attempts=2, retry_delay=0)
def explode():
    raise ValueError("no way into postgresql://me:hunter2@db/shop")


@app.task(max_attempts=1, timeout=0.5)
def overrun():
    with tracer.start_as_current_span("inner slow"):
        time.sleep(60)


@app.task(max_attempts=1)
def crash():
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


@app.task
def linger():
    mark("lingering")
    time.sleep(60)
"""

SCRIPT = """
import json
from tasks import *
from tickwatch.testing import Clock, EventRecorder, run_jobs
from tickwatch_health.tracing import attach_tracing, sampled_trace_id, shutdown_tracing, trace_id


def own_provider(**options):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource({"service.name": "shop"}), **options)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(os.environ["COLLECTOR"] + "/v1/traces")))
    trace.set_tracer_provider(provider)


def report(**values):
    (HERE / "report").write_text(json.dumps(values))

"""


def decode(requests):
    return [
        SimpleNamespace(
            name=span.name,
            kind=span.kind,
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            failed=span.status.code == Status.STATUS_CODE_ERROR,
            attributes=values(span.attributes),
            events=[values(event.attributes) for event in span.events],
            service=values(group.resource.attributes)["service.name"],
        )
        for request in requests
        for group in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def run(folder, script, tasks=TASKS, status=200, **variables):
    """Run a program to its end. `{url}` in a variable is the collector's."""
    (folder / "tasks.py").write_text(PREAMBLE.format(url=f"sqlite:///{folder}/jobs.db") + textwrap.dedent(tasks))
    (folder / "main.py").write_text(SCRIPT + textwrap.dedent(script))
    with Receiver(status) as collector:
        env = {name: value.format(url=collector.url) for name, value in {"COLLECTOR": "{url}", **variables}.items()}
        done = subprocess.run(
            [sys.executable, "main.py"], cwd=folder, env=os.environ | env, capture_output=True, text=True, timeout=60
        )
    assert done.returncode == 0, done.stderr
    spans, report = decode(collector.requests), folder / "report"
    return SimpleNamespace(
        spans=spans,
        named=lambda name: [span for span in spans if span.name == name],
        collector=collector,
        log=done.stderr,
        **(json.loads(report.read_text()) if report.exists() else {}),
    )


@pytest.fixture
def endings(tmp_path):
    script = """
        from opentelemetry import context
        from tickwatch.repository.records import ClaimRequest
        from tickwatch.worker.services import heartbeat

        heartbeat.NEWCOMER_WAIT = 0
        attach_tracing(app)
        own_provider()
        context.attach(baggage.set_baggage("tenant", "acme"))
        with tracer.start_as_current_span("checkout"):
            # Claimed long ago, by a worker that is gone.
            app.configure(clock=lambda: time.time_ns() // 1000 - 100_000_000)
            jobs = [app.enqueue("abandoned")]
            lane = ClaimRequest(handler="abandoned", queue="scheduler", limit=1, max_attempts=1, max_priority=0)
            assert app.repository.claims.claim("gone", [lane])
            app.configure(clock=None)
            jobs += [task.enqueue() for task in (explode, overrun, crash, linger)]
            with Worker(app, concurrency=2):
                while not marks("lingering"):
                    time.sleep(0.01)
                app.jobs.cancel(jobs[-1].id)
                for job in jobs:
                    app.jobs.wait(job.id, 40)
                # Last, since a child that crashes takes its latest spans with it.
                done = [app.jobs.wait(succeed.enqueue().id, 40) for _ in range(2)]
                for job in app.jobs.list(task="follow"):
                    app.jobs.wait(job.id, 40)
        report(tenant=done[0].result, trace_id=trace_id(app, done[0]))
    """
    return run(tmp_path, script, OTEL_EXPORTER_OTLP_ENDPOINT="{url}")


def test_one_trace_leads_from_the_caller_to_one_span_for_each_attempt_however_it_ends(endings):
    [caller] = endings.named("checkout")
    sends = {span.id: span for span in endings.spans if span.kind == Span.SPAN_KIND_PRODUCER}
    attempts = [span for span in endings.spans if span.kind == Span.SPAN_KIND_CONSUMER]

    assert sorted((span.name, span.attributes["tickwatch.status"], span.failed) for span in attempts) == [
        ("process abandoned", "lost", True),
        ("process crash", "lost", True),
        ("process explode", "failed", True),
        ("process explode", "failed", True),
        ("process follow", "success", False),
        ("process follow", "success", False),
        ("process linger", "cancelled", True),
        ("process overrun", "timeout", True),
        ("process succeed", "success", False),
        ("process succeed", "success", False),
    ]
    assert {span.trace for span in endings.spans} == {caller.trace} == {endings.trace_id}
    assert len({span.id for span in endings.spans}) == len(endings.spans)
    assert all(sends[span.parent].name == span.name.replace("process", "send") for span in attempts)
    assert endings.named("send crash")[0].parent == caller.id
    assert {span.service for span in attempts} == {"shop"}
    assert endings.tenant == "acme"

    # A handler's spans nest under its attempt, and the jobs that it enqueues under those.
    for inner, outer in [("inner", "process succeed"), ("send follow", "inner"), ("inner async", "process follow")]:
        assert {span.parent for span in endings.named(inner)} == {span.id for span in endings.named(outer)}

    first, second = endings.named("process explode")
    assert (
        first.attributes.items()
        >= {
            "messaging.system": "tickwatch",
            "messaging.operation.type": "process",
            "messaging.destination.name": "scheduler",
            "error.type": "ValueError",
            "tickwatch.will_retry": True,
        }.items()
    )
    assert second.attributes["tickwatch.attempt"] == 2
    assert "in explode" in first.events[0]["exception.stacktrace"]
    assert not any(b"hunter2" in request.body for request in endings.collector.requests)


def test_the_variables_alone_trace_a_scheduled_job_and_the_spans_of_a_handler_that_is_stopped(tmp_path):
    tasks = """
        from opentelemetry import trace

        @app.task(every=3600, timeout=2, max_attempts=1)
        def nightly():
            with trace.get_tracer("shop").start_as_current_span("inner"):
                time.sleep(60)
    """
    script = """
        attach_tracing(app)
        app.configure(clock=lambda: time.time_ns() // 1000 - 3600_000_000)
        app.run_due()
        app.configure(clock=None)
        events = EventRecorder(app)
        Worker(app).execute()
        [event] = events.named("task.failed")
        report(ids=[trace_id(app, app.jobs.get(event.job_id)), sampled_trace_id(app, event)])
    """
    variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{url}/in", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=abc"}
    result = run(tmp_path, script, tasks, **variables)

    [attempt], [inner] = result.named("process nightly"), result.named("inner")
    assert (attempt.parent, attempt.service) == ("", "tickwatch")
    assert "tickwatch.tick" in attempt.attributes
    assert (inner.trace, inner.parent) == (attempt.trace, attempt.id)
    assert result.ids == [attempt.trace] * 2
    assert {(each.path, each.headers["x-key"]) for each in result.collector.requests} == {("/in", "abc")}


def test_the_sampler_keeps_or_drops_an_attempt_together_with_its_handlers_spans(tmp_path):
    script = """
        # Stored with no context, so that each attempt is a root and is sampled by itself.
        follow.enqueue_many({} for _ in range(100))
        attach_tracing(app)
        events = EventRecorder(app)
        Worker(app).execute()
        report(sampled=[sampled_trace_id(app, event) for event in events.named("task.executed")])
    """
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    result = run(tmp_path, script, OTEL_EXPORTER_OTLP_ENDPOINT="{url}", OTEL_SERVICE_NAME="billing", **sampler)

    attempts = result.named("process follow")
    assert 0 < len(attempts) < len(result.sampled) == 100
    assert {span.trace for span in attempts} == set(result.sampled) - {None}
    assert {span.parent for span in result.named("inner async")} == {span.id for span in attempts}
    assert {span.service for span in result.spans} == {"billing"}


def test_a_provider_that_was_set_first_is_used_with_no_variables(tmp_path):
    script = """
        own_provider()
        attach_tracing(app)
        attach_tracing(app)
        follow.enqueue()
        run_jobs(app)
    """
    result = run(tmp_path, script)

    [send], [attempt] = result.named("send follow"), result.named("process follow")
    assert (attempt.parent, attempt.service) == (send.id, "shop")


def test_a_collector_that_never_answers_holds_up_neither_jobs_nor_exit(tmp_path):
    script = """
        attach_tracing(app)
        follow.enqueue_many({} for _ in range(600))
        Worker(app).execute()
        shutdown_tracing(app)
        report(completed=len(app.jobs.list("completed", limit=1000)))
    """
    # Were anything to wait for an export, the program would outlast its time limit.
    result = run(tmp_path, script, status=None, OTEL_EXPORTER_OTLP_ENDPOINT="{url}", OTEL_EXPORTER_OTLP_TIMEOUT="600")

    assert result.completed == 600
    assert result.collector.refused


OFF = """
    attach_tracing(app)
    job = plain.enqueue()
    run_jobs(app)
    shutdown_tracing(app)
    report(imported="opentelemetry" in sys.modules, trace=trace_id(app, job), state=app.jobs.get(job.id).state)
"""
PLAIN = "@app.task\ndef plain(): ..."


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_SERVICE_NAME": "shop"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "{url}", "OTEL_SDK_DISABLED": "TRUE"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "{url}", "OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_while_tracing_is_off_nothing_is_imported_stored_or_sent(tmp_path, variables):
    result = run(tmp_path, OFF, PLAIN, **variables)

    assert (result.imported, result.trace, result.state, result.spans) == (False, None, "completed", [])


def test_an_exporter_that_cannot_be_had_is_reported_once_and_stops_no_job(tmp_path):
    result = run(tmp_path, OFF, PLAIN, OTEL_TRACES_EXPORTER="pigeon")

    assert result.state == "completed"
    assert result.log.count("OTEL_TRACES_EXPORTER names 'pigeon'") == 1


def test_a_handler_that_enqueues_on_several_apps_sends_one_span_for_each_under_its_name(tmp_path):
    tasks = """
        from tickwatch_health.tracing import attach_tracing

        billing = Scheduler(app.database, name="billing")
        attach_tracing(billing)

        @app.task
        def fan_out():
            app.enqueue("here")
            billing.enqueue("there")
    """
    script = """
        attach_tracing(app)
        with Worker(app, concurrency=1):
            assert app.jobs.wait(fan_out.enqueue().id, 40).state == "completed"
    """
    done = run(tmp_path, script, tasks, OTEL_EXPORTER_OTLP_ENDPOINT="{url}")
    [attempt], [here], [there] = map(done.named, ("process fan_out", "send here", "send there"))
    assert (here.attributes["tickwatch.app"], there.attributes["tickwatch.app"]) == ("default", "billing")
    assert here.parent == there.parent == attempt.id


def test_a_workflow_is_one_trace_with_a_span_for_each_stretch(tmp_path):
    tasks = """
        @app.task
        def part(number: int): ...

        @app.task(every=3600)
        def whole():
            part.map({"number": each} for each in range(3))
            flow.sleep(0.01)
    """
    script = """
        attach_tracing(app)
        job = app.tasks.run_now("whole")
        with Worker(app):
            app.jobs.wait(job.id, 40)
        report(trace=trace_id(app, job))
    """
    result = run(tmp_path, script, tasks, OTEL_EXPORTER_OTLP_ENDPOINT="{url}")
    assert {span.trace for span in result.spans} == {result.trace}
    stretches = {span.attributes.get("tickwatch.waits_for"): span for span in result.named("process whole")}
    assert stretches.keys() == {"children", "sleep", None}
    [send] = result.named("send part")
    assert send.parent == stretches["children"].id
    assert [span.parent for span in result.named("process part")] == [send.id] * 3
