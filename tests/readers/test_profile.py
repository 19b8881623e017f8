import numpy as np
import pytest
import xarray as xr

from windvane.domain.errors import UserFileError
from windvane.inference.profile import WIND
from windvane.readers.profile import read_recent_profile

HEADER = "time,level_hpa,u_ms,v_ms"


def make_rows(hours=range(5), levels=(1000, 950)):
    return [f"2026-03-04T{hour:02d}:00Z,{level},{hour},{level / -100}" for hour in hours for level in levels]


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (path := tmp_path / "profile.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return read_recent_profile(path, WIND, **options)

    return read


def test_last_five_hours_are_selected_from_unordered_rows(read):
    between = ["2026-03-04T06:30Z,1000,99,99", "2026-03-04T05:01Z,1000,99,99"]
    recent = read(
        HEADER, *reversed(make_rows([0, 3, 4, 5, 6, 7])), *between, *make_rows([7]), *make_rows([0], [900])
    )
    assert recent.hours.level_hpa.tolist() == [1000, 950]
    assert recent.hours.uv_ms[0, :, 1].tolist() == [[hour, -9.5] for hour in range(3, 8)]
    assert (recent.hours.epoch_h % 24).tolist() == [[3, 4, 5, 6, 7]]
    assert not recent.has_position


def test_lidar_heights_speeds_and_directions_are_converted(read):
    lines = (f"2026-03-04 {hour}:10;{ft};36;270;-33,9;151,2" for hour in range(10, 15) for ft in (1000, 100))
    recent = read("Timestamp;Height (ft);Wind Speed (km/h);Wind Direction (°);Lat;Lon", *lines)
    assert recent.height_m == pytest.approx([30.48, 304.8])
    assert recent.hours.level_hpa == pytest.approx([1009.6, 977.2], abs=0.05)
    assert recent.hours.uv_ms == pytest.approx(np.broadcast_to([10, 0], (1, 5, 2, 2)))
    assert (recent.hours.latitude[0], recent.has_position) == (-33.9, True)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([HEADER], "no rows"),
        (
            [HEADER, *(row.replace(",1000,", ',"1,000",') for row in make_rows())],
            "'1,000' may have a thousands",
        ),
        ([HEADER, *(f"{row} m/s" for row in make_rows())], "line 2 has '-10.0 m/s'"),
        ([HEADER, *make_rows(range(4))], "too few hours, only 4"),
        ([HEADER, *make_rows([0, 1, 3, 4, 5])], "gap at 2026-03-04T02:00:00Z"),
        ([HEADER, *make_rows()[:-1]], "no usable u at 950 hPa for 2026-03-04T04"),
        ([HEADER, *make_rows()[:-1], "2026-03-04T04:00Z,950,1,-999"], "no usable v at 950 hPa"),
        ([HEADER, *make_rows(), "2026-03-04T04:00Z,950,1,1"], "more than one u at 950 hPa"),
        (["time,level_hpa,u_fps,v_fps", *make_rows()], "column 'u_fps' is unknown"),
        (["time,level_hpa,u,v", *make_rows()], "column 'u' is unknown"),
        (["time,level_hpa,Speed (Bft),direction", *make_rows()], r"column 'Speed \(Bft\)' is unknown"),
        (["time,level,u_ms,v_ms", *make_rows()], "column 'level' is unknown"),
        (["time,level,u,v", *make_rows()], "column 'level' is unknown"),
        (["time,level_hpa,speed_kt,x", *make_rows()], "and a direction_deg"),
        ([HEADER, *make_rows(levels=(100_000, 95_000))], "no usable level_hpa"),
    ],
)
def test_invalid_profile_error_names_cause(read, lines, cause):
    with pytest.raises(UserFileError, match=cause):
        read(*lines)


def test_era5_uses_centre_or_requested_position(real_data):
    path = real_data / "era5/levels/portugal.2002-2010.nc"
    with xr.open_dataset(path) as era5:
        for position, (north, east) in {None: (39.25, -8.0), (39.05, -8.3): (39.0, -8.25)}.items():
            expected = era5["u"].sel(latitude=north, longitude=east).values[-5:]
            read = read_recent_profile(path, WIND, position).hours.fields["u"][0]
            assert np.sort(read) == pytest.approx(np.sort(expected), abs=1e-4)
    with pytest.raises(UserFileError, match="no point near"):
        read_recent_profile(path, WIND, (32.7, -16.8))
