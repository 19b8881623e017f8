"""The CSV output of a forecast, a schedule and a hindcast: one table of columns, and the encoders."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from windvane.briefing.schemas import ForecastWarning, Reason, ResponseSchema
from windvane.briefing.schemas.flights import FlightsReply
from windvane.briefing.schemas.forecast import ForecastReply, GridWind
from windvane.domain.records import Floats, Integers
from windvane.domain.times import format_time

CsvFormat = Literal["forecast", "flights", "hindcast"]
Row = dict[str, object]
EncodedColumn = NDArray[np.bytes_]

# The released columns, whose order must not change. "*" matches the rest of a header, such as a limit's name.
# A column that is not listed, such as a new scalar field of `Hour`, is written after these.
COLUMNS: dict[CsvFormat, tuple[str, ...]] = {
    "forecast": (
        "icao", "valid_time", "wind", "speed_kt", "speed_ms", "speed_p10_kt", "speed_p90_kt", "gust_kt",
        "gust_p90_kt", "direction_deg_true", "direction_deg_magnetic", "p_variable",
        "p_direction_within_20deg", "direction_within_20deg", "direction_change_deg", "significant_change",
        "runway_into_wind", "change_reasons", "stft_speed_kt", "stft_direction_deg_true", "gfs_speed_kt",
        "gfs_direction_deg_true", "rwy_*", "p_exceeded *", "issued_at", "gfs_cycle", "basis", "status",
        "warnings", "risk", "risk_reasons", "report_over_limits", "p_gust", "gale", "runway", "runway of *",
        "ifs_cycle", "ifs_speed_kt", "ifs_direction_deg_true", "condition", "condition_source",
        "best_window_start", "best_window_end", "weather_models_disagree",
    ),
    "flights": (
        "flight", "risk", "destination", "eta", "destination_risk", "p_exceeded", "wind", "aircraft",
        "condition", "alternates", "origin", "etd", "origin_risk", "reasons", "last_change",
        "destination_condition", "destination_condition_source", "origin_condition",
        "origin_condition_source",
    ),
    "hindcast": (
        "issue_time", "valid_time", "speed_kt", "speed_p10_kt", "speed_p90_kt", "direction_deg_true",
        "p_direction_within_20deg", "p_variable", "gfs_speed_kt", "gfs_direction_deg_true", "basis",
        "gust_kt", "p_gust", "p_over_*", "risk_*", "p_any_*",
    ),
}  # fmt: skip


def list_headers(csv_format: CsvFormat, names: Iterable[str]) -> list[str]:
    """Return the format's released headers with each "*" expanded from `names`, then the other `names`."""
    names, headers = list(names), []
    for column in COLUMNS[csv_format]:
        prefix = column.removesuffix("*")
        headers += [column] if prefix == column else [name for name in names if name.startswith(prefix)]
    return list(dict.fromkeys([*headers, *names]))


def encode_forecast_csv(response: ForecastReply) -> bytes:
    """Return one CSV row for each hour, with the response's status and risk repeated in each."""
    report = response["latest_report"]
    # The first row gives the headers, and a model may lack its hour.
    shared: Row = {
        f"{model['name']}_{name}": None
        for model in response["weather_models"]
        for name in GridWind.__annotations__
    }
    shared |= {
        "icao": response["icao"],
        "issued_at": response["issued_at"],
        "gfs_cycle": response["gfs_cycle"],
        "ifs_cycle": response["ifs_cycle"],
        "basis": response["basis"],
        "status": response["status"],
        "warnings": _join_messages(response["warnings"]),
        "risk": response["risk"]["level"],
        "risk_reasons": _join_messages(response["risk"]["reasons"]),
        "report_over_limits": report and "; ".join(report["over_limits"]),
    }
    best = response["best_window"]
    shared |= {"best_window_start": best and best["start"], "best_window_end": best and best["end"]}
    return _encode_table("forecast", response, [shared | _flatten_hour(hour) for hour in response["hours"]])


def _flatten_hour(hour: Mapping[str, Any]) -> Row:
    """Return the cells of an `Hour`: each scalar field under its own name, and the nested fields."""
    row = {name: value for name, value in hour.items() if type(value) not in (list, dict) and name != "ifs"}
    row["change_reasons"] = "; ".join(hour["change_reasons"])
    for name in "runway", "runway_into_wind":
        row[name] = _format_runway(hour[name])
    for model, wind in ({"stft": hour["stft"], "gfs": hour["gfs"]} | hour["weather_models"]).items():
        row |= {f"{model}_{name}": value for name, value in wind.items()}
    for end in hour["runways"]:
        row |= {f"rwy_{end['runway']}_{name}": value for name, value in end.items() if name != "runway"}
    for limit in hour["limits"]:
        row[f"p_exceeded {limit['name']}{'' if limit['verified'] else ' (unverified)'}"] = limit["p_exceeded"]
        row[f"runway of {limit['name']}"] = _format_runway(limit["runway"])
    return row


