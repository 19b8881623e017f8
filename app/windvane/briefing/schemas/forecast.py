"""The response models of an airport's forecast."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import Field

from windvane.briefing.schemas import (
    ConditionSource,
    Direction,
    ForecastWarning,
    Probability,
    Problem,
    ResponseSchema,
    Risk,
    Schema,
    Status,
)
from windvane.domain.airports import LimitPhase


class Span(Schema):
    """The whole hours that bracket the ETA ±1 h."""

    start: datetime
    end: datetime


class WorstOnRunway(Schema):
    runway: Annotated[str, Field(examples=["05"])]
    crosswind_kt: Annotated[float, Field(examples=[9.4])]
    gust_crosswind_kt: Annotated[float, Field(examples=[15.5])]
    tailwind_kt: float
    gust_tailwind_kt: float


class WorstOfLimit(Schema):
    name: Annotated[str, Field(examples=["landing 05"])]
    verified: Annotated[bool, Field(examples=[False])]
    p_exceeded: Annotated[Probability | None, Field(examples=[0.52])]
    """The highest of the hours."""
    p_any_exceeded: Annotated[Probability | None, Field(examples=[0.78])]
    """That any report from the first of the hours to the last is over the limit."""
    runway: Annotated[str | None, Field(examples=["05"])]
    """The runway that `p_any_exceeded` is for."""
    p_any_exceeded_by_runway: Annotated[dict[str, Probability], Field(examples=[{}])]


class BestWindow(Schema):
    start: datetime
    end: datetime
    p_any_exceeded: Annotated[Probability, Field(examples=[0.04])]


class Outlook(Schema):
    """Hold or divert. `over_since` and the two chances are null unless the latest report is over."""

    name: Annotated[str, Field(examples=["landing 05"])]
    over_since: datetime | None
    """The first of the reports that have all been over. It looks back two days at most."""
    over_since_at_least: Annotated[bool, Field(examples=[False])]
    """It may have been over for longer: the look-back ends there, or the reports have a gap."""
    p_inside_within_1h: Annotated[Probability | None, Field(examples=[0.35])]
    """That any report in the hour after `issued_at` is inside the limit."""
    p_inside_within_2h: Annotated[Probability | None, Field(examples=[0.5])]
    best_window: BestWindow | None
    """The forecast's `best_window`, with this limit's chance."""


class Worst(Schema):
    """The highest of each figure over the response's hours. They need not fall in the same hour."""

    speed_kt: Annotated[float, Field(examples=[16.5])]
    speed_p90_kt: Annotated[float, Field(examples=[20.3])]
    gust_kt: Annotated[float, Field(examples=[27.2])]
    gust_p90_kt: Annotated[float, Field(examples=[33.0])]
    runways: list[WorstOnRunway]
    limits: list[WorstOfLimit]


class TafWind(Schema):
    change: Annotated[str | None, Field(examples=["TEMPO"])]
    """FM, BECMG, TEMPO or PROB; null for the opening group."""
    probability_pct: Annotated[int | None, Field(examples=[30])]
    start: datetime
    end: datetime
    becoming_until: datetime | None
    wind: Annotated[str | None, Field(examples=["36020G32KT"])]
    """Null if the group says nothing of wind."""
    over_limits: Annotated[list[str], Field(examples=[[]])]
    """The names of the limits that this wind is over."""
    taf_issued_at: datetime
    in_force_from: datetime
    in_force_until: datetime
    """The risk counts the wind between these two: through the BECMG that ends it, or until a newer TAF."""


class MovedHour(Schema):
    valid_time: datetime
    wind_before: Annotated[str, Field(examples=["36011KT"])]
    speed_change_kt: Annotated[float, Field(examples=[3.1])]
    """Positive if it is now forecast stronger."""
    direction_change_deg: Annotated[int | None, Field(examples=[10])]
    """Positive if it has veered. Null if either wind is calm or variable."""


class Movement(Schema):
    """Against the last forecast that was issued from an earlier GFS cycle."""

    gfs_cycle: datetime
    issued_at: datetime
    hours: list[MovedHour]


class GridWind(Schema):
    speed_kt: Annotated[float, Field(examples=[15.8])]
    direction_deg_true: Annotated[Direction | None, Field(examples=[350])]
    """Null when calm."""


class WeatherModelUsed(Schema):
    name: Annotated[str, Field(examples=["ifs"])]
    label: Annotated[str, Field(examples=["IFS"])]
    cycle: datetime
    """The run's start. Open-Meteo names none, so for its models this is about when they were fetched."""
    weight: Annotated[Probability | None, Field(examples=[0.55])]
    """Its share of the blend, as learned at this airport. Null if an earlier release issued the forecast."""


