import pytest

from windvane.domain.times import format_time, parse_time


@pytest.mark.parametrize("text", ["2026-03-04T10:00", "2026-03-04 10:00z", "2026-03-04T11:00+01:00"])
def test_parse_time_assumes_utc_without_offset(text):
    assert format_time(parse_time(text)) == "2026-03-04T10:00:00Z"
