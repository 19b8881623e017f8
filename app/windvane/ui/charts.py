"""Layout of the SVG charts: the meteogram, the runway compass and the winds aloft.

Coordinates are percentages of a chart's width and height, so that it fits any screen. The compass instead
has true north up and a rim of radius 100.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np

from windvane.briefing.formatting import format_max_speeds, round_knots
from windvane.briefing.schemas.forecast import ForecastReply, Hour, LimitInForce, RunwayWind
from windvane.briefing.schemas.winds import AloftReply, HourAloft, Level, WindAloft
from windvane.briefing.state import AirportState
from windvane.domain.records import ReportSeries
from windvane.domain.times import HOUR
from windvane.domain.weather_models import GFS
from windvane.domain.wind import to_knots

PAST_HOURS = 6
MIN_AXIS_TOP_KT = 20
# A limit further above the wind than this is not drawn, so that it does not compress the axis.
MAX_LIMIT_MARGIN_KT = 15

RIM_RADIUS, SECTOR_RADIUS, SECTOR_LABEL_RADIUS, RUNWAY_LABEL_RADIUS = 100, 104, 119, 60
# A sector's bounds are reported directions, each of which covers a 10° bin.
HALF_BIN_DEG = 4
# As in `direction_within_20deg`.
HALF_WEDGE_DEG = 20

# Lower bounds, in knots within 1,000 ft. They are a scale for reading the chart, not warning thresholds.
SHEAR_CLASSES = {"weak": 0, "moderate": 5, "strong": 10, "very strong": 20}
# Margins: heights on the left, the last speed on a phone on the right, and surface wind and times below.
LEFT_X, RIGHT_X, GROUND_Y, SURFACE_WIND_Y = 4, 96, 88, 91

Point = tuple[float, float]


class HourColumn(NamedTuple):
    label: str
    kind: Literal["missing", "reported", "confident", "uncertain"]
    direction_deg_true: int | None


class Meteogram(NamedTuple):
    """One column for each hour, past hours first. `band` and `lines` are SVG paths."""

    columns: list[HourColumn]
    grid: list[tuple[int, float]]
    """Knots and y."""
    midnights: list[tuple[str, float]]
    """The day that begins, and x."""
    now_x: float
    eta_x: float | None
    reported_means: list[Point]
    reported_gusts: list[Point]
    rejected: list[Point]
    """Means and gusts that quality control rejects. A value above the axis is drawn at its top."""
    band: str
    lines: dict[str, str]
    disagreement: str
    """A box for each hour in which the weather models disagree."""


class _Axes:
    def __init__(self, times: Sequence[datetime], top_kt: int) -> None:
        """Map `times` to adjacent columns, even where the forecast lacks an hour between them."""
        self._top_kt, self._width = top_kt, 100 / len(times)
        self._epoch_s = [time.timestamp() for time in (times[0] - HOUR, *times, times[-1] + HOUR)]
        self._centres = ((np.arange(-1, len(times) + 1) + 0.5) * self._width).round(2)
        self._forecast_x: list[float] = self._centres[PAST_HOURS + 1 : -1].tolist()

    def to_x(self, epoch_s: float) -> float:
        """Convert a time to the chart's x coordinate."""
        return round(float(np.interp(epoch_s, self._epoch_s, self._centres)), 2)

    def to_y(self, speed_kt: float) -> float:
        """Convert a speed to the chart's y coordinate, from 100 at a calm to 0 at the top."""
        return round(100 - 100 * speed_kt / self._top_kt, 1)

    def to_points(self, winds: Iterable[Point]) -> list[Point]:
        """Convert (epoch seconds, knots) pairs to chart coordinates, clamped below the top."""
        return [(self.to_x(epoch_s), max(3, self.to_y(kt))) for epoch_s, kt in winds]

    def format_vertices(self, speeds_kt: Iterable[float | None]) -> list[str]:
        """Return "x,y" for each forecast hour whose speed is not None."""
        scale, pairs = 100 / self._top_kt, zip(self._forecast_x, speeds_kt, strict=True)
        return [f"{x},{100 - scale * kt:.1f}" for x, kt in pairs if kt is not None]

    def draw_line(self, speeds_kt: Iterable[float | None]) -> str:
        """Return the SVG path through the hourly `speeds_kt`, or "" if all are None."""
        vertices = self.format_vertices(speeds_kt)
        return "M" + "L".join(vertices) if vertices else ""

    def draw_columns(self, is_drawn: Iterable[bool]) -> str:
        """Return an SVG path with a full-height rectangle for each hour that `is_drawn`."""
        pairs, width = zip(self._forecast_x, is_drawn, strict=True), self._width
        return "".join(f"M{x - width / 2:.2f},0h{width:.2f}v100h{-width:.2f}z" for x, flag in pairs if flag)

    def draw_steps(self, speeds_kt: Iterable[float | None]) -> str:
        """Return an SVG path with a horizontal segment for each hourly speed that is within the axis."""
        return "".join(
            f"M{x - self._width / 2:.2f},{self.to_y(kt)}h{self._width:.2f}"
            for x, kt in zip(self._forecast_x, speeds_kt, strict=True)
            if kt is not None and kt <= self._top_kt
        )