class RunwayWind(Schema):
    """A variable wind gives the worst case: all of it across, and all of it behind."""

    runway: Annotated[str, Field(examples=["05"])]
    heading_deg_true: Annotated[float, Field(examples=[44.7])]
    headwind_kt: Annotated[float, Field(examples=[11.7])]
    """Negative for a tailwind."""
    crosswind_kt: Annotated[float, Field(examples=[8.1])]
    crosswind_from: Literal["left", "right"] | None
    gust_headwind_kt: Annotated[float, Field(examples=[20.2])]
    gust_crosswind_kt: Annotated[float, Field(examples=[14.0])]


class LimitChance(Schema):
    name: Annotated[str, Field(examples=["landing 05"])]
    verified: Annotated[bool, Field(examples=[False])]
    p_exceeded: Annotated[Probability | None, Field(examples=[0.52])]
    """That a report at this hour is over the limit. Null, with a warning, if it cannot be worked out."""
    max_mean_kt: Annotated[int | None, Field(examples=[15])]
    """The highest mean inside the limit for the forecast direction. Null if that direction has none."""
    max_gust_kt: Annotated[int | None, Field(examples=[25])]
    runway: Annotated[str | None, Field(examples=["05"])]
    """The runway that these figures are for: the limit's own, or the best at this hour, such as `07R/25L`."""
    p_exceeded_by_runway: Annotated[dict[str, Probability], Field(examples=[{}])]
    """For a limit on crosswind or tailwind: the chance on each runway that counts."""


class Hour(Schema):
    """The 10-minute mean wind that a METAR would report: no hourly mean or maximum, nor a tower's reading."""

    valid_time: Annotated[datetime, Field(examples=["2026-03-04T11:00:00Z"])]
    wind: Annotated[str, Field(examples=["01014G25KT"])]
    """As a METAR codes it: calm under 1 kt; VRB under 3 kt or if `p_variable` is 0.5 or more."""
    speed_kt: Annotated[float, Field(examples=[14.2])]
    """The median."""
    speed_ms: Annotated[float, Field(examples=[7.3])]
    speed_p10_kt: Annotated[float, Field(examples=[10.6])]
    speed_p90_kt: Annotated[float, Field(examples=[17.9])]
    gust_kt: Annotated[float, Field(examples=[24.6])]
    """The gust that `wind` codes. If it codes none, the same as the mean."""
    gust_p90_kt: Annotated[float, Field(examples=[30.1])]
    """Nine reports in ten have no mean or gust above this."""
    p_gust: Annotated[Probability, Field(examples=[0.64])]
    """That the report codes a gust, as this airport codes them. `wind` does from 0.5."""
    gale: Annotated[bool, Field(examples=[False])]
    """The mean is 34 kt or more, or the gust 43 kt."""
    direction_deg_true: Annotated[Direction | None, Field(examples=[10])]
    """Where it comes from: the likeliest direction, even of a variable wind. Null when calm."""
    direction_deg_magnetic: Annotated[Direction | None, Field(examples=[10])]
    p_variable: Annotated[Probability, Field(examples=[0.02])]
    """That the report is VRB, calm or under 3 kt."""
    p_direction_within_20deg: Annotated[Probability, Field(examples=[0.86])]
    """That a report of 3 kt or more that gives a direction is at most 20° from this one."""
    direction_within_20deg: bool | None
    """Direction confidence: that chance is 0.8 or more. It says nothing of safety. Null if calm or VRB."""
    direction_change_deg: Annotated[int | None, Field(examples=[10])]
    """From the hour before, or for the first hour from the latest report. Null if either has no direction."""
    significant_change: Annotated[bool | None, Field(examples=[False])]
    """By ICAO's tests, or because a limit's chance passes 0.5. Null if there is nothing to compare with."""
    change_reasons: Annotated[list[str], Field(examples=[[]])]
    stft: GridWind
    """STF-T's wind at the airport, before the station model."""
    gfs: GridWind
    """GFS, interpolated linearly."""
    ifs: GridWind | None
    """ECMWF's IFS, interpolated linearly. Null if it was not used."""
    weather_models: Annotated[
        dict[str, GridWind], Field(examples=[{"gfs": {"speed_kt": 15.8, "direction_deg_true": 350}}])
    ]
    """The own wind of each weather model that reaches this hour, by name."""
    weather_models_disagree: Annotated[bool, Field(examples=[False])]
    """They differ so much that the chances mix their forecasts, and `wind` is only one of the outcomes."""
    runway: Annotated[str | None, Field(examples=["05"])]
    """The end whose components to read: the one asked for, or the one that the chance is for."""
    runway_into_wind: Annotated[str | None, Field(examples=["05"])]
    """Of the runways that count, the end with the most headwind. Null if the wind is calm or variable."""
    runways: list[RunwayWind]
    condition: Annotated[str, Field(examples=["dry"])]
    """The runway condition at this hour, or in an ETA's window."""
    condition_source: ConditionSource
    limits: list[LimitChance]


