import pytest

from tests.api.harness import ApiHarness


@pytest.fixture
def api(tmp_path):
    return ApiHarness(tmp_path)
