"""Prints the responses as text and tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from windvane.aviation.wind_coding import encode_wind
from windvane.briefing import formatting
from windvane.briefing.formatting import format_day_time, format_percent, round_knots
from windvane.briefing.schemas import ResponseT, encode_json
from windvane.briefing.schemas.flights import AirportRisk, FlightReply, FlightsReply
from windvane.briefing.schemas.forecast import ForecastReply, GridWind, Hour
from windvane.briefing.schemas.winds import AloftReply, GridReply, HourAloft, WindAloft
from windvane.domain.flights import CLOSED_STATUSES

# Wider than any table, so that no value is truncated; the terminal wraps long lines.
_WIDTH = 1000
_ADVISORY = "Winds are 10-minute means, as in a METAR. Advisory: never a substitute for the TAF or the tower."


def print_responses(
    responses: Sequence[ResponseT], print_response: Callable[[ResponseT], None], *, as_json: bool
) -> None:
    """Print `responses` as one JSON list, or each with `print_response` and a blank line between."""
    if as_json:
        typer.echo(encode_json(responses))
        return
    for index, response in enumerate(responses):
        print_lines([""] if index else [])
        print_response(response)


def print_forecast(response: ForecastReply) -> None:
    print_lines(_iter_heading_lines(response))
    rows = [dict(_iter_hour_cells(hour)) for hour in response["hours"]]
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print_lines([*_iter_window_lines(response), *_iter_note_lines(response)])


def print_flights(response: FlightsReply) -> None:
    rows = [
        [
            flight["flight"],
            _format_flight_risk(flight),
            _format_airport(flight["destination"]),
            format_day_time(eta) if (eta := flight["destination"]["time"]) else "",
            flight["destination"]["wind"] or "–",
            format_percent(flight["destination"]["p_exceeded"]),
            ", ".join(map(_format_airport, flight["alternates"])),
            _format_airport(flight["origin"]) if flight["origin"] and not flight["has_left"] else "",
        ]
        for flight in response["flights"]
    ]
    print_table(
        ["Flight", "Risk", "Destination", "ETA", "Wind\n(true)", "Over\na limit", "Alternates", "Origin"],
        rows,
    )
    for flight in (
        flight for flight in response["flights"] if flight["flight_status"] not in CLOSED_STATUSES
    ):
        print_lines(f"{flight['flight']}, {reason['message']}" for reason in flight["risk"]["reasons"])
    briefed = {flight["flight"] for flight in response["flights"]}
    for problem in response["problems"]:
        label = "Problem" if problem["flight"] in briefed else "Not briefed"
        row = f"row {problem['row']}" if problem["row"] else None
        subject = ", ".join(filter(None, [label, problem["flight"], row]))
        print_lines([f"{subject}: {problem['detail']}"])
    print_lines([_ADVISORY])


def _format_flight_risk(flight: FlightReply) -> str:
    status, level = flight["flight_status"], flight["risk"]["level"].upper()
    return status if status in CLOSED_STATUSES else f"{level}, diverted" if status == "diverted" else level


def _format_airport(airport: AirportRisk) -> str:
    """Return the ICAO code and the risk level, with the runway condition unless it is dry."""
    condition = "" if airport["condition"] in (None, "dry") else f" ({airport['condition']})"
    return f"{airport['icao']} {airport['risk']['level']}{condition}"


def _print_title(response: GridReply | AloftReply, subject: str) -> None:
    cycle = format_day_time(response["gfs_cycle"])
    print_lines([f"{response['icao']}: {subject} from GFS {cycle} ({response['status']})"])


def print_grid(response: GridReply) -> None:
    _print_title(response, "u and v in m/s,")
    positions = [f"{point['latitude']:.2f}, {point['longitude']:.2f}" for point in response["points"]]
    rows = [
        (winds[0]["valid_time"], source, [f"{wind['u_ms']:7.3f} {wind['v_ms']:7.3f}" for wind in winds])
        for source, series in (("GFS", "gfs"), ("STF-T", "hourly"))
        for winds in zip(*(point[series] for point in response["points"]), strict=True)  # type: ignore[literal-required]
    ]
    print_table(
        ["UTC", "From", *positions], [[f"{time:%d %HZ}", source, *uv] for time, source, uv in sorted(rows)]
    )


def print_aloft(response: AloftReply) -> None:
    _print_title(response, "winds aloft")
    print_lines(f"Warning: {warning['message']}" for warning in response["warnings"])
    headings = ["UTC", "Level", "Above the\naerodrome, ft", "Wind\n(true)", "Shear below\nkt/1,000 ft"]
    print_table(headings, [row for hour in response["hours"] for row in _iter_level_rows(hour)])
    print_lines([response["note"]])


def _iter_level_rows(hour: HourAloft) -> Iterator[list[str]]:
    """Yield a table row for each level of `hour` from the top down, and one for the surface."""
    time = f"{hour['valid_time']:%d %HZ}"
    for level in reversed(hour["levels"]):
        shear = "–" if (rate := level["shear_kt_per_1000ft"]) is None else f"{rate:5.1f}"
        yield [
            time,
            f"{level['level_hpa']} hPa",
            f"{level['height_above_aerodrome_ft']:6,}",
            _format_wind(level),
            shear,
        ]
    if surface := hour["surface"]:
        yield [
            time,
            "surface" if surface["source"] == "forecast" else "GFS at 10 m",
            "",
            _format_wind(surface),
            "",
        ]


def print_profile(response: dict[str, Any]) -> None:
    position = (
        "" if response["latitude"] is None else f" at {response['latitude']:g}, {response['longitude']:g}"
    )
    print_lines([f"Wind aloft for {response['valid_time']}{position}"])
    rows = [
        [
            f"{level['height_m']:g} m" if "height_m" in level else f"{level['level_hpa']:g} hPa",
            _format_wind(level),
            f"{level['u_ms']:6.2f}",
            f"{level['v_ms']:6.2f}",
        ]
        for level in reversed(response["levels"])
    ]
    print_table(["Level", "Wind (true)", "u, m/s", "v, m/s"], rows)
    print_lines([f"{response['model']} was trained on {response['trained_on']}.", *response["notes"]])


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(_sanitize(line))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1))
    for heading in headings:
        table.add_column(Text("\n".join(map(_sanitize, heading.split("\n")))))
    for row in rows:
        table.add_row(*(Text(_sanitize(cell)) for cell in row))
    Console(width=_WIDTH).print(table)


def _sanitize(text: str) -> str:
    """Replace unprintable characters, so that text from a feed or a file cannot control the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _iter_heading_lines(response: ForecastReply) -> Iterator[str]:
    """Yield the lines above the hourly table: airport, risk, sources, warnings, latest report and TAF."""
    yield f"{response['icao']} {response['name']}"
    yield f"Risk: {response['risk']['level'].upper()}"
    yield from (f"  {reason['message']}" for reason in response["risk"]["reasons"])
    issued_at = response["issued_at"]
    cycles = [f"{model['label']} {format_day_time(model['cycle'])}" for model in response["weather_models"]]
    sources = f"{', '.join(cycles[:-1])} and {cycles[-1]}" if cycles[1:] else f"{cycles[0]} alone"
    caveat = " It is not yet fitted to this airport." if response["basis"] == "generic" else ""
    yield (
        f"Status {response['status']}. Issued {format_day_time(issued_at)} {issued_at.year} "
        f"from {sources}.{caveat}"
    )
    yield from (f"Warning: {warning['message']}" for warning in response["warnings"])
    if response["condition_source"] != "default":
        yield f"Runway condition: {response['condition']} (from the {response['condition_source']})"
    yield from (f"Override, {formatting.format_override(item)}." for item in response["overrides"])
    if report := response["latest_report"]:
        wind = formatting.format_reported_wind(report)
        over = _format_exceeded(report["over_limits"])
        yield f"Latest report, {format_day_time(report['time'])}: {report['raw'] or wind}{over}"
    if taf := response["taf"]:
        yield from (
            f"{'EXPIRED: ' if item['expired'] else ''}{item['raw']}" for item in (taf, *taf["others"])
        )


