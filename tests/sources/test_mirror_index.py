from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from windvane.sources.grib.decoder import MAX_MESSAGE_BYTES
from windvane.sources.grib.fields import SURFACE_HEIGHT, WIND_10M, GribError, get_level_fields
from windvane.sources.mirrors import find_ranges as find_in_format

find_ranges = partial(find_in_format, index_format="wgrib2")
find_in_ecmwf = partial(find_in_format, fields=WIND_10M, index_format="ecmwf")

INDEX = b"""1:0:d=2026030406:UGRD:10 mb:3 hour fcst:
2:100:d=2026030406:HGT:surface:3 hour fcst:
3:200:d=2026030406:APCP:surface:0-3 hour acc fcst:
4:300:d=2026030406:UGRD:10 m above ground:3 hour fcst:
5:400:d=2026030406:VGRD:10 m above ground:3 hour fcst:
6:500:d=2026030406:UGRD:10 m above ground:0-3 hour max fcst:
"""
ECMWF_INDEX = b"""{"levtype": "sfc", "param": "10v", "_offset": 0, "_length": 100}
{"levtype": "sfc", "param": "100u", "_offset": 100, "_length": 100}
{"param": "10u", "_length": 50, "_offset": 200, "levtype": "sfc"}
{"levtype": "pl", "param": "10u", "_offset": 250, "_length": 100}
{"a new kind of line": true}
"""


def test_adjacent_fields_share_a_range_and_similar_fields_are_ignored():
    ranges = find_ranges(INDEX, [*WIND_10M, SURFACE_HEIGHT])
    assert ranges == [(100, 199, (SURFACE_HEIGHT,)), (300, 499, WIND_10M)]


def test_sub_messages_share_an_offset():
    index = INDEX.replace(b"4:300", b"4.1:300").replace(b"5:400", b"4.2:300")
    assert find_ranges(index, WIND_10M) == [(300, 499, WIND_10M)]


def test_last_message_has_a_bounded_range():
    assert find_ranges(INDEX.partition(b"6:500")[0], WIND_10M) == [(300, 399 + MAX_MESSAGE_BYTES, WIND_10M)]


@pytest.mark.parametrize(
    ("index", "cause"), [(b"", "empty"), (b"<html>", "cannot be read"), (INDEX[:200], "without wind .VGRD")]
)
def test_unusable_index_is_rejected(index, cause):
    with pytest.raises(GribError, match=cause):
        find_ranges(index, WIND_10M)


@given(st.integers(0, len(INDEX)), st.integers(0, 60), st.text("0123456789:.\n-d=\xff", max_size=30))
def test_corrupt_wgrib2_index_gives_bounded_ranges_or_an_error(position, removed, added):
    with suppress(GribError):
        ranges = find_ranges(INDEX[:position] + added.encode() + INDEX[position + removed :], WIND_10M)
        assert {field for span in ranges for field in span.fields} == set(WIND_10M)
        assert all(0 <= span.last - span.first < 2 * MAX_MESSAGE_BYTES for span in ranges)


def test_real_indexes_are_parsed(real_data):
    index = (real_data / "gfs/idx/gfs.20250801.t00z.pgrb2.0p25.f007.idx").read_bytes()
    (span,) = find_ranges(index, WIND_10M)
    assert span.first == 422_898_981
    assert 1_900_000 < span.last - span.first < 2_000_000
    assert len(find_ranges(index, [*get_level_fields(925), SURFACE_HEIGHT])) == 3
    with pytest.raises(GribError, match="10 m above ground"):
        find_ranges((real_data / "gfs/idx/gfs.20250801.t00z.pgrb2.0p25.anl.idx").read_bytes(), WIND_10M)


def test_ecmwf_winds_are_found_by_name_in_separate_ranges():
    assert find_in_ecmwf(ECMWF_INDEX) == [(0, 99, WIND_10M[1:]), (200, 249, WIND_10M[:1])]


@given(st.integers(0, len(ECMWF_INDEX)), st.integers(0, 60), st.text('0123456789-e."{}[\n\xff', max_size=30))
def test_corrupt_ecmwf_index_gives_bounded_ranges_or_an_error(position, removed, added):
    with suppress(GribError):
        ranges = find_in_ecmwf(ECMWF_INDEX[:position] + added.encode() + ECMWF_INDEX[position + removed :])
        assert {field for span in ranges for field in span.fields} == set(WIND_10M)
        assert all(span.first >= 0 and 0 <= span.last - span.first < 2 * MAX_MESSAGE_BYTES for span in ranges)
