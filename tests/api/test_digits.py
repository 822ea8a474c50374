import pytest

from tickwatch.testing import run_jobs

LONG = "12345678901234567.890123"


def submit(client, price):
    args = f'{{"price": {price}, "count": 1, "day": "2030-01-01"}}'
    return client.post("/api/jobs", content=f'{{"task": "exact", "key": "k", "args": {args}}}')


@pytest.mark.parametrize("price", [LONG, "19.90", "1E+2"])
def test_every_answer_has_the_digits_that_were_sent(app, client, price):
    first = submit(client, price)
    answers = [first, submit(client, price), client.get("/api/jobs"), client.get("/api/jobs?key=k")]
    run_jobs(app)
    answers.append(client.get(first.headers["location"]))
    assert [each.status_code for each in answers] == [201, 200, 200, 200, 200]
    assert [f'"price":{price}' in each.text for each in answers] == [True] * 5
    assert answers[-1].json()["result"][1] == price


def test_a_repeated_key_is_compared_by_every_digit(client):
    assert submit(client, LONG).status_code == 201
    assert submit(client, LONG + "0").status_code == 200
    assert submit(client, LONG + "1").status_code == 409
    assert submit(client, repr(float(LONG))).status_code == 409


def test_a_stored_task_shows_the_digits_of_its_arguments(client):
    args = f'{{"price": {LONG}, "count": 1, "day": "2030-01-01"}}'
    made = client.post("/api/tasks", content=f'{{"name": "rent", "handler": "exact", "args": {args}}}')
    assert [LONG in each.text for each in (made, client.get("/api/tasks/rent"), client.get("/api/tasks"))] == [True] * 3