def _format_exceeded(names: Sequence[str]) -> str:
    """Return " (OVER ...)" with the `names` of the exceeded limits, or "" if there are none."""
    return f" (OVER {', '.join(names)})" if names else ""


def _iter_hour_cells(hour: Hour) -> Iterator[tuple[str, str]]:
    """Yield (heading, text) for each column of an hour's row."""
    yield "UTC", f"{hour['valid_time']:%d %HZ}"
    yield "Wind\n(true)", hour["wind"] + " *" * bool(hour["significant_change"])
    yield "Mean kt\n10-90%", f"{round_knots(hour['speed_p10_kt'])}-{round_knots(hour['speed_p90_kt'])}"
    yield "Chance\nof gust", format_percent(hour["p_gust"])
    yield "Direction\nconfidence", formatting.format_direction_confidence(hour)
    if runway := formatting.get_selected_runway(hour):
        yield "Runway", runway["runway"]
        yield "Along\nkt", formatting.format_headwind(runway)
        yield "Across\nkt", formatting.format_crosswind(runway)
    for limit in hour["limits"]:
        mark = " ~" * formatting.is_between_sectors(limit)
        runway_name = f" on {limit['runway']}" if len(limit["p_exceeded_by_runway"]) > 1 else ""
        yield f"Over\n{limit['name']}", format_percent(limit["p_exceeded"]) + runway_name + mark
    yield "Raw GFS", _format_wind(hour["gfs"])


