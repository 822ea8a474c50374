from tests.console.shop import words
from tickwatch_service.crontab.tasks import CrontabTasks


def test_a_crontab_line_shows_its_place_its_comment_and_when_it_runs(app, client, tmp_path):
    (tmp_path / "jobs").write_text("# Warm up & wait\n@reboot warm\n0 0 31 2 * off\n")
    CrontabTasks(app, [str(tmp_path / "jobs")], [])
    listed = client.get("/tasks")
    assert "Warm up &amp; wait" in listed.text
    assert "warm jobs, line 2 · Warm up & wait At each start" in words(listed)
    assert "off jobs, line 3 Never (0 0 31 2 *)" in words(listed)
    page = words(client.get("/task?name=warm"))
    assert "At each start" in page
    assert "only when asked" not in page
    assert client.get("/api/tasks/warm").json()["origin"]["comment"] == "Warm up & wait"
