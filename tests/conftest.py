import os
from pathlib import Path

# Set before NumPy is imported, as the commands do: the thread count can change a sum's last digit.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings

from tests.library_caches import share_library_caches  # noqa: F401
from tests.sources.grib.shared_decoder import get_shared_decoder
from tests.storage.postgres import run_postgres_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

REAL_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
SOURCE_SETTINGS = [
    "GFS_MIRRORS",
    "IFS_MIRRORS",
    "OPEN_METEO_URL",
    "METAR_URL",
    "METAR_ARCHIVE_URL",
    "RUNWAYS_URL",
    "GFS_ARCHIVE_URL",
    "NCAR_URL",
    "CDS_URL",
]


@pytest.fixture(scope="session", autouse=True)
def disable_real_sources(tmp_path_factory):
    """Disable every source and proxy, and replace the user's data directory with a temporary one."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in list(os.environ):
            if variable.startswith("WINDVANE_") or variable.upper().endswith("_PROXY"):
                patch.delenv(variable)
        for source in SOURCE_SETTINGS:
            patch.setenv(f"WINDVANE_{source}", "")
        patch.setenv("WINDVANE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def share_grib_decoder(monkeypatch):
    monkeypatch.setattr("windvane.readers.grib.GribDecoder", get_shared_decoder)


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the real GFS, ERA5 and METAR files in ../shared/data")
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def create_postgres_database():
    with run_postgres_server() as create_database:
        yield create_database


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.sqlite3'}"
    return request.getfixturevalue("create_postgres_database")()
