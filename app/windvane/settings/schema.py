"""Every setting, with its type, default and validation. `docs/settings.md` is the users' reference.

The `[airport.*]` and `[aircraft.*]` tables are defined in `domain.airports`. No error quotes a URL or a
secret, since it may contain a password.
"""

import os
import re
from base64 import b64decode
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    create_model,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode

from windvane.aviation.limits import validate_limits
from windvane.domain.airport_directory import find_airport, to_icao
from windvane.domain.airports import Aircraft, Airport, AirportDescription
from windvane.domain.flight_times import normalize_zone
from windvane.domain.times import EPOCH
from windvane.domain.weather_models import GFS, GRIB_MODELS, GribModel, WeatherModel, describe_point_model

ENV_PREFIX = "WINDVANE_"
_MIN_SECRET_BYTES = 24  # from the Standard Webhooks specification


def expand_home(path: Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, it does not raise for an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _split_commas(value: object) -> object:
    """Split a comma-separated string into its non-empty items, and return any other value unchanged."""
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _validate_url(url: str) -> str:
    try:
        return url.strip() and str(HttpUrl(url))
    except ValueError:
        raise ValueError("it is not a URL that starts with http:// or https://") from None


def _validate_url_or_path(location: str) -> str:
    """Validate `location` as a URL if it resembles one, or else expand it as a path."""
    # Paths are displayed, so a mistyped URL with a password or a query must not be accepted as one.
    if "://" in location or re.search(r"(^|/)([^/]+:[^/]*@|https?:)|\?(.*=|[^/]*$)", location, re.IGNORECASE):
        return _validate_url(location)
    return location and str(expand_home(Path(location)))


def _validate_zone(name: str) -> str:
    try:
        return normalize_zone(name)
    except ValueError:
        raise ValueError(f"{name!r} is not UTC, local, or a zone like Europe/Lisbon") from None


def _validate_path_prefix(prefix: str) -> str:
    if not re.fullmatch(r"(/[\w.~-]+)*/?", prefix):
        raise ValueError("it must be a path that starts with /, like /wind")
    return prefix.rstrip("/")


def _validate_layout(layout: str) -> str:
    """Require the path template `layout` to give a distinct path for each day, cycle and lead."""
    try:
        paths = {layout.format(cycle=EPOCH + timedelta(hours=h), lead=n) for h in (0, 6, 24) for n in (3, 6)}
    except (LookupError, ValueError, AttributeError, TypeError):
        paths = set()
    if len(paths) < 6:
        raise ValueError(f"{layout!r} must use {{cycle:%Y%m%d}}, {{cycle:%H}} and {{lead:03d}}, and no more")
    return layout


def _validate_open_meteo_models(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the distinct `names`, in lower case."""
    for name in (names := tuple(dict.fromkeys(map(str.lower, names)))):
        if not re.fullmatch("[a-z][a-z0-9_]{0,63}", name) or name in (model.name for model in GRIB_MODELS):
            raise ValueError(f"{name!r} is not the name of a model at Open-Meteo, like icon_seamless")
    return names


def _validate_webhook_url(url: SecretStr) -> SecretStr:
    return SecretStr(_validate_url(url.get_secret_value()))


def _validate_apprise_url(url: SecretStr) -> SecretStr:
    if not re.match(r"\w+://", url.get_secret_value()):
        raise ValueError("it is not an Apprise URL, like slack://..., ntfy://... or mailto://...")
    return url


def _validate_webhook_secret(secret: SecretStr) -> SecretStr:
    key = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
    is_base64 = re.fullmatch("[A-Za-z0-9+/]*", key) and len(key) % 4 != 1
    if not is_base64 or len(b64decode(key + "==")) < _MIN_SECRET_BYTES:
        raise ValueError("it must be whsec_ and then a key, such as `openssl rand -base64 32` makes")
    return secret


def _validate_receiver_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .()'&-]{0,59}", name := name.strip()):
        raise ValueError("it must be 1 to 60 letters, digits, spaces or hyphens, like madeira-desk")
    return name


def _normalize_codes(tables: dict[str, AirportDescription]) -> dict[str, AirportDescription]:
    """Return the `[airport.*]` tables keyed by normalized airport code.

    An unknown one raises, or its table's limits would be silently ignored.
    """
    normalized = {find_airport(code, table).icao: table for code, table in tables.items()}
    if len(normalized) < len(tables):
        raise ValueError("an airport has tables under two spellings: use its ICAO code, in capitals")
    return normalized


def _normalize_types(tables: dict[str, Aircraft]) -> dict[str, Aircraft]:
    """Return the aircraft tables by upper-case name, and reject a name or alias that two types share."""
    normalized = {name.strip().upper(): table for name, table in tables.items()}
    if len(normalized) < len(tables):
        raise ValueError("a type has tables under two spellings: write each in capitals")
    names = [alias for name, table in normalized.items() for alias in {name, *table.aliases}]
    if shared := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{shared[0]} is a name or an alias of two types")
    return normalized


Item = TypeVar("Item")
CommaList = Annotated[tuple[Item, ...], NoDecode, BeforeValidator(_split_commas)]
Url = Annotated[str, AfterValidator(_validate_url)]
UrlOrPath = Annotated[str, AfterValidator(_validate_url_or_path)]
PathLayout = Annotated[str, AfterValidator(_validate_layout)]


class ReceiverSettings(BaseModel):
    """An `[[alerts]]` table. Its URLs are secrets too, since they often contain a token."""

    model_config = {"frozen": True, "extra": "forbid", "hide_input_in_errors": True}

    name: Annotated[str, AfterValidator(_validate_receiver_name)] | None = None
    """Its identity, and how the record of alerts names it."""
    webhook: Annotated[SecretStr, AfterValidator(_validate_webhook_url)] | None = None
    secret: Annotated[SecretStr, AfterValidator(_validate_webhook_secret)] | None = None
    notify: Annotated[SecretStr, AfterValidator(_validate_apprise_url)] | None = None
    level: Literal["watch", "high"] = "watch"
    """The minimum risk level that is sent."""
    airports: CommaList[Annotated[str, AfterValidator(to_icao)]] = ()
    """Airports to monitor against their own limits, in addition to the schedule's flights."""
    flights: Annotated[bool | tuple[str, ...], BeforeValidator(_split_commas)] = True
    """All flights, none, or those whose name matches one of these shell patterns."""
    flight_airports: CommaList[Annotated[str, AfterValidator(to_icao)]] = ()
    aircraft: CommaList[Annotated[str, AfterValidator(lambda name: name.strip().upper())]] = ()
    horizon_hours: Annotated[float, Field(gt=0, le=48)] = 48
    """A flight raises an alert once its ETD or ETA is this near."""

    @model_validator(mode="after")
    def _validate_address(self) -> Self:
        """Require either `notify` or a `webhook` with its `secret`, and reject a malformed `flights`."""
        if bool(self.webhook) == bool(self.notify):
            raise ValueError("give either webhook or notify, and a second [[alerts]] table for another")
        if self.webhook and not self.secret:
            raise ValueError("a webhook needs a secret: whsec_ and then what `openssl rand -base64 32` makes")
        if self.notify and self.secret:
            raise ValueError("only a webhook has a secret")
        if self.flights == () or self.flights in (("true",), ("false",)):
            raise ValueError('flights must be true or false, without quotes, or patterns like ["XY1*"]')
        return self


def _define_mirror_settings() -> dict[str, Any]:
    """Return the type and default of `NAME_mirrors` and `NAME_layouts`, for each GRIB model."""
    fields: dict[str, Any] = {}
    for model in GRIB_MODELS:
        fields[f"{model.name}_mirrors"] = CommaList[Url], model.mirrors
        fields[f"{model.name}_layouts"] = Annotated[CommaList[PathLayout], Field(min_length=1)], model.layouts
    return fields


if TYPE_CHECKING:

    class _MirrorSettings(BaseSettings):
        gfs_mirrors: tuple[str, ...] = GFS.mirrors
        gfs_layouts: tuple[str, ...] = GFS.layouts

else:
    _MirrorSettings = create_model("_MirrorSettings", __base__=BaseSettings, **_define_mirror_settings())


class Settings(_MirrorSettings, BaseSettings):
    model_config = {"env_prefix": ENV_PREFIX, "frozen": True, "extra": "forbid", "hide_input_in_errors": True}

    # What is forecast and monitored.
    airports: Annotated[CommaList[str], Field(min_length=1)] = ("LPMA", "LPPS")
    airport: Annotated[dict[str, AirportDescription], AfterValidator(_normalize_codes)] = {}
    aircraft: Annotated[dict[str, Aircraft], AfterValidator(_normalize_types)] = {}
    flights_url: UrlOrPath = ""  # may contain a password, so display only its host
    flights_time_zone: Annotated[str, AfterValidator(_validate_zone)] = ""
    default_aircraft: Annotated[str, AfterValidator(lambda name: name.strip().upper())] = ""
    alerts: tuple[ReceiverSettings, ...] = ()
    public_url: Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))] = ""
    heartbeat_url: Annotated[SecretStr, AfterValidator(_validate_webhook_url)] = SecretStr("")
    aloft: bool = False

    # Storage.
    data_dir: Annotated[Path, AfterValidator(expand_home)] = user_data_path("windvane")
    database_url: SecretStr = SecretStr("")
    history_days: Annotated[int, Field(ge=0, le=366)] = 30
    keep_days: Annotated[int, Field(ge=1, le=36_500)] = 90

    # The service's sources, besides the GRIB models' mirrors. An empty URL disables its source.
    poll_seconds: Annotated[float, Field(gt=0, le=3600)] = 60
    open_meteo_url: Url = ""  # its free host is not for commercial use
    open_meteo_key: SecretStr = SecretStr("")
    open_meteo_models: Annotated[CommaList[str], AfterValidator(_validate_open_meteo_models)] = (
        "icon_seamless",
        "ukmo_seamless",
        "meteofrance_seamless",
    )
    metar_url: Url = "https://aviationweather.gov/api/data"
    metar_archive_url: Url = "https://mesonet.agron.iastate.edu/cgi-bin/request/asos.py"
    runways_url: UrlOrPath = "https://davidmegginson.github.io/ourairports-data/runways.csv"

    # Sources of training data.
    gfs_archive_url: Url = "https://noaa-gfs-bdp-pds.s3.amazonaws.com/"
    ncar_url: Url = "https://tds.gdex.ucar.edu/thredds/ncss/grid/files/g/d084001/"
    cds_url: Url = "https://cds.climate.copernicus.eu/api"
    cds_key: SecretStr = SecretStr("")

    # The HTTP server and its log.
    api_keys: CommaList[SecretStr] = ()
    cors_origins: CommaList[str] = ()
    path_prefix: Annotated[str, AfterValidator(_validate_path_prefix)] = ""
    log_format: Literal["text", "json"] = "text"

    @model_validator(mode="after")
    def _validate_receivers(self) -> Self:
        """Reject a repeated name, and an `aircraft` filter that would silently match no flight."""
        names, type_names = [receiver.name for receiver in self.alerts], self.map_type_names()
        for receiver in self.alerts:
            if receiver.name and names.count(receiver.name) > 1:
                raise ValueError(f"two [[alerts]] tables have the name {receiver.name!r}")
            if unknown := [name for name in receiver.aircraft if name not in type_names]:
                raise ValueError(f"[[alerts]] has aircraft {unknown[0]!r}, but no [aircraft.*] table does")
        return self

    @model_validator(mode="after")
    def _validate_default_aircraft(self) -> Self:
        if (name := self.default_aircraft) and name not in self.map_type_names():
            raise ValueError(f"default_aircraft is {name!r}, but no [aircraft.*] table has that name")
        return self

    def map_type_names(self) -> dict[str, str]:
        """Return the name of each aircraft type, keyed by that name and by its aliases, in upper case."""
        return {alias: name for name, table in self.aircraft.items() for alias in (name, *table.aliases)}

    def find_airport(self, code: str) -> Airport:
        """Return the airport with the ICAO or IATA `code`, with its `[airport.*]` table applied."""
        return find_airport(code, self.airport.get(to_icao(code)))

    def list_grib_models(self) -> list[GribModel]:
        """Return every GRIB model, GFS first, with its configured mirrors and layouts."""
        return [
            replace(
                model,
                mirrors=getattr(self, f"{model.name}_mirrors"),
                layouts=getattr(self, f"{model.name}_layouts"),
            )
            for model in GRIB_MODELS
        ]

    def list_point_models(self) -> list[WeatherModel]:
        """Return the models that are fetched from Open-Meteo."""
        return [describe_point_model(name) for name in self.open_meteo_models if self.open_meteo_url]

    def list_weather_models(self) -> list[WeatherModel]:
        """Return the models that forecasts use: GFS, and then each other one that has a source."""
        enabled = (model for model in GRIB_MODELS if model is GFS or getattr(self, f"{model.name}_mirrors"))
        return [*enabled, *self.list_point_models()]

    def list_source_urls(self) -> list[str]:
        """Return the URLs of the enabled weather services."""
        mirrors = (mirror for model in self.list_grib_models() for mirror in model.mirrors)
        urls = [self.metar_url, *mirrors, self.metar_archive_url]
        return [url for url in urls if url]

    def list_served_airports(self) -> list[Airport]:
        """Return the airports in `airports` and `alerts`, with validated limits. The schedule adds more."""
        codes = [*self.airports, *(code for receiver in self.alerts for code in receiver.airports)]
        airports = {airport.icao: airport for airport in map(self.find_airport, codes)}
        for airport in airports.values():
            validate_limits(airport, has_runway_source=bool(self.runways_url))
        return list(airports.values())