def _format_wind(wind: GridWind | WindAloft) -> str:
    return encode_wind(wind["speed_kt"], wind["direction_deg_true"])


def _iter_window_lines(response: ForecastReply) -> Iterator[str]:
    """Yield the lines on an ETA's window, if the response has one."""
    if not (worst := response.get("worst")):
        return
    yield f"ETA {format_day_time(response['eta'])}: {formatting.format_worst_wind(worst)}."
    for end in worst["runways"]:
        mark = " (not counted)" * (end["runway"] not in response["counted_runways"])
        yield f"  Runway {end['runway']}{mark}: {formatting.format_worst_components(end)}"
    for limit in worst["limits"]:
        any_report, worst_hour = format_percent(limit["p_any_exceeded"]), format_percent(limit["p_exceeded"])
        yield f"  Over {limit['name']}: {any_report} for any report, {worst_hour} in the worst hour"
        for runway, probability in limit["p_any_exceeded_by_runway"].items():
            mark = " (the one that counts)" * (runway == limit["runway"])
            yield f"    Runway {runway}: {format_percent(probability)}{mark}"
    for group in response["taf"]["groups"] if response["taf"] else ():
        yield f"  TAF {formatting.format_taf_group(group)}{_format_exceeded(group['over_limits'])}"
    if before := response.get("since_cycle_before"):
        yield from (f"  In the cycle before, {formatting.format_movement(hour)}" for hour in before["hours"])


def _iter_note_lines(response: ForecastReply) -> Iterator[str]:
    """Yield the lines below the hourly table: changes, outlook, best window, limits and the advisory."""
    for hour in response["hours"]:
        if hour["change_reasons"]:
            yield f"* {hour['valid_time']:%d %HZ}: {'; '.join(hour['change_reasons'])}."
    if any(formatting.is_between_sectors(limit) for hour in response["hours"] for limit in hour["limits"]):
        yield "~ There is no limit in this direction."
    for outlook in response["outlook"]:
        if text := formatting.format_exceedance(outlook):
            yield f"Outlook, {outlook['name']}: {text}"
    if best := response["best_window"]:
        yield formatting.format_best_window(best)
    for limit in response["limits"]:
        mark = "" if limit["verified"] else " (UNVERIFIED)"
        yield f"Limit {limit['name']}{mark}: {'; '.join(formatting.format_limit_rules(limit))}."
    for source, limits in groupby(response["limits"], lambda limit: limit["source"]):
        if source:
            yield f"Source of {', '.join(limit['name'] for limit in limits)}: {source}"
    if response["limits"]:
        yield "A gust counts against a limit only when this airport's METAR would report it."
    yield _ADVISORY