def draw_meteogram(
    hours: Sequence[Hour], state: AirportState, now: datetime, eta: datetime | None
) -> Meteogram:
    """Compute the geometry of the wind chart: recent reports, the forecast, the models and the limits."""
    past_times = [hours[0]["valid_time"] - age_h * HOUR for age_h in range(PAST_HOURS, 0, -1)]
    times = past_times + [hour["valid_time"] for hour in hours]
    start_s = past_times[0].timestamp() - 0.4 * 3600
    accepted = state.accepted_reports[state.accepted_reports.epoch_s >= start_s]
    means, gusts = _list_winds(accepted)
    all_means, all_gusts = _list_winds(state.reports[state.reports.epoch_s >= start_s])
    mean_limits, gust_limits = _find_min_limits(hours, "max_mean_kt"), _find_min_limits(hours, "max_gust_kt")
    top_kt = _compute_axis_top_kt(hours, [kt for _, kt in means + gusts], mean_limits + gust_limits)
    axes = _Axes(times, top_kt)
    upper = axes.format_vertices(hour["speed_p90_kt"] for hour in hours)
    lower = axes.format_vertices(hour["speed_p10_kt"] for hour in hours)
    model_winds = [hour["weather_models"] for hour in hours]
    return Meteogram(
        columns=[*(_draw_past_column(time, accepted) for time in past_times), *map(_draw_hour_column, hours)],
        grid=[(kt, axes.to_y(kt)) for kt in range(0, top_kt, 10 if top_kt > 30 else 5)],
        midnights=[(f"{time.day} {time:%b}", axes.to_x(time.timestamp())) for time in times if not time.hour],
        now_x=axes.to_x(now.timestamp()),
        eta_x=axes.to_x(eta.timestamp()) if eta else None,
        reported_means=axes.to_points(means),
        reported_gusts=axes.to_points(gusts),
        rejected=axes.to_points(sorted({*all_means, *all_gusts} - {*means, *gusts})),
        band="M" + "L".join(upper + lower[::-1]),
        lines={
            "gfs": axes.draw_line(hour["gfs"]["speed_kt"] for hour in hours),
            "model": "".join(
                axes.draw_line(winds[name]["speed_kt"] if name in winds else None for winds in model_winds)
                for name in sorted({name for winds in model_winds for name in winds} - {GFS.name})
            ),
            "gust-limit": axes.draw_steps(gust_limits),
            "mean-limit": axes.draw_steps(mean_limits),
            "peak": axes.draw_line(hour["gust_p90_kt"] for hour in hours),
            "gust": axes.draw_steps(h["gust_kt"] if h["gust_kt"] > h["speed_kt"] else None for h in hours),
            "mean": axes.draw_line(hour["speed_kt"] for hour in hours),
        },
        disagreement=axes.draw_columns(hour["weather_models_disagree"] for hour in hours),
    )


def _list_winds(reports: ReportSeries) -> tuple[list[Point], list[Point]]:
    """Return (epoch seconds, knots) for each reported mean, and for each reported gust."""
    means, gusts = (
        [(s, kt) for s, kt in zip(reports.epoch_s.tolist(), to_knots(ms).tolist(), strict=True) if kt >= 0]
        for ms in (reports.speed_ms, reports.gust_ms)
    )
    return means, gusts


