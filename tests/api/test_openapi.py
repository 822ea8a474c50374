from collections.abc import Mapping
from contextlib import closing

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.strategies import booleans
from schemathesis.specs.openapi.checks import negative_data_rejection, positive_data_acceptance

from tests.api.serving import BEARER, TOKEN, serve
from tests.api.shop import make_app
from tickwatch.testing import run_jobs
from tickwatch_service import create_app
from tickwatch_service.api import fleet
from tickwatch_service.web import API

EXAMPLES = 4


@pytest.fixture(scope="module")
def served_schema(tmp_path_factory):
    with closing(make_app(f"sqlite:///{tmp_path_factory.mktemp('api') / 'tickwatch.db'}")) as app:
        app.enqueue("broken")
        app.enqueue("nightly")
        run_jobs(app)
        with serve(create_app(app, TOKEN)) as client:
            schema = schemathesis.openapi.from_dict(client.get("/api/openapi.json").json())
            schema.config.update(base_url=str(client.base_url))
            schema.config.generation.update(with_security_parameters=False)
            yield schema


def test_the_document_is_valid_openapi(served_schema):
    served_schema.validate()
    assert served_schema.raw_schema["paths"]["/api/jobs"]["post"]["responses"].keys() >= {"200", "201", "409", "422"}


def can_be_misused(endpoint):
    return endpoint.body or ("{task}" not in endpoint.path and endpoint.parameters)


CASES = [
    pytest.param(endpoint, mode, id=f"{mode.value}-{endpoint.function.__name__}")
    for mode in schemathesis.GenerationMode
    for endpoint in (*API, *fleet.health)
    if mode.is_positive or can_be_misused(endpoint)
]


@pytest.mark.parametrize(("endpoint", "mode"), CASES)
def test_answers_keep_to_the_document(served_schema, endpoint, mode):
    operation = served_schema.find_operation_by_id(endpoint.function.__name__)
    # Many requests that fit the schema are rightly refused: for an unknown task, say, or a bad cron expression.
    # A bad query may become a good one when it is written into a URL, as an empty list does.
    excluded = [positive_data_acceptance, *([] if endpoint.body else [negative_data_rejection])]

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(generation_mode=mode), booleans())
    def check(case, aimed):
        # Made-up names and ids find nothing, so half of the valid requests are aimed at what exists.
        if aimed and mode.is_positive:
            aim(case)
        # The log of a job that no worker runs would be followed for ever.
        if isinstance(case.query, Mapping) and "follow" in case.query:
            case.query["follow"] = "false"
        case.call_and_validate(headers=BEARER, excluded_checks=excluded)

    check()


def aim(case):
    for part, real in (
        (case.path_parameters, {"task": "nightly", "id": 1}),
        (case.body, {"task": "anything", "handler": "anything"}),
    ):
        if isinstance(part, Mapping):
            part.update({name: value for name, value in real.items() if name in part})