class LatestReport(Schema):
    time: Annotated[datetime, Field(examples=["2026-03-04T10:00:00Z"])]
    raw: Annotated[str, Field(examples=["METAR LPMA 041000Z 01015KT 9999 FEW020 17/11 Q1021"])]
    speed_kt: Annotated[int | None, Field(examples=[15])]
    """Null if the wind is missing."""
    direction_deg_true: Annotated[int | None, Field(examples=[10])]
    gust_kt: Annotated[int | None, Field(examples=[None])]
    wind: Annotated[str | None, Field(examples=["01015KT"])]
    over_limits: Annotated[list[str], Field(examples=[[]])]
    """The names of the limits that this wind is over."""


class TafText(Schema):
    issued_at: datetime
    valid_from: datetime
    valid_to: datetime
    expired: Annotated[bool, Field(examples=[False])]
    raw: Annotated[str, Field(examples=["TAF LPMA 040500Z 0406/0506 01014KT 9999 FEW020"])]
    withdrawn: Annotated[bool, Field(examples=[False])]
    """It is CNL, which ends the earlier TAFs, or NIL, which does not."""
    unreadable: Annotated[list[str], Field(examples=[[]])]
    """The parts of its text that could not be read."""


class OfficialTaf(TafText):
    """The one in force at the ETA, or else the newest."""

    groups: list[TafWind]
    """Those that bear on the hours. Each hour has the newest TAF that covers it."""
    others: list[TafText]
    """Other TAFs that hold for some of the hours."""


class LimitSector(Schema):
    """Clockwise, with both ends included."""

    from_deg: Annotated[float, Field(examples=[300])]
    to_deg: Annotated[float, Field(examples=[10])]
    mean_kt: Annotated[float | None, Field(examples=[15])]
    gust_kt: Annotated[float | None, Field(examples=[25])]


class LimitInForce(Schema):
    name: Annotated[str, Field(examples=["landing 05"])]
    verified: Annotated[bool, Field(examples=[False])]
    """False until the operator has confirmed it."""
    source: str | None
    north: Literal["magnetic", "true"]
    sectors: list[LimitSector]
    runway: Annotated[str | None, Field(examples=[None])]
    """The end that the limit is for. If null, the best runway."""
    phase: LimitPhase | None
    max_wind_kt: Annotated[float | None, Field(examples=[None])]
    gust_crosswind_kt: Annotated[float | None, Field(examples=[None])]
    crosswind_kt: Annotated[float | None, Field(examples=[None])]
    tailwind_kt: Annotated[float | None, Field(examples=[None])]


class RunwayOverride(Schema):
    """From the settings. A null time is no bound, and an empty list is no restriction."""

    start: datetime | None
    end: datetime | None
    closed_runways: list[str]
    landing_runways: list[str]
    takeoff_runways: list[str]
    condition: str | None


class ForecastReply(ResponseSchema):
    """Advisory: it never replaces a TAF or the tower's wind."""

    icao: Annotated[str, Field(examples=["LPMA"])]
    name: Annotated[str, Field(examples=["Madeira Airport"])]
    issued_at: Annotated[datetime, Field(examples=["2026-03-04T10:00:00Z"])]
    gfs_cycle: Annotated[datetime, Field(examples=["2026-03-04T06:00:00Z"])]
    ifs_cycle: datetime | None
    """Null if IFS was not used."""
    weather_models: list[WeatherModelUsed]
    """Those that were used, GFS first."""
    risk: Risk
    status: Status
    """`late` if the cycle is over 11 h old or the issue over 90 min; `degraded` if reports have stopped."""
    warnings: Annotated[list[ForecastWarning], Field(examples=[[]])]
    basis: Literal["local", "generic"]
    """`local` with at least 72 hours of the airport's reports beside GFS in the last 30 days."""
    models: dict[str, str]
    """The bundle that ran each stage."""
    variation_deg: Annotated[float, Field(examples=[-3.5])]
    """Magnetic variation; east is positive."""
    latest_report: LatestReport | None
    taf: OfficialTaf | None
    limits: list[LimitInForce]
    """Empty if no limits are set, which is not a low risk."""
    counted_runways: Annotated[list[str], Field(examples=[["05", "23"]])]
    """The ends that may be used. The others are too short, unpaved, or not open for the phase."""
    condition: Annotated[str, Field(examples=["dry"])]
    """The runway condition in an ETA's window, or else in the worst of the hours. `limits` are for it."""
    condition_source: ConditionSource
    overrides: Annotated[list[RunwayOverride], Field(examples=[[]])]
    """Those that bear on the hours."""
    best_window: BestWindow | None
    """The three hours least likely to be over any limit, with the highest of the limits' chances in them."""
    hours: list[Hour]
    """Those later than now: 24 or `hours`, or fewer when GFS is late. With `eta`, those of the window."""
    outlook: list[Outlook]
    """For each limit."""
    eta: NotRequired[datetime]
    window: NotRequired[Span]
    worst: NotRequired[Worst]
    since_cycle_before: NotRequired[Movement | None]


class ForecastsReply(ResponseSchema):
    forecasts: list[ForecastReply]
    problems: list[Problem]
    """One for each airport that has no forecast above."""