def _compute_axis_top_kt(hours: Sequence[Hour], reported_kt: list[float], limits_kt: list[int | None]) -> int:
    """Return the top of the speed axis: a multiple of 5 kt above all winds and any nearby limit."""
    models_kt = [wind["speed_kt"] for hour in hours for wind in hour["weather_models"].values()]
    max_kt = max([max(hour["gust_p90_kt"], hour["speed_p90_kt"]) for hour in hours] + models_kt + reported_kt)
    max_kt = max([max_kt, *(kt for kt in limits_kt if kt and kt <= max_kt + MAX_LIMIT_MARGIN_KT)])
    return max(MIN_AXIS_TOP_KT, 5 * math.ceil((max_kt + 2) / 5))


def _find_min_limits(hours: Sequence[Hour], field: Literal["max_mean_kt", "max_gust_kt"]) -> list[int | None]:
    """Return each hour's lowest `field` over all limits."""
    return [
        min([kt for limit in hour["limits"] if (kt := limit[field]) is not None], default=None)
        for hour in hours
    ]


def _draw_past_column(time: datetime, reports: ReportSeries) -> HourColumn:
    """Build the column for `time`, with the direction of the nearest report within half an hour."""
    distance_s = np.abs(reports.epoch_s - time.timestamp())
    if not len(distance_s) or distance_s[nearest := distance_s.argmin()] >= HOUR.total_seconds() / 2:
        return HourColumn(f"{time.hour:02d}", "missing", None)
    direction = reports.direction_deg_true[nearest]
    return HourColumn(f"{time.hour:02d}", "reported", round(direction) if direction > 0 else None)


def _draw_hour_column(hour: Hour) -> HourColumn:
    """Build the chart's column for a forecast `hour`: its label, direction and confidence."""
    is_confident = hour["direction_within_20deg"]
    direction = None if is_confident is None else hour["direction_deg_true"]
    return HourColumn(
        f"{hour['valid_time'].hour:02d}", "confident" if is_confident else "uncertain", direction
    )


class Label(NamedTuple):
    text: str
    x: float
    y: float


class Compass(NamedTuple):
    runways: list[tuple[float, Label]]
    """A heading, and its label at the landing threshold. Parallel runways are drawn as one."""
    wedge: str | None
    """The forecast direction ±20°, as an SVG path."""
    limit: LimitInForce | None
    """The sector limit with the highest probability of exceedance."""
    sectors: list[tuple[str, Label]]


def draw_compass(forecast: ForecastReply, hour: Hour) -> Compass:
    """Compute the geometry of the hour's compass: runways, wind wedge and the worst limit's sectors."""
    parallels = defaultdict(list)
    for end in hour["runways"]:
        parallels[round(end["heading_deg_true"] / 10) % 36].append(end)
    runways = []
    for ends in parallels.values():
        heading = ends[0]["heading_deg_true"]
        runways.append((heading, Label(_join_runways(ends), *_to_point(heading + 180, RUNWAY_LABEL_RADIUS))))
    wedge = None
    if hour["direction_within_20deg"] is not None and (direction := hour["direction_deg_true"]):
        wedge = _draw_arc(direction - HALF_WEDGE_DEG, 2 * HALF_WEDGE_DEG, RIM_RADIUS) + "L0,0Z"
    pairs = [pair for pair in zip(forecast["limits"], hour["limits"], strict=True) if pair[0]["sectors"]]
    limit = max(pairs, key=lambda pair: pair[1]["p_exceeded"] or 0)[0] if pairs else None
    return Compass(runways, wedge, limit, _draw_sectors(limit, forecast["variation_deg"]) if limit else [])


def _join_runways(ends: list[RunwayWind]) -> str:
    """Return one label for the parallel runway `ends`, such as "07" for 07L and 07R."""
    names = (end["runway"].rstrip("LCR") if len(ends) > 1 else end["runway"] for end in ends)
    return "/".join(dict.fromkeys(names))


def _draw_sectors(limit: LimitInForce, variation_deg: float) -> list[tuple[str, Label]]:
    """Return the SVG arc and the speed label of each sector of `limit`, in true directions."""
    arcs = []
    for sector in limit["sectors"]:
        start = sector["from_deg"] - HALF_BIN_DEG + (variation_deg if limit["north"] == "magnetic" else 0)
        sweep = sector["to_deg"] - sector["from_deg"]
        width = min(359, sweep + 360 * (sweep < 0) + 2 * HALF_BIN_DEG)
        text = format_max_speeds(sector["mean_kt"], sector["gust_kt"])
        label = Label(text, *_to_point(start + width / 2, SECTOR_LABEL_RADIUS))
        arcs.append((_draw_arc(start, width, SECTOR_RADIUS), label))
    return arcs


