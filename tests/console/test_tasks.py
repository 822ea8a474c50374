from urllib.parse import quote

import pytest
from sqlalchemy import Engine, event

from tests.console.shop import HOSTILE, add_hostile, find, live, pages, press, start, words
from tickwatch.testing import run_jobs


def test_the_list_shows_status_schedule_runs_and_success(app, client):
    app.enqueue("fail")
    live(app, 10)
    start(app, "echo")
    text = words(client.get("/tasks"))
    assert "Running echo On demand" in text
    assert "Failed fail On demand Failed after" in text
    assert "Succeeded report reports Every 5 minutes */5 * * * *" in text
    assert "2030-01-07 12:15:00 UTC 100% 2 runs" in text


def test_paging_keeps_the_search_and_group_and_shows_each_task_once(app, client):
    names = [f"customer-{number:02}" for number in range(45)]
    for name in names:
        app.tasks.add(name, "echo", group="customers")
    app.tasks.add("customer-other", "echo")
    for path in ("/tasks", "/timeline"):
        found = list(pages(client, f"{path}?search=CUSTOMER&group=customers"))
        assert len(found) == 2
        assert [name for page in found for name in find(r'class="name"[^>]*>([^<]*)', page)] == names
        assert "No task matches" in words(client.get(f"{path}?search=%25"))


def test_the_group_menu_follows_new_tasks(app, client):
    assert "All groups default reports Filter" in words(client.get("/tasks"))
    app.tasks.add("invoice", "echo", group="billing")
    assert "All groups billing default reports Filter" in words(client.get("/tasks"))


def test_more_tasks_and_jobs_cost_a_page_no_more_reads(app, client):
    def reads(path):
        statements = []

        def note(connection, cursor, statement, *_):
            statements.append(statement)

        words(client.get(path))
        event.listen(Engine, "before_cursor_execute", note)
        try:
            words(client.get(path))
        finally:
            event.remove(Engine, "before_cursor_execute", note)
        return len(statements)

    def reads_with_more(prefix):
        for number in range(40):
            app.tasks.add(f"{prefix}-{number:02}", "echo", every=60)
        live(app, 1)
        return [reads(path) for path in ("/", "/tasks", "/timeline", "/jobs", "/task?name=a-00")]

    for few, many in zip(reads_with_more("a"), reads_with_more("b"), strict=True):
        # The allowance is for caches, which expire when they will.
        assert 0 < many < min(few + 25, 100)


def test_every_tick_appears_once_as_a_job_or_a_skip(app, client, clock):
    app.tasks.add("often", "echo", every=60)
    for _ in range(24):
        clock.advance(180)
        run_jobs(app)
    found = list(pages(client, "/task?name=often"))
    rows = [row for page in found for row in find(r'<tr id="((?:job|skip)-[^"]*)"', page)]
    assert len(found) == 3
    assert len(set(rows)) == 48
    assert [row.partition("-")[0] for row in rows] == ["job", "skip"] * 24
    assert "2 ticks made no job: no scheduler was running in time" in words(found[-1])


def test_an_overlap_names_the_job_that_was_in_the_way(app, client):
    job, _ = start(app, "report")
    live(app, 5)
    assert f"1 tick made no job: job #{job.id} had not finished" in words(client.get("/task?name=report"))


def test_figures_follow_a_tasks_first_run_at_once(app, client):
    assert "Median duration \N{EN DASH}" in words(client.get("/task?name=report"))
    live(app, 5)
    assert "95% within" in words(client.get("/task?name=report"))


@pytest.mark.parametrize(
    "asked",
    [{"at": "2030-01-07T12:06"}, {"at": "2030-01-07T13:06", "zone": "Europe/Berlin"}, {"at": "2030-01-07T12:06Z"}],
)
def test_why_answers_for_the_time_asked(app, client, asked):
    live(app, 10)
    [answer] = find(r'id="explanation">(.*?)</p>', client.get("/task", params={"name": "report"} | asked))
    assert "2030-01-07 12:05:00 UTC" in answer
    assert f'href="/jobs/{app.jobs.list(task="report")[-1].id}"' in answer


