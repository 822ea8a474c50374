from tests.console.shop import words
from tickwatch.testing import run_jobs
from tickwatch_health import SchedulerHealthCheck


def test_a_queue_is_paused_and_resumed_on_the_overview_and_raises_no_alarm(app, client, clock):
    for task in app.tasks.list():
        app.tasks.disable(task.name)
    job = app.enqueue("echo", queue="a/<b>")
    address = "/queue/pause?name=a%2F%3Cb%3E"
    assert address in client.get("/").text
    page = client.post(address)
    assert "Paused queues" in words(page)
    assert "a/<b>" not in page.text
    clock.advance("1h")
    assert run_jobs(app) == []
    assert SchedulerHealthCheck(app).check()["checks"]["workers"]["status"] == "healthy"
    assert "Paused queues" not in words(client.post(address.replace("pause", "resume")))
    assert [each.id for each in run_jobs(app)] == [job.id]
