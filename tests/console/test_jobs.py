import re
from contextlib import nullcontext

from tests.console.shop import find, pages, press, start, words
from tests.support.staging import beat
from tickwatch.testing import run_jobs


def listed(page):
    return [int(job_id) for job_id in find(r'<tr id="job-(\d+)"', page)]


def test_jobs_are_filtered_by_state_task_and_key(app, client):
    failed, done = app.enqueue("fail", key="k/1").id, app.enqueue("echo").id
    run_jobs(app)
    pending = app.enqueue("echo", delay=60).id
    for query, expected in {
        "state=&task=&key=": [pending, done, failed],
        "state=failed": [failed],
        "task=echo": [pending, done],
        "task=echo&state=pending": [pending],
        "key=+k/1+": [failed],
        "key=k/1&task=echo": [],
        "key=other": [],
    }.items():
        page = client.get(f"/jobs?{query}")
        assert listed(page) == expected
        assert ("No job matches" in words(page)) == (not expected)


def test_paging_shows_each_job_once(app, client):
    ids = [app.enqueue("echo").id for _ in range(60)]
    assert [job for page in pages(client, "/jobs?task=echo") for job in listed(page)] == ids[::-1]


def test_a_job_shows_its_arguments_attempts_traceback_and_result(app, client):
    failed, done = app.enqueue("fail", {"text": "no funds"}, metadata={"shop": 7}), app.enqueue("report")
    run_jobs(app)
    text = words(client.get(f"/jobs/{failed.id}"))
    for expected in ('"text": "no funds"', '"shop": 7', "Failed Attempt 1", "raise RuntimeError(text)", "Not traced"):
        assert expected in text
    assert 'Result { "orders": 41 }' in words(client.get(f"/jobs/{done.id}"))


def test_a_traced_job_shows_its_trace_id(app, client):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    app.hooks.around_enqueue.append(lambda job: nullcontext(f'{{"traceparent": "00-{trace}-00f067aa0ba902b7-01"}}'))
    assert f"Trace id {trace}" in words(client.get(f"/jobs/{app.enqueue('echo').id}"))


def test_a_job_for_a_task_that_nobody_defines_says_so(app, client):
    assert "not among this app's tasks" in words(client.get(f"/jobs/{app.enqueue('elsewhere').id}"))


def test_passwords_in_urls_are_masked(app, client):
    secret = "postgres://shop:hunter2@db/shop"
    failed = app.enqueue("fail", {"text": secret}, key=secret)
    run_jobs(app)
    running, print_ = start(app, "echo")
    print_(secret)
    for path in ("/", "/jobs", "/task?name=fail", f"/jobs/{failed.id}", f"/jobs/{running.id}"):
        text = client.get(path).text
        assert "shop:***@db" in text
        assert "hunter2" not in text


def test_one_job_is_cancelled_and_retried_from_the_list_which_keeps_its_filter(app, client):
    job = app.enqueue("echo")
    page = press(client, client.get("/jobs?task=echo"), "Cancel")
    assert (app.jobs.get(job.id).state, page.url.params["task"]) == ("cancelled", "echo")
    assert "The job is queued again." in words(press(client, page, "Retry"))
    assert "only a failed or cancelled job can be retried" in words(press(client, page, "Retry"), 409)


def test_cancelling_a_running_job_says_that_it_is_being_stopped_only_if_its_worker_lives(app, client):
    job, _ = start(app, "echo")
    text = words(press(client, client.get(f"/jobs/{job.id}"), "Cancel"))
    assert "worker is not reporting" in text
    assert "told to stop" not in text
    beat(app, "worker")
    assert "told to stop it" in words(press(client, client.get(f"/jobs/{job.id}"), "Cancel"))


def test_a_log_shows_colours_and_the_last_state_of_a_redrawn_line(app, client):
    job, print_ = start(app, "echo")
    print_(
        "\x1b[1;31mred\nstill\x1b[0m <b>\r\n10%\r\x1b[2K50%\r\n\x1b[36mpassword\x1b[0m=\x1b[35mhunter2\x1b[0m\n99%\r"
    )
    [log] = re.findall(r'<pre id="log"[^>]*>(.*?)</pre>', client.get(f"/jobs/{job.id}").text, re.DOTALL)
    red = '<span class="ansi-red ansi-bold">'
    assert log == f"{red}red</span>\n{red}still</span> &lt;b&gt;\n50%\npassword=***\n99%"


def test_a_due_job_says_when_no_worker_can_take_it(app, client):
    served, unserved, later = app.enqueue("echo"), app.enqueue("elsewhere"), app.enqueue("elsewhere", delay=60)
    beat(app)
    warned = [
        "No live worker has the handler" in words(client.get(f"/jobs/{job.id}")) for job in (served, unserved, later)
    ]
    assert warned == [False, True, False]
