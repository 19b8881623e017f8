from datetime import UTC, datetime

import numpy as np
import pytest

from windvane.cli.hindcast_csv import write_hindcast
from windvane.domain.airport_directory import find_airport
from windvane.domain.errors import UserFileError
from windvane.readers.model_table import read_model_table
from windvane.settings.schema import Settings

MIDNIGHT_H = 492_384  # 2026-03-04
SINGLE_POINT = "valid_time,u10_ms,v10_ms\n2026-03-04T06:00Z,3,4\n2026-03-04T03:00Z,1,2\n"
HEADER = "cycle,valid_time,latitude,longitude,u10_ms,v10_ms\n"
AROUND_LPMA = [(32.75, -17), (32.75, -16.75), (32.5, -17), (32.5, -16.75)]


def make_rows(cycle, valid, points):
    return [
        f"2026-03-04T{cycle:02d}:00Z,2026-03-04T{valid:02d}:00Z,{lat},{lon},{index},{cycle}\n"
        for index, (lat, lon) in enumerate(points)
    ]


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "gfs.csv").write_text("".join(lines))
        return read_model_table(tmp_path / "gfs.csv", find_airport("LPMA"))

    return read


def test_single_point_without_cycles_fills_all_four_points(read):
    steps = read(SINGLE_POINT)
    assert (steps.cycle_epoch_h - MIDNIGHT_H).tolist() == [-9, -9]  # so it has arrived by its first row
    assert (steps.valid_epoch_h - MIDNIGHT_H).tolist() == [3, 6]
    assert steps.uv_ms.tolist() == [[[1, 2]] * 4, [[3, 4]] * 4]


def test_grid_points_are_matched_in_any_order_and_longitude_range(read):
    points = [(lat, lon % 360) for lat, lon in AROUND_LPMA] + [(33, -16.25)]
    lines = make_rows(0, 9, points) + make_rows(0, 12, points) + make_rows(6, 9, points)
    steps = read(HEADER, *np.random.default_rng(0).permutation(lines))
    assert (steps.cycle_epoch_h - MIDNIGHT_H).tolist() == [0, 0, 6]
    assert (steps.valid_epoch_h - MIDNIGHT_H).tolist() == [9, 12, 9]
    assert steps.uv_ms[2].tolist() == [[0, 6], [1, 6], [2, 6], [3, 6]]


def test_single_nearby_point_is_accepted(read):
    assert read(HEADER, *make_rows(0, 3, [(32.5, -17)])).uv_ms.shape == (1, 4, 2)


@pytest.mark.parametrize(
    ("extra", "logged"),
    [
        ("2026-03-04T03:00Z,1,2\n", "1 rows repeat a step"),
        ("2026-03-04T04:00Z,1,2\n", "1 rows lie between"),
        ("2026-03-04T09:00Z,9999,2\n", "1 of 3 rows have no usable u10_ms"),
        ("2026-03-04T09:00Z,1,2\n2026-03-04T09:00Z,5,2\n", "1 steps lack a point or disagree"),
    ],
)
def test_dropped_rows_are_counted_in_log(read, caplog, extra, logged):
    assert read(SINGLE_POINT, extra).uv_ms[:, 0].tolist() == [[1, 2], [3, 4]]
    assert logged in caplog.text


def test_step_with_missing_point_is_dropped(read):
    steps = read(HEADER, *make_rows(0, 3, AROUND_LPMA), *make_rows(0, 6, AROUND_LPMA[:3]))
    assert (steps.valid_epoch_h - MIDNIGHT_H).tolist() == [3]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([HEADER, *make_rows(0, 3, [(lat, -lon) for lat, lon in AROUND_LPMA])], "is not for LPMA"),
        ([HEADER, *make_rows(0, 3, [(41.25, 2)])], "is not for LPMA"),
        ([HEADER, *make_rows(6, 3, AROUND_LPMA)], "no usable cycle"),
        ([HEADER, *make_rows(0, 4, AROUND_LPMA)], "no wind at 00, 03"),
        ([HEADER.replace("latitude,longitude", "y,x"), *make_rows(0, 3, AROUND_LPMA)], "different winds"),
        ([HEADER.replace("longitude", "x"), *make_rows(0, 3, AROUND_LPMA)], "both latitude and longitude"),
    ],
)
def test_invalid_table_error_names_cause(read, lines, cause):
    with pytest.raises(UserFileError, match=cause):
        read(*lines)