def _draw_arc(start_deg: float, width_deg: float, radius: int) -> str:
    """Return the SVG path of a clockwise arc from the bearing `start_deg`."""
    (x0, y0), (x1, y1) = _to_point(start_deg, radius), _to_point(start_deg + width_deg, radius)
    return f"M{x0},{y0}A{radius},{radius} 0 {int(width_deg > 180)} 1 {x1},{y1}"


def _to_point(bearing_deg: float, radius: int) -> Point:
    """Convert a bearing and a radius to SVG coordinates, with north up."""
    angle = math.radians(bearing_deg)
    return round(radius * math.sin(angle), 1), round(-radius * math.cos(angle), 1)


class Layer(NamedTuple):
    wind: Level
    """At the layer's top."""
    top_y: float
    depth: float
    opacity: float | None


class AloftColumn(NamedTuple):
    time: datetime
    x: float
    surface: WindAloft | None
    layers: list[Layer]

    def list_markers(self) -> list[tuple[float, int | None, int]]:
        """Return (y, direction, knots) for the surface wind and each level that does not overlap it."""
        winds: list[tuple[float, WindAloft]] = [(SURFACE_WIND_Y, self.surface)] if self.surface else []
        winds += [(layer.top_y, layer.wind) for layer in self.layers if layer.top_y < GROUND_Y - 2]
        return [(y, wind["direction_deg_true"], round_knots(wind["speed_kt"])) for y, wind in winds]


class AloftChart(NamedTuple):
    response: AloftReply
    column_width: float
    grid: list[tuple[int, float]]
    """Feet above the aerodrome, and y."""
    columns: list[AloftColumn]


def draw_aloft_chart(response: AloftReply) -> AloftChart:
    """Compute the geometry of the winds aloft chart, with a column of layers for each hour."""
    hours = response["hours"]
    heights_ft = [level["height_above_aerodrome_ft"] for hour in hours for level in hour["levels"]]
    top_ft = 500 * math.ceil((max(heights_ft, default=0) + 300) / 500)
    width, columns = (RIGHT_X - LEFT_X) / len(hours), []
    for index, hour in enumerate(hours):
        x = round(LEFT_X + index * width, 2)
        columns.append(AloftColumn(hour["valid_time"], x, hour["surface"], list(_draw_layers(hour, top_ft))))
    grid = [(height_ft, _to_height_y(height_ft, top_ft)) for height_ft in range(0, top_ft, 1000)]
    return AloftChart(response, round(width, 2), grid, columns)


def format_shear(level: Level) -> str:
    """Return the shear class of the layer below `level`, and the figure that decides it."""
    if (shear_kt := _get_shear_kt(level)) is None:
        return "not known"
    names = [name for name, min_kt in SHEAR_CLASSES.items() if round_knots(shear_kt) >= min_kt]
    return f"{names[-1]}, {round_knots(shear_kt)} kt"


def compute_shear_opacity(shear_kt: float | None) -> float | None:
    return None if shear_kt is None else round(0.7 * min(1, shear_kt / SHEAR_CLASSES["very strong"]), 2)


def _get_shear_kt(level: Level) -> float | None:
    """Return the shear within 1,000 ft. A thinner layer is not scaled up: a few knots would be strong."""
    total_kt, rate = level["shear_kt"], level["shear_kt_per_1000ft"]
    return total_kt if total_kt is None or rate is None else min(total_kt, rate)


def _to_height_y(height_ft: float, top_ft: int) -> float:
    """Convert a height to the aloft chart's y coordinate."""
    return round(GROUND_Y * (1 - height_ft / top_ft), 2)


def _draw_layers(hour: HourAloft, top_ft: int) -> Iterator[Layer]:
    """Yield the position and the shear opacity of the layer below each level of `hour`."""
    bottom_y: float = GROUND_Y
    for level in hour["levels"]:
        top_y = _to_height_y(level["height_above_aerodrome_ft"], top_ft)
        yield Layer(level, top_y, round(bottom_y - top_y, 2), compute_shear_opacity(_get_shear_kt(level)))
        bottom_y = top_y
