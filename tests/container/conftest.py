import pytest

from tests.container.deployment import NETWORK_VARIABLES, SHELL_VARIABLES, Deployment, open_deployment


@pytest.fixture(scope="session", autouse=True)
def build_image(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("build"))
    (deployment.directory / ".env").unlink()
    deployment.build_image(env=SHELL_VARIABLES | NETWORK_VARIABLES)


@pytest.fixture
def deployment(tmp_path):
    with open_deployment(tmp_path / "clone") as deployment:
        yield deployment