OPEN_METEO = (
    "latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation\n"
    "32.6875,-16.75,58.0,3600,Europe/Lisbon,GMT+1\n\n"
    "time,wind_speed_10m (km/h),wind_direction_10m (°),wind_gusts_10m (km/h)\n"
    "2026-03-04T04:00,36.0,270,50.0\n2026-03-04T05:00,1.0,10,5.0\n2026-03-04T07:00,18.0,360,30.0\n"
)
NCAR = (
    'time,alt[unit="m"],station,latitude[unit="degrees_north"],longitude[unit="degrees_east"],'
    'u-component_of_wind_height_above_ground[unit="m/s"],v-component_of_wind_height_above_ground[unit="m/s"]\n'
    + "".join(
        f"2026-03-04T0{hour}:00:00Z,{height},GridPointRequestedAt[32.698N_16.774W],32.75,343.25,{u},{v}\n"
        for hour, height, u, v in [(3, 10.0, 10, 0), (3, 80.0, 14, 1), (6, 10.0, 0, -5), (6, 80.0, 1, -8)]
    )
)
DOWNLOADS = {
    "Open-Meteo": OPEN_METEO,
    "in knots": OPEN_METEO.replace("km/h", "kn").replace("36.0", "19.44").replace("18.0", "9.72"),
    "with semicolons": OPEN_METEO.replace(",", ";").replace(".", ","),
    "in words": OPEN_METEO.replace("utc_offset_seconds", "Utc Offset Seconds"),
    # Open-Meteo gives such a zone the hours of the whole-hour zone next to it, towards Greenwich.
    "in India": OPEN_METEO.replace("3600", "19800")
    .replace("T07", "T11")
    .replace("T05", "T09")
    .replace("T04", "T08"),
    "in Newfoundland": OPEN_METEO.replace("3600", "-12600")
    .replace("T07", "T03")
    .replace("T05", "T01")
    .replace("T04", "T00"),
    "in seconds": OPEN_METEO.replace("2026-03-04T04:00", "1772593200"),
    "with daily values": OPEN_METEO + "\ntime,a,b,c\n2026-03-05T01:00,9,9,9\n",
    "NCAR": NCAR,
    "NCAR's older heading": NCAR.replace("alt[", "height_above_ground4["),
}


@pytest.mark.parametrize("layout", DOWNLOADS)
def test_open_meteo_and_ncar_layouts_give_same_winds(read, layout):
    steps = read(DOWNLOADS[layout])
    assert (steps.valid_epoch_h - MIDNIGHT_H).tolist() == [3, 6]
    assert steps.uv_ms[:, 0] == pytest.approx(np.array([[10, 0], [0, -5]]), abs=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OPEN_METEO.replace("32.6875", "38.75"), "is not for LPMA"),
        (OPEN_METEO.replace("3600", '"3,600"'), "'3,600' as utc_offset_seconds"),
        (OPEN_METEO.replace("_10m", "_100m"), r"'wind_speed_100m \(km/h\)' is unknown"),
        (NCAR.replace(",10.0,", ",20.0,"), "no wind at 10 m"),
    ],
)
def test_download_for_other_position_or_height_is_rejected(read, text, cause):
    with pytest.raises(UserFileError, match=cause):
        read(text)


def test_hindcast_without_cycles_starts_at_first_hour(tmp_path):
    gfs, reports, out = (tmp_path / name for name in ("gfs.csv", "reports.csv", "out.csv"))
    gfs.write_text("time,u10,v10\n" + "".join(f"2026-03-04T{h:02d}:00Z,3,4\n" for h in range(0, 13, 3)))
    reports.write_text("time,direction_deg,speed_kt\n2026-03-03T23:00Z,220,9\n")
    start = datetime(2026, 3, 4, tzinfo=UTC)
    assert write_hindcast(Settings(data_dir=tmp_path), "LEBL", gfs, reports, start, out) == 12
    assert out.read_text().splitlines()[1].startswith("2026-03-04T00:00:00Z,2026-03-04T01:00:00Z")
