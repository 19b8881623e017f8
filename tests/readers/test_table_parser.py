import gzip
import tracemalloc
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from windvane.domain.cells import parse_epoch_s, parse_numbers
from windvane.domain.errors import UserFileError
from windvane.readers import table_parser
from windvane.readers.layouts import Layout, build_aliases
from windvane.readers.table_parser import read_table

LAYOUT = Layout(
    {"time": build_aliases("time valid"), "u_ms": build_aliases("u_ms")}, required=("time", "u_ms")
)
CLEAN_CSV = "time,u_ms,note\n2026-03-24T10:00Z,-1.5,a\n2026-03-24T10:30Z,2,b\n"
TEN = datetime(2026, 3, 24, 10, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, [LAYOUT])
        time, u = table.parse_epoch_s("time"), table.parse_numbers("u_ms")
        rows = table.select_valid_rows({"time": np.isnan(time), "u_ms": ~np.isfinite(u)})
        return list(zip(time[rows] - TEN, u[rows], strict=True))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.rstrip(),
        CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace(",", "\t").encode("utf-16"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", " , ").replace("-1.5", "−1.5"),
        CLEAN_CSV.replace("time,u_ms", '"Valid","U (m/s)"'),
        CLEAN_CSV.replace("\n", "\n\n,,\n# checked\n"),
        CLEAN_CSV.replace(",a\n", "\n").replace(",b\n", ",b,,\n"),
        ("Vento à superfície, time series\nsep=,\n\n" + CLEAN_CSV).encode("cp1252"),
        gzip.compress(CLEAN_CSV.encode(), mtime=0),
        CLEAN_CSV.replace(",a\n", ",a\ntime,u_ms,note\n"),
        '[{"time": "2026-03-24T10:00Z", "u_ms": -1.5}, {"Time": "2026-03-24T10:30Z", "U_MS": "2"}]',
    ],
)
def test_encoding_and_separator_do_not_change_result(read, content):
    assert read(content) == [(0, -1.5), (1800, 2)]


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-24 10:00",
        "2026-03-24t10:00:00.000z",
        "2026-03-24T07:00-03:00",
        "2026/03/24 10:00 UTC",
        "24/03/2026 10:00",
        "24.3.26 11:00 +01:00",
        "3/24/2026 10:00:00 AM",
        "24-Mar-2026 10:00",
        "March 24, 2026 10:00",
        "2026032410",
        "202603241000",
        "1774346400",
        "1774346400000",
        "46105.416667",
    ],
)
def test_time_formats_give_same_time(cell):
    assert parse_epoch_s([cell]).tolist() == [TEN]


@pytest.mark.parametrize(
    "cell", ["", "10:00", "24 March 10:00", "2026-03-24 10:00 CST", "2026-02-30", "12", "1e999"]
)
def test_incomplete_or_invalid_time_is_nan(cell):
    assert np.isnan(parse_epoch_s([cell])).all()


def test_one_unambiguous_date_sets_column_order():
    assert np.diff(parse_epoch_s(["12/03/2026", "13/03/2026"])) == 86_400
    assert np.diff(parse_epoch_s(["03/12/2026", "03/13/2026"])) == 86_400


@pytest.mark.parametrize(
    "row", ["soon,1,c\n", "2026-03-24T11:00Z,fast,c\n", "2026-03-24T11:00Z,1,5,c\n", "2026-03-24T11:00Z,1"]
)
def test_invalid_or_truncated_row_is_dropped_and_logged(read, caplog, row):
    assert read(CLEAN_CSV + row) == [(0, -1.5), (1800, 2)]
    assert "line 4" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (b"PK\x03\x04sheet", "workbook"),
        (b"GRIB" + bytes(100) + b"7777", "not text"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-12], "Cannot read"),
        ("time,v_ms\n", "column named u_ms"),
        ("time,u_ms,U_MS\n", "two columns"),
        ("time,u_ms\n04/03/2026 10:00,1\n", "line 2: '04/03/2026 10:00' may have the day or the month first"),
        (CLEAN_CSV.replace(",a", ',"a'), "line 2: a quotation mark"),
        (CLEAN_CSV.replace("1.5", "1,5").replace(",2,", ",2,0,"), "decimal comma"),
        (CLEAN_CSV + "2026-03-24T11:00Z,(1.5),c\n" * 4 + "2026-03-24T11:00Z,1,c\n" * 9, "4 of 15 rows"),
    ],
)
def test_invalid_table_error_names_cause(read, content, cause):
    with pytest.raises(UserFileError, match=cause):
        read(content)


def test_size_limit_applies_to_decompressed_data(read, monkeypatch):
    monkeypatch.setattr(table_parser, "MAX_BYTES", 1000)
    with pytest.raises(UserFileError, match="over the limit"):
        read(gzip.compress(CLEAN_CSV.encode() * 100))


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(".,"))
def test_numbers_round_trip_with_either_decimal_mark(value, mark):
    assert parse_numbers([repr(value).replace(".", mark)]).tolist() == [value]


def test_oversized_cell_is_neither_number_nor_time():
    cell = "1" * 40_000 + "x"
    assert np.isinf(parse_numbers([cell, cell[:-1]])).all()
    assert np.isnan(parse_epoch_s([cell, cell[:-1]])).all()


def test_too_many_rows_are_rejected():
    with pytest.raises(table_parser.TooLargeError, match="1 rows"):
        table_parser.parse_table(CLEAN_CSV.encode(), "table", [LAYOUT], max_rows=1)


def test_peak_memory_is_bounded_by_input_size():
    content = ("time,u_ms\n" + "".join(f"{1774346400 + 60 * n},{n % 30}.5\n" for n in range(40_000))).encode()
    tracemalloc.start()
    table = table_parser.parse_table(content, "table", [LAYOUT])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(table) == 40_000
    assert peak < 12 * len(content)
