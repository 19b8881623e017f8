"""The airports, input files and time of a `windvane forecast` or `windvane briefing` command."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import Path
from typing import Self

from windvane.briefing.flights import list_airport_codes
from windvane.domain.airport_directory import UnknownAirportError
from windvane.domain.airports import Airport
from windvane.domain.errors import WindvaneError
from windvane.domain.flights import MAX_SCHEDULE_BYTES
from windvane.domain.schedule import Schedule
from windvane.domain.times import utc_now
from windvane.readers.schedule import parse_schedule
from windvane.settings.schema import Settings


@dataclass(frozen=True, slots=True)
class StandaloneRequest:
    settings: Settings
    """Restricted to `airports`, and without alerts."""
    airports: Sequence[Airport]
    gribs: Sequence[Path]
    observations: Path | None
    at: datetime | None
    schedule_file: tuple[bytes, str] = b"", ""
    model_files: Mapping[str, Path] = field(default_factory=dict)
    """Tables of weather models at the one airport, by name."""
    schedule_date: date | None = None
    """The day of the schedule's rows that have none."""
    taf_file: Path | None = None

    @classmethod
    def from_codes(
        cls,
        settings: Settings,
        codes: Sequence[str],
        gribs: Sequence[Path],
        observations: Path | None,
        at: datetime | None,
        schedule_file: tuple[bytes, str] = (b"", ""),
    ) -> Self:
        """Build a request for the airport `codes`, each of which may be a comma-separated list."""
        airports = tuple(filter(None, ",".join(codes).split(",")))
        settings = settings.model_copy(update={"airports": airports, "alerts": ()})
        return cls(settings, settings.list_served_airports(), gribs, observations, at, schedule_file)

    @classmethod
    def from_schedule_file(
        cls,
        settings: Settings,
        path: Path,
        gribs: Sequence[Path],
        observations: Path | None,
        at: datetime | None,
        schedule_date: date | None = None,
    ) -> Self:
        """Build a request for the known airports of the schedule at `path`."""
        with path.open("rb") as file:
            schedule_file = file.read(MAX_SCHEDULE_BYTES + 1), str(path)
        codes, now = [], at or utc_now()
        for code in list_airport_codes(parse_schedule(*schedule_file, now, schedule_date).list_flights(now)):
            with suppress(UnknownAirportError):  # Its flights get the level `unknown`, with the reason.
                codes.append(settings.find_airport(code).icao)
        request = cls.from_codes(settings, codes, gribs, observations, at, schedule_file)
        return replace(request, schedule_date=schedule_date)

    def add_model_files(self, files: Mapping[str, Path]) -> Self:
        """Return the request with `files`, or raise `WindvaneError` if it cannot use them."""
        if len(self.airports) != 1:
            raise WindvaneError(f"A --model file is for one airport, and {len(self.airports)} are named.")
        if not self.gribs and "gfs" not in files:
            raise WindvaneError("--model needs GFS from a file too: give --grib, or --model gfs=FILE.")
        return replace(self, model_files=files)

    def add_taf_file(self, path: Path | None) -> Self:
        """Return the request with the TAFs at `path`, or raise `WindvaneError` if it cannot use them."""
        if path and not (self.gribs or self.model_files):
            raise WindvaneError("--taf needs GFS from a file too: give --grib, or --model gfs=FILE.")
        return replace(self, taf_file=path)

    def parse_schedule(self, now: datetime) -> Schedule:
        return parse_schedule(*self.schedule_file, now, self.schedule_date)

    def get_time(self) -> datetime:
        """Return the `--at` time, or else the current time."""
        return self.at or utc_now()
