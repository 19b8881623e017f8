import numpy as np
import pytest

from tests.sources.grib.factories import (
    CYCLE,
    compute_expected_wind,
    join_messages,
    make_message,
    make_wind_messages,
)
from windvane.domain.airport_directory import find_airport
from windvane.domain.errors import UserFileError
from windvane.domain.times import to_epoch_h
from windvane.domain.weather_models import find_cell
from windvane.readers.grib import read_grib_files, read_model_winds

LPMA = find_airport("LPMA")
KNOWN_AROUND_LPMA = {
    "global/gfs.20210604.t12z.0p25.f003.uv10.grib2": [
        -1.505,
        -1.418,
        -0.505,
        -5.928,
        2.595,
        4.062,
        -1.075,
        -6.508,
    ],
    "regional/gfs.20260304.t06z.0p25.f000-240.uv10.madeira-iberia.grib2": [
        -0.681,
        -3.592,
        1.819,
        -9.372,
        0.839,
        -0.502,
        0.449,
        -7.692,
    ],
    "regional/gfs.20260422.t00z.0p25.f000-240.uv10.madeira-iberia.grib2": [
        0.418,
        1.035,
        1.028,
        -1.125,
        -1.612,
        0.285,
        -4.212,
        -0.845,
    ],
}


def write_files(directory, *contents):
    paths = [directory / f"{number}.grib2" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def test_steps_are_merged_from_files_in_any_order(tmp_path):
    u, v = make_message("10u", 0), make_message("10v", 0)
    paths = write_files(
        tmp_path,
        make_wind_messages(6) + make_message("10v") + make_wind_messages(1),
        make_message("10u") + join_messages(u, v) + make_wind_messages(6),
    )
    cell, winds = find_cell(LPMA.latitude, LPMA.longitude), read_model_winds(paths, [LPMA])["gfs"]["LPMA"]
    assert list(winds.valid_epoch_h - to_epoch_h(CYCLE)) == [0, 3, 6]
    expected = compute_expected_wind(*np.transpose(cell.points))[:, None] * [1, -1]
    np.testing.assert_allclose(winds.uv_ms, [expected] * 3, atol=0.01)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "0.grib2 is empty"),
        (make_wind_messages()[:-9], "0.grib2 is cut short"),
        (
            make_wind_messages(0) + make_message("10u"),
            r"no wind \(VGRD\) at 10 m above ground for f003 of 2026-03-04T06",
        ),
        (make_wind_messages(1), "no 3-hourly step"),
        (make_wind_messages() + make_wind_messages(change=np.negative), "a second, different wind"),
        (make_wind_messages(latitudes=(44, 41)), "leaves LPMA outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_file_error_names_cause(tmp_path, content, cause):
    with pytest.raises(UserFileError, match=cause):
        read_model_winds(write_files(tmp_path, content), [LPMA])


def test_missing_file_and_directory_are_rejected(tmp_path):
    for path in (tmp_path / "missing.grib2", tmp_path):
        with pytest.raises(UserFileError, match=path.name):
            read_model_winds([path], [LPMA])


def test_allowed_missing_field_is_nan(tmp_path):
    steps = read_grib_files(write_files(tmp_path, make_message("10u")), [LPMA], allow_missing=True)["gfs"]
    assert np.isnan(steps[CYCLE, 3]).tolist() == [[[False, True]] * 4]


@pytest.mark.parametrize("name", KNOWN_AROUND_LPMA)
def test_real_files_give_known_values(real_data, name):
    winds = read_model_winds([real_data / "gfs" / name], [LPMA])["gfs"]["LPMA"]
    np.testing.assert_allclose(winds.uv_ms[0].ravel(), KNOWN_AROUND_LPMA[name], atol=0.001)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("*submessages*", "grid of 2.5°"), ("*edition1*", "grid of 0.5°"), ("*constant*", "has no wind")],
)
def test_unsupported_real_files_are_rejected(real_data, pattern, cause):
    with pytest.raises(UserFileError, match=cause):
        read_model_winds(list((real_data / "gfs/odd").glob(pattern)), [LPMA])


def encode_steps(**keys):
    return b"".join(make_message(name, lead, **keys) for lead in (6, 9) for name in ("10u", "10v"))


def test_ifs_is_separated_from_gfs(tmp_path):
    ifs = encode_steps(centre=98, generatingProcessIdentifier=161, change=lambda values: values + 1)
    winds = read_model_winds(write_files(tmp_path, ifs, encode_steps()), [LPMA])
    assert winds["ifs"]["LPMA"].uv_ms == pytest.approx(winds["gfs"]["LPMA"].uv_ms + 1, abs=0.01)
    with pytest.raises(UserFileError, match="only from IFS: add the GFS files"):
        read_model_winds(write_files(tmp_path, ifs), [LPMA])


def test_other_centre_is_rejected_by_name(tmp_path):
    with pytest.raises(UserFileError, match=r"1\.grib2 is from a model of Offenbach"):
        read_model_winds(write_files(tmp_path, encode_steps(), encode_steps(centre=78)), [LPMA])
