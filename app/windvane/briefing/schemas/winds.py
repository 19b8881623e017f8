"""The response models of the winds aloft and at the grid points."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from windvane.briefing.schemas import Direction, ForecastWarning, ResponseSchema, Schema, Status


class WindAloft(Schema):
    u_ms: Annotated[float, Field(examples=[-1.819])]
    v_ms: Annotated[float, Field(examples=[-9.372])]
    speed_kt: Annotated[float, Field(examples=[18.6])]
    direction_deg_true: Direction | None
    """Null when calm."""


class SurfaceWind(WindAloft):
    source: Literal["forecast", "gfs"]
    """The airport's own forecast, in its likeliest direction, or else GFS's 10 m wind."""


class Level(WindAloft):
    level_hpa: Annotated[int, Field(examples=[950])]
    height_m: Annotated[float, Field(examples=[585.2])]
    """Geopotential, above the sea."""
    height_above_aerodrome_ft: Annotated[int, Field(examples=[1728])]
    shear_kt: Annotated[float | None, Field(examples=[2.9])]
    """The vector difference from the level below, or for the lowest level from the surface wind."""
    shear_kt_per_1000ft: Annotated[float | None, Field(examples=[4.0])]
    """Null too where that layer is under 150 ft deep."""


class HourAloft(Schema):
    valid_time: datetime
    surface: SurfaceWind | None
    levels: list[Level]
    """From the ground up. Those under the aerodrome, or under GFS's own ground, are left out."""


class AloftReply(ResponseSchema):
    icao: Annotated[str, Field(examples=["LPMA"])]
    gfs_cycle: datetime
    status: Status
    warnings: Annotated[list[ForecastWarning], Field(examples=[[]])]
    note: str
    """What this cannot show."""
    hours: list[HourAloft]
    """Linear between GFS's 3-hourly steps."""


class Vector(Schema):
    valid_time: datetime
    u_ms: Annotated[float, Field(examples=[1.819])]
    """Towards the east."""
    v_ms: Annotated[float, Field(examples=[-9.372])]
    """Towards the north."""


class GridPoint(Schema):
    latitude: Annotated[float, Field(examples=[32.75])]
    longitude: Annotated[float, Field(examples=[-16.75])]
    gfs: list[Vector]
    """Every 3-hourly step at hand."""
    hourly: list[Vector]
    """STF-T's hours."""


class GridReply(ResponseSchema):
    icao: Annotated[str, Field(examples=["LPMA"])]
    gfs_cycle: datetime
    status: Status
    warnings: Annotated[list[ForecastWarning], Field(examples=[[]])]
    points: list[GridPoint]
    """North to south, then west to east."""
