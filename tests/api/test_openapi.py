import re

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.api.harness import ApiHarness
from tests.aviation.factories import NOW
from windvane.domain.times import HOUR

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# Random text is never a valid airport or time, so without these only error responses would be tested.
VALID_VALUES = st.fixed_dictionaries(
    {},
    optional={
        "icao": st.sampled_from(["LPMA", "lpps"]),
        "eta": st.sampled_from(["1430Z", "1000Z"]),
        "issued_before": st.sampled_from(["2026-03-04T09:30Z"]),
    },
)


@pytest.fixture
def schema(tmp_path):
    api = ApiHarness(tmp_path).add_report(None, 4).add_taf()
    api.issue(cycle=NOW - 10 * HOUR, issued_at=NOW - HOUR).issue(icao="LPPS")
    api.issue(*[(10, 14, 26), (None, 5), (200, 0.2), (220, 30)] * 6, spread=0.1)
    return schemathesis.openapi.from_asgi("/openapi.json", api.app)


def test_responses_match_schema_without_server_errors(schema):
    successful_paths = set()
    for operation in (result.ok() for result in schema.get_all_operations()):
        modes = GenerationMode if operation.query else [GenerationMode.POSITIVE]

        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), VALID_VALUES)
        @settings(max_examples=80 if operation.query else 10, suppress_health_check=list(HealthCheck))
        def check_conformance(case, valid_values):
            for parameters in case.path_parameters or {}, case.query or {}:
                parameters |= {name: valid_values[name] for name in valid_values.keys() & parameters.keys()}
            if case.call_and_validate(checks=CHECKS).status_code == 200:
                successful_paths.add(case.path)

        check_conformance()
    assert successful_paths >= {path for path in schema.raw_schema["paths"] if not path.endswith("aloft")}


def test_documented_errors_name_only_parameters_of_their_route(api):
    named_count = 0
    for path, operations in api.get("/openapi.json").json()["paths"].items():
        for operation in operations.values():
            parameters = {parameter["name"] for parameter in operation.get("parameters", ())}
            for response in operation["responses"].values():
                if content := response.get("content", {}).get("application/problem+json"):
                    names = re.findall(r"`([a-z_]+)`", response["description"])
                    names += re.findall(r"^([a-z_]+):", content["example"]["detail"])
                    assert parameters >= set(names), path
                    named_count += len(names)
    assert named_count >= 6


def test_posted_schedule_has_its_columns_described(api):
    description = api.get("/openapi.json").json()["paths"]["/briefing"]["post"]["requestBody"]["description"]
    for column in "flight", "destination", "eta", "alternates", "status", "diverted_to":
        assert f"`{column}`" in description
