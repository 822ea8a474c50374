from tests.api.serving import refusal

WEEK = {"start": "2024-01-01T00:00:00Z", "end": "2024-01-08T00:00:00Z"}


def test_ticks_are_previewed_backfilled_and_run_again(client):
    task = {"name": "mine", "handler": "receipt", "args": {"order_id": 7}, "cron": "0 8 * * *", "on_overlap": "replace"}
    assert client.post("/api/tasks", json=task).json()["options"]["on_overlap"] == "replace"
    preview = client.post("/api/tasks/mine/backfill", json=WEEK | {"dry_run": True}).json()
    made = client.post("/api/tasks/mine/backfill", json=WEEK).json()
    assert (preview["job_ids"], made["ticks"], len(made["job_ids"])) == ([], preview["ticks"], 7)
    assert client.post("/api/tasks/mine/backfill", json=WEEK).json() == {"ticks": [], "job_ids": []}
    job = client.post("/api/tasks/mine/run", json={"tick": "2023-05-02T08:00:00Z"}).json()
    assert (job["tick"], job["backfill"]) == ("2023-05-02T08:00:00Z", True)
    backwards = client.post("/api/tasks/mine/backfill", json=WEEK | {"end": "2020-01-01T00:00:00Z"})
    assert refusal(backwards) == (422, "end")
    assert client.post("/api/tasks/anything/backfill", json=WEEK).status_code == 409
