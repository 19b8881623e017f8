"""The inputs of a briefing for one airport, with derived values that are computed on first use."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from math import isnan
from typing import Any, Literal, NamedTuple

import numpy as np

from windvane.aviation.exceedance import Exceedance
from windvane.aviation.limits import ReportedWinds
from windvane.aviation.metar import is_wind_malformed
from windvane.aviation.runways import get_variation
from windvane.aviation.taf import (
    GroupInForce,
    TafInForce,
    is_prevailing,
    iter_groups_in_force,
    iter_weather_in_force,
    resolve_tafs_in_force,
)
from windvane.aviation.weather import STORM, find_storm, may_have_precipitation, parse_metar_weather
from windvane.aviation.wind_coding import HourWind, QuotedWinds, encode_reported_wind, is_gale
from windvane.aviation.windows import WindowModel, compute_report_cadence
from windvane.briefing.schemas import ForecastWarning
from windvane.briefing.status import Freshness, RequestTime
from windvane.compat.risk_v2 import RELEASED_OUTLOOK_WEIGHTS, RELEASED_WINDOW_WEIGHTS
from windvane.domain.airports import CONDITIONS, Airport, Limit, Runway
from windvane.domain.records import Floats, Forecast, Integers, Report, ReportSeries, Taf, TafGroup, Weather
from windvane.domain.times import DAY, HOUR, from_epoch_h
from windvane.domain.wind import to_whole_knots
from windvane.forecast.quality_control import filter_reports

REPORT_LOOKBACK = 2 * DAY
# How long a runway stays wet after a report of rain, and contaminated after snow or ice.
RAIN_DURATION, SNOW_DURATION = 2 * HOUR, 6 * HOUR
# The window of an ETA that is an hour past starts 2 h ago.
WEATHER_LOOKBACK = SNOW_DURATION + 2 * HOUR
# Quality control needs this many of the latest reports to detect a spike.
_SPIKE_CONTEXT_COUNT = 3


class ReportedWind(NamedTuple):
    """The quoted wind of a METAR or a TAF group. The values are None if it gives no wind."""

    speed_kt: int | None
    direction_deg_true: int | None
    gust_kt: int | None
    coded: str | None
    is_gale: bool

    @staticmethod
    @lru_cache(maxsize=10_000)
    def from_values(
        speed_ms: float | None, direction_deg: float | None, gust_ms: float | None
    ) -> "ReportedWind":
        """Convert a wind in m/s to whole knots, with its METAR group and whether it is a gale."""
        speed_kt, gust_kt = (None if ms is None else int(to_whole_knots(ms)) for ms in (speed_ms, gust_ms))
        direction = None if direction_deg is None else round(direction_deg)
        coded = encode_reported_wind(speed_ms, direction_deg, gust_ms)
        return ReportedWind(speed_kt, direction, gust_kt, coded, is_gale(speed_kt or 0, gust_kt or 0))

    @staticmethod
    def from_taf_group(group: TafGroup) -> "ReportedWind":
        return ReportedWind.from_values(group.speed_ms, group.direction_deg_true, group.gust_ms)


class PrecipitationPeriod(NamedTuple):
    """The ETAs, both inclusive, for which a report or a TAF group gives a runway condition."""

    start: datetime
    end: datetime
    condition_index: int
    """Into `CONDITIONS`."""
    is_temporary: bool


class TafTimeline(NamedTuple):
    periods: list[TafInForce]
    doubtful_periods: list[TafInForce]
    """Those whose TAF is cancelled or partly unreadable."""
    groups: list[GroupInForce]
    bounds: list[tuple[int, datetime, datetime]]
    """(index, start, end) of each of `groups`."""
    winds: Floats
    """(speed, direction and gust; group)."""
    storms: list[GroupInForce]
    """The groups that have a thunderstorm or a squall."""
    precipitation: list[PrecipitationPeriod]


@lru_cache(maxsize=500)
def _build_taf_timeline(tafs: tuple[Taf, ...]) -> TafTimeline:
    """Resolve when each part of `tafs` applies. It is cached, since a TAF outlasts many forecasts."""
    periods = list(resolve_tafs_in_force(tafs))
    groups, with_weather = list(iter_groups_in_force(periods)), list(iter_weather_in_force(periods))
    winds = [(item.group.speed_ms, item.group.direction_deg_true, item.group.gust_ms) for item in groups]
    events = (
        (item.group.weather, item.start, item.end - timedelta.resolution, not is_prevailing(item.group))
        for item in with_weather
    )
    return TafTimeline(
        periods,
        [period for period in periods if period.taf.is_cancelled or period.taf.unreadable],
        groups,
        [(index, item.start, item.end) for index, item in enumerate(groups)],
        np.array(winds, float).reshape(-1, 3).T,
        [item for item in with_weather if item.group.weather & STORM],
        _list_precipitation(events, timedelta()),
    )


def _list_precipitation(
    events: Iterable[tuple[Weather, datetime, datetime, bool]], rain_duration: timedelta
) -> list[PrecipitationPeriod]:
    """Return the periods of `events`, which are (weather, start, end, is_temporary).

    Consecutive ones that overlap are merged.
    """
    periods: list[PrecipitationPeriod] = []
    for weather, start, end, is_temporary in events:
        if Weather.PRECIPITATION not in weather:
            continue
        is_frozen = Weather.SNOW_OR_ICE in weather
        index = CONDITIONS.index("contaminated" if is_frozen else "wet")
        last_eta = end + (SNOW_DURATION if is_frozen else rain_duration) + HOUR
        period = PrecipitationPeriod(start - HOUR, last_eta, index, is_temporary)
        if periods and (last := periods[-1])[2:] == period[2:] and last.start <= period.start <= last.end:
            periods[-1] = last._replace(end=max(last.end, period.end))
        else:
            periods.append(period)
    return periods


@lru_cache(maxsize=16)
def _convert_hours(*epoch_h: int) -> list[datetime]:
    """Return the time of each of `epoch_h`. The forecasts of one hour share the list."""
    return list(map(from_epoch_h, epoch_h))


@dataclass(frozen=True, eq=False)
class AirportState:
    airport: Airport
    limits: tuple[Limit, ...] | None
    """The airport's limits in force, or None if they are not known."""
    public_runways: tuple[Runway, ...]
    forecast: Forecast
    latest_report: Report | None
    """Of any age, with or without a wind."""
    reports: ReportSeries
    """Those of the last `REPORT_LOOKBACK`, before quality control."""
    tafs: tuple[Taf, ...] = ()
    """Oldest first."""
    sends_no_reports: bool = False
    report_texts: Sequence[tuple[int, str]] = ()
    """(epoch seconds, text) of the reports of the last `WEATHER_LOOKBACK`, oldest first."""
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def runways(self) -> tuple[Runway, ...]:
        """The configured runway ends, or else those of the public runway file."""
        return self.airport.runways or self.public_runways

    @cached_property
    def variation_deg(self) -> float:
        return get_variation(self.airport, self.forecast.issued_at)

    @cached_property
    def freshness(self) -> Freshness:
        forecast = self.forecast
        times = forecast.issued_at, forecast.cycle, forecast.last_report_at
        return Freshness(*times, forecast.reporting_hours, self.sends_no_reports)

    def list_staleness(self, request_time: RequestTime) -> list[ForecastWarning]:
        """Return the warnings on the forecast's freshness at `request_time`.

        The flights of one request share the result.
        """
        latest: tuple[RequestTime, list[ForecastWarning]] | None = self.memo.get("staleness")
        if not latest or latest[0] != request_time:
            latest = self.memo["staleness"] = request_time, self.freshness.list_warnings(request_time)
        return latest[1]

    @cached_property
    def valid_epoch_h(self) -> list[int]:
        hours: list[int] = self.forecast.valid_epoch_h.tolist()
        return hours

    @cached_property
    def valid_times(self) -> list[datetime]:
        return _convert_hours(*self.valid_epoch_h)

    def find_rows(self, start: datetime, end: datetime) -> range:
        """Return the forecast rows that are valid from `start` to `end`, both inclusive."""
        return range(bisect_left(self.valid_times, start), bisect_right(self.valid_times, end))

    @cached_property
    def winds(self) -> QuotedWinds:
        """The forecast's hourly winds, as they are quoted in responses."""
        return QuotedWinds.from_distribution(self.forecast.distribution)

    @cached_property
    def direction_class(self) -> Integers:
        """Each hour's quoted direction, as a column of `Distribution.p_direction`."""
        return self.winds.direction_class

    @cached_property
    def hour_winds(self) -> list[HourWind]:
        return self.winds.split_by_hour()

    @cached_property
    def exceedance(self) -> Exceedance:
        return Exceedance(self.forecast.distribution)

    @cached_property
    def taf_timeline(self) -> TafTimeline:
        return _build_taf_timeline(self.tafs)

    @cached_property
    def taf_periods(self) -> list[TafInForce]:
        return self.taf_timeline.periods

    @cached_property
    def taf_groups(self) -> list[GroupInForce]:
        return self.taf_timeline.groups

    def find_taf_groups(self, start: datetime, end: datetime) -> list[int]:
        """Return the indices of the TAF groups that overlap `start` to `end`, both inclusive."""
        return [index for index, first, last in self.taf_timeline.bounds if last > start and first <= end]

    @cached_property
    def latest_storm(self) -> tuple[datetime, Weather] | None:
        """The latest report's time and weather, if it has a thunderstorm or a squall."""
        report = self.latest_report
        return (report.time, weather) if report and (weather := find_storm(report)) else None

    @cached_property
    def precipitation_periods(self) -> list[PrecipitationPeriod]:
        """The periods of precipitation in the reports, and then those in the TAF groups."""
        if not may_have_precipitation(" ".join([text for _, text in self.report_texts])):
            return self.taf_timeline.precipitation
        events = (
            (weather, time, time, False)
            for epoch_s, text in self.report_texts
            if (weather := parse_metar_weather(text)) and (time := datetime.fromtimestamp(epoch_s, UTC))
        )
        return _list_precipitation(events, RAIN_DURATION) + self.taf_timeline.precipitation

    @cached_property
    def report_epoch_s(self) -> list[int]:
        times: list[int] = self.reports.epoch_s.tolist()
        return times

    @cached_property
    def window_model(self) -> WindowModel:
        """The weights and covariates that combine hourly probabilities into a window's."""
        window, outlook = self.forecast.window_weights, self.forecast.outlook_weights
        return WindowModel(
            RELEASED_WINDOW_WEIGHTS if window is None else window.tolist(),
            RELEASED_OUTLOOK_WEIGHTS if outlook is None else outlook.tolist(),
            compute_report_cadence(self.reports.epoch_s),
            self.forecast.distribution.p_convective.tolist(),
        )

    @cached_property
    def reported_winds(self) -> ReportedWinds:
        """The winds of the reports, followed by those of the TAF groups."""
        reported = [self.reports.speed_ms, self.reports.direction_deg_true, self.reports.gust_ms]
        winds = np.concatenate([reported, self.taf_timeline.winds], axis=1)
        speed_kt, gust_kt = to_whole_knots(winds[::2])
        return ReportedWinds.from_arrays(speed_kt, winds[1], gust_kt)

    @cached_property
    def forecast_gales(self) -> list[bool]:
        """Whether each hour's quoted wind is a gale."""
        gales: list[bool] = is_gale(self.winds.speed_kt, self.winds.gust_kt).tolist()
        return gales

    @cached_property
    def malformed_report(self) -> Report | None:
        """The latest report, if its wind group cannot be parsed."""
        report = self.latest_report
        return report if report and is_wind_malformed(report) else None

    @cached_property
    def accepted_reports(self) -> ReportSeries:
        """The reports that pass quality control."""
        return filter_reports(self.reports)

    @cached_property
    def rejected_part(self) -> Literal["wind", "gust"] | None:
        """What quality control rejects of the newest reported wind: all of it, its gust, or nothing."""
        if not len(latest := self.reports[-_SPIKE_CONTEXT_COUNT:]):
            return None
        accepted = filter_reports(latest)
        if latest.epoch_s[-1] not in accepted.epoch_s[-1:]:
            return "wind"
        return "gust" if np.isnan(accepted.gust_ms[-1]) and np.isfinite(latest.gust_ms[-1]) else None

    def get_report_time(self, index: int) -> datetime:
        return datetime.fromtimestamp(self.report_epoch_s[index], UTC)

    def get_reported_wind(self, index: int) -> ReportedWind:
        wind = self.reports.speed_ms, self.reports.direction_deg_true, self.reports.gust_ms
        values = (None if isnan(column[index]) else float(column[index]) for column in wind)
        return ReportedWind.from_values(*values)
