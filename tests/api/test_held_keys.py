import asyncio
from contextlib import closing

import httpx2
import pytest

from tests.api.serving import BEARER, TOKEN
from tests.api.shop import make_app
from tests.support.schemas import engine_for
from tickwatch_service import create_app


@pytest.mark.parametrize("database", ["postgres", "mariadb"])
def test_a_key_that_an_open_transaction_holds_delays_only_its_own_submissions(request, database, monkeypatch):
    url = request.getfixturevalue(f"{database}_url")

    async def submit(app, connection):
        transport = httpx2.ASGITransport(create_app(app, TOKEN))
        async with httpx2.AsyncClient(transport=transport, base_url="http://testserver", headers=BEARER) as client:

            def post(key):
                body = {"task": "receipt", "args": {"order_id": 1}} | ({"key": key} if key else {})
                return asyncio.create_task(client.post("/api/jobs", json=body))

            first = app.enqueue("receipt", {"order_id": 1}, key="held", connection=connection)
            repeats = [post("held") for _ in range(6)]
            for keys in ([None, "a", None, "b"], ["c"], [None]):
                assert {answer.status_code for answer in await asyncio.gather(*map(post, keys))} == {201}
            assert not any(repeat.done() for repeat in repeats)
            monkeypatch.setattr("tickwatch_service.api.submissions.KEY_WAIT", 0)
            refused = await post("held")
            assert (refused.status_code, "holds this job's key" in refused.text) == (503, True)
            connection.commit()
            answers = await asyncio.gather(*repeats)
            assert {(answer.status_code, answer.json()["id"]) for answer in answers} == {(200, first.id)}

    with closing(make_app(url)) as app, engine_for(url) as engine, engine.connect() as connection:
        app.tasks.sync()
        asyncio.run(submit(app, connection))
        assert len(app.jobs.list()) == 7