@pytest.mark.parametrize(
    ("asked", "cause"),
    [("at=noon", "'noon' is not a time"), ("at=2030-01-07&zone=Mars", "Unknown time zone"), ("at=0001-01-01", "1970")],
)
def test_a_bad_time_is_explained_on_the_tasks_page(client, asked, cause):
    text = words(client.get(f"/task?name=report&{asked}"))
    assert cause in text
    assert "Count the day's orders." in text


@pytest.mark.parametrize("name", [HOSTILE, "1", "naïve + 任务"])
def test_a_task_of_any_name_can_be_opened_run_disabled_and_enabled(app, client, name):
    app.tasks.add(name, "echo", every=60)
    [address] = [a for a, n in zip(*links(client.get("/tasks")), strict=True) if n == name]
    page = client.get(address)
    assert f"Pending of {name}" in words(press(client, page, "Run now"))
    page = press(client, page, "Disable")
    assert not app.tasks.get(name).enabled
    press(client, page, "Run once")
    assert len(app.jobs.list(task=name)) == 2
    assert "The task is enabled." in words(press(client, page, "Enable"))
    assert app.tasks.get(name).enabled


def links(page):
    return find(r'class="name" href="([^"]*)"', page), find(r'<a class="name"[^>]*>([^<]*)', page)


def test_markup_stays_text_on_every_page(app, client):
    job = add_hostile(app)
    task = f"/task?name={quote(HOSTILE)}"
    for path in ("/", "/tasks", task, "/timeline", "/jobs", f"/jobs/{job.id}", "/jobs/all?state=failed"):
        page = client.get(path)
        assert HOSTILE in words(page)
        assert "<img src=x" not in page.text


def test_a_name_of_digits_never_leads_to_the_task_with_that_id(app, client):
    digits = str(app.tasks.get("report").id)
    job = app.enqueue(digits)
    assert "not among this app's tasks" in words(client.get(f"/jobs/{job.id}"))
    app.tasks.add(digits, "echo")
    page = client.get(f"/task?name={digits}")
    app.tasks.remove(digits)
    assert [press(client, page, button).status_code for button in ("Run now", "Disable")] == [404, 404]
    assert client.get(f"/task?name={digits}").status_code == 404
    assert (app.jobs.list(task="report"), app.tasks.get("report").enabled) == ([], True)


def test_run_now_pressed_twice_makes_one_job(app, client):
    page = client.get("/task?name=echo")
    assert press(client, page, "Run now").url == press(client, page, "Run now").url
    press(client, client.get("/task?name=echo"), "Run now")
    assert len(app.jobs.list(task="echo")) == 2


def test_run_now_asks_for_the_arguments_that_a_task_needs(app, client):
    @app.task
    def greet(name: str, times: int, loud: bool = False): ...

    app.tasks.sync()
    form = press(client, client.get("/task?name=greet"), "Run now…")
    assert "name times loud (optional)" in words(form)
    wrong = press(client, form, "Run", **{"args.name": "007", "args.times": "often"})
    assert "times" in words(wrong, 400).partition("as JSON.")[2].partition(" name ")[0]
    assert (find(r'name="args.name" value="(\w+)"', wrong), app.jobs.list()) == (["007"], [])
    for _ in range(2):
        press(client, wrong, "Run", **{"args.name": "7", "args.times": "2"})
    assert [job.args for job in app.jobs.list()] == [{"name": "7", "times": 2}]


@pytest.mark.parametrize("url", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_search_ignores_case_in_any_script_and_finds_retired_tasks(app, client):
    app.tasks.add("Übergabe (Склад).1", "echo")
    for search, found in {"über": 1, "ÜBERGABE (": 1, "склад).": 1, "СКЛАД": 1, "ü.": 0, "uber": 0}.items():
        assert len(find(r'<tr id="task-', client.get("/tasks", params={"search": search}))) == found, search
    app.registry.replace(lambda handler: handler.name == "report", [])
    app.tasks.sync()
    assert "Retired report" in words(client.get("/tasks?search=REPORT"))
    assert "Retired" not in words(client.get("/tasks"))
