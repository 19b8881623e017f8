"""The response models of `/verification`."""

from datetime import date
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from windvane.verification.scores import HorizonScores, Scores, Verdict, with_field_docs


@with_field_docs
class Comparison(TypedDict):
    """Windvane and the TAF, on the same cases."""

    cases: int
    days: int
    windvane: float | None
    taf: float | None
    verdict: Verdict
    """`better` means that Windvane is. It counts each day once, and needs 7 days with cases."""


@with_field_docs
class GustScores(TypedDict):
    cases: int
    reported: int
    """The cases whose report has a gust."""
    expected: float
    """The sum of `p_gust`."""
    hits: int
    """The forecast coded a gust, and so did the report."""
    misses: int
    false_alarms: int
    mae_kt: float | None
    """Of `gust_kt`, where a gust was reported."""


@with_field_docs
class TafScores(TypedDict):
    """Beside the prevailing wind of the TAF that was known when each forecast was issued."""

    cases: int
    summary: str
    """The band's verdicts in words, with those of the limits."""
    speed_mae_kt: Comparison
    share_within_20deg: Comparison
    """Where the report and both forecasts give a direction."""
    gust_mae_kt: Comparison
    """Of the gust or else the mean, where the report or either forecast has a gust."""


@with_field_docs
class WarningsBesideTaf(TypedDict):
    misses: Comparison
    """Counts, of the cases that were over."""
    false_alarms: Comparison
    """Counts, of the cases in which either warned."""


@with_field_docs
class WarningScores(TypedDict):
    hits: int
    misses: int
    false_alarms: int
    taf: WarningsBesideTaf


@with_field_docs
class Reliability(TypedDict):
    """The cases with a chance in this range. `share_over` should be near `mean_p`."""

    from_p: float
    to_p: float
    cases: int
    mean_p: float | None
    share_over: float | None


@with_field_docs
class LimitScores(TypedDict):
    """The record starts again when the limit's values change."""

    name: str
    cases: int
    over: int
    days_over: int
    expected: float
    """The sum of the chances."""
    brier_score: float | None
    high: WarningScores
    """A warning is a chance of 50% or more. For the TAF, it is a prevailing wind that is over."""
    watch: WarningScores
    """A warning is a chance of 10% or more. For the TAF, TEMPO and PROB count too."""
    reliability: list[Reliability]


@with_field_docs
class BandScores(HorizonScores):
    gusts: GustScores
    taf: TafScores
    limits: list[LimitScores]


@with_field_docs
class WeatherModelScores(Scores):
    """A weather model's own wind, 1 to 24 h ahead, in the forecasts that used it."""

    name: Annotated[str, Field(examples=["ifs"])]
    weight: float | None
    """Its mean share of the blend in those forecasts."""


@with_field_docs
class RiskScores(TypedDict):
    """The risk level with one limit alone, for ETAs this far ahead. A day is added when it ends."""

    name: str
    horizon_h: int
    windows: int
    """The ETAs with two or more reports within 1 h."""
    windows_over: int
    """Any of those reports was over the limit."""
    false_lows: int
    share_false_low: float | None
    """Of `windows_over`."""
    share_not_low: float | None
    """Of `windows`: how often it warned."""
    highs: int
    share_of_highs_right: float | None
    brier_score: float | None
    """Of the window's chance."""
    share_missed: Comparison
    """Of the windows with a TAF that were over: the level was `low`, or no group of the TAF was over."""
    share_warned: Comparison
    """Of the windows with a TAF. In the verdict, fewer warnings are better."""


@with_field_docs
class Verification(TypedDict):
    """The first forecast of each hour, as issued, against the report nearest to each of its hours."""

    icao: Annotated[str, Field(examples=["LPMA"])]
    first_day: date | None
    """The first day that has cases. Both days are null if none has."""
    last_day: date | None
    desired_share: Annotated[float, Field(examples=[0.8])]
    """ICAO asks that this share of a TAF's winds be within 20°, and within 5 kt."""
    bands: list[BandScores]
    horizons: list[HorizonScores]
    weather_models: list[WeatherModelScores]
    risk_levels: list[RiskScores]