def encode_flights_csv(response: FlightsReply) -> bytes:
    """Return one CSV row for each flight, and one for each schedule row that could not be read."""
    problem_rows: list[Row] = [
        {"flight": problem["flight"], "risk": "unknown", "reasons": problem["detail"]}
        for problem in response["problems"]
    ]
    return _encode_table("flights", response, [*map(_flatten_flight, response["flights"]), *problem_rows])


def _flatten_flight(flight: Mapping[str, Any]) -> Row:
    """Return the cells of a `FlightReply`, with `last_change` if the flight is watched."""
    destination = flight["destination"]
    row: Row = {
        "flight": flight["flight"],
        "risk": flight["risk"]["level"],
        "destination": destination["icao"],
        "eta": destination["time"],
        "destination_risk": destination["risk"]["level"],
        "p_exceeded": destination["p_exceeded"],
        "wind": destination["wind"],
        "aircraft": flight["aircraft"],
        "condition": flight["condition"],
        "alternates": "; ".join(f"{item['icao']} {item['risk']['level']}" for item in flight["alternates"]),
        "reasons": _join_messages(flight["risk"]["reasons"]),
        "last_change": (change := flight.get("last_change")) and change["message"],
        "flight_status": flight["flight_status"],
        "diverted_from": flight["diverted_from"],
    }
    if origin := flight["origin"]:
        row |= {"origin": origin["icao"], "etd": origin["time"], "origin_risk": origin["risk"]["level"]}
    for end in "destination", "origin":
        row |= {
            f"{end}_{name}": flight[end] and flight[end][name] for name in ("condition", "condition_source")
        }
    return row


def _join_messages(items: Sequence[ForecastWarning | Reason]) -> str:
    return " ".join(item["message"] for item in items)


def _format_runway(name: str | None) -> str | None:
    """Prefix a runway's `name`, since a spreadsheet would read a bare 05 as the number 5."""
    return name and f"RWY {name}"


def _encode_table(csv_format: CsvFormat, response: ResponseSchema, rows: list[Row]) -> bytes:
    """Encode `rows` as CSV under the headers of `csv_format`, with a BOM unless it is all ASCII."""
    marker = {"simulated": True} if "simulated" in response else {}
    headers = list_headers(csv_format, [*(rows[0] if rows else ()), *marker])
    writer = csv.writer(buffer := io.StringIO())
    format_cell = lru_cache(maxsize=None, typed=True)(_format_cell)  # most values repeat from row to row
    writer.writerows([headers, *(map(format_cell, map((row | marker).get, headers)) for row in rows)])
    text = buffer.getvalue()
    # Excel needs the byte-order mark for anything but ASCII, and other readers do better without it.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _format_cell(value: object) -> object:
    """Format times and booleans, and escape text that a spreadsheet would run as a formula."""
    if isinstance(value, datetime):
        return format_time(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return str(value).lower() if isinstance(value, bool) else value


def encode_numbers(values: Floats, decimals: int) -> EncodedColumn:
    """Encode non-negative `values`, with NaN as an empty cell. A table lookup is faster than formatting."""
    indices = np.fmax(np.rint(values * 10**decimals), -1).astype(np.int64)
    column: EncodedColumn = _build_number_table(decimals, int(indices.max()).bit_length())[indices]
    return column


@cache
def _build_number_table(decimals: int, bits: int) -> EncodedColumn:
    """Return the text of the first `2**bits` multiples of `10**-decimals`, and an empty cell at index -1."""
    return np.array([*(f"{step / 10**decimals:.{decimals}f}" for step in range(2**bits)), ""], np.bytes_)


def encode_times(epoch_h: Integers) -> EncodedColumn:
    """Encode hours since 1970 as a column of ISO 8601 times."""
    hours = np.arange(epoch_h.min(), epoch_h.max() + 1).astype("datetime64[h]")
    column: EncodedColumn = np.datetime_as_string(hours, "s", "UTC").astype("S20")[epoch_h - epoch_h.min()]
    return column


def encode_labels(labels: Sequence[str], indices: Integers) -> EncodedColumn:
    """Return a column with the entry of `labels` for each of `indices`."""
    return np.array(labels, np.bytes_)[indices]


def encode_header(names: Iterable[str]) -> bytes:
    csv.writer(buffer := io.StringIO(), lineterminator="\n").writerow(names)
    return buffer.getvalue().encode()


def encode_rows(columns: Iterable[EncodedColumn]) -> bytes:
    """Join `columns` into CSV lines. No cell may need quoting."""
    cells = [column[:, None].view(np.uint8) for column in columns]
    commas = np.full((len(cells[0]), 1), ord(","), np.uint8)
    table = np.hstack([part for cell in cells for part in (cell, commas)])
    table[:, -1] = ord("\n")
    return table.tobytes().replace(b"\0", b"")
