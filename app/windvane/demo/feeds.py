"""Simulates reports, TAFs, runways and Open-Meteo in the real formats, and a fictional airline's schedule."""

import gzip
import random
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np

from windvane.aviation.runways import get_variation
from windvane.demo.weather import ReportedWind, simulate_point_winds_ms, simulate_reported_wind
from windvane.domain.airports import Aircraft, Airport, RunwayLimits
from windvane.domain.times import EPOCH, HOUR, floor_time, format_time, to_epoch_h
from windvane.domain.wind import compute_direction, compute_speed

AIRPORTS = ("LPMA", "LPPS", "LPPT", "LPPR", "EICK", "EHAM")
OPEN_METEO_MODELS = ("icon_seamless", "dmi_harmonie_arome_europe")
# The south, north, west and east edges of regional models, by the end of their names. Madeira is in neither.
MODEL_REGIONS = {"europe": (38, 72, -25, 40), "conus": (21, 53, -134, -60)}
AIRCRAFT_TYPE = "DEMO"
_DRY = RunwayLimits(crosswind_kt=25, gust_crosswind_kt=30, tailwind_kt=10)
AIRCRAFT = Aircraft(
    min_runway_ft=5900,
    max_wind_kt=50,
    landing={"dry": _DRY, "wet": RunwayLimits(crosswind_kt=20, gust_crosswind_kt=25, tailwind_kt=5)},
    takeoff={"dry": _DRY, "wet": RunwayLimits(crosswind_kt=20, gust_crosswind_kt=25, tailwind_kt=10)},
)
# Flight, origin, destination, alternates, runway condition, and hours from the present hour to STD and STA.
FLIGHTS = (
    ("DEMO301", "LPPR", "LPPT", "", "dry", -1.5, -0.5),
    ("DEMO403", "LPPT", "EHAM", "", "dry", -0.5, 2.5),
    ("DEMO201", "EHAM", "EICK", "EHAM", "wet", 0.5, 2.25),
    ("DEMO101", "LPPT", "LPMA", "LPPS LPPT", "dry", 1.25, 3),
    ("DEMO203", "EHAM", "EICK", "EHAM", "wet", 1.5, 3.25),
    ("DEMO305", "LPPT", "LPPR", "LPPT", "dry", 2, 3),
    ("DEMO407", "LPPT", "EHAM", "", "dry", 2.5, 5.5),
    ("DEMO102", "LPMA", "LPPT", "LPPR", "dry", 4, 5.75),
    ("DEMO204", "EICK", "EHAM", "", "wet", 4.25, 6),
    ("DEMO306", "LPPR", "LPPT", "", "dry", 3.75, 4.75),
    ("DEMO408", "EHAM", "LPPT", "LPPR", "dry", 6.5, 9.5),
    ("DEMO509", "LPPT", "LPPS", "LPMA", "dry", 8, 9.5),
    ("DEMO311", "EHAM", "LPPR", "LPPT", "dry", 11, 13.5),
    ("DEMO209", "LPPT", "EICK", "EHAM", "wet", 12, 14.75),
    ("DEMO113", "EHAM", "LPMA", "LPPS LPPT", "dry", 20, 24),
    ("DEMO415", "LPPT", "EHAM", "", "wet", 30, 33),
    # Beyond the forecast, so its risk is unknown.
    ("DEMO417", "LPPT", "EHAM", "", "dry", 54, 57),
)
STATUSES = {"DEMO301": "landed", "DEMO403": "departed", "DEMO201": "cancelled"}
DELAYS_H = {"DEMO203": 1.5, "DEMO204": 1.25, "DEMO306": 0.5}
# Its TAF always has thunderstorms in the first hours, and so for the flights there.
THUNDERSTORM_AIRPORT = "LPPR"
# The receiver is the demo's own server, which discards the alerts.
WEBHOOK_SECRET = "whsec_" + "ZGVtbyEh" * 4
REPORT_INTERVAL = timedelta(minutes=30)
TAF_INTERVAL = 6 * HOUR
FEED_MAX_ENTRIES = 400
# The two ends, the first one's true heading, the length in feet and the surface. Rounded, and not for flying.
RUNWAYS = {
    "LPMA": [("05", "23", 44.7, 9100, "ASP")],
    "LPPS": [("18", "36", 178.0, 9800, "ASP")],
    "LPPT": [("02", "20", 22.7, 12_500, "ASP")],
    "LPPR": [("17", "35", 169.0, 11_400, "ASP")],
    "EICK": [("16", "34", 160.0, 7000, "ASP"), ("07", "25", 62.0, 4300, "Concrete")],
    "EHAM": [
        ("04", "22", 41.0, 6600, "ASP"),
        ("06", "24", 58.0, 11_300, "ASP"),
        ("09", "27", 87.0, 11_300, "ASP"),
        ("18C", "36C", 183.0, 10_800, "ASP"),
        ("18L", "36R", 183.0, 11_200, "ASP"),
        ("18R", "36L", 183.0, 12_500, "ASP"),
    ],
}

Entry = dict[str, object]


def build_schedule_csv(now: datetime) -> str:
    """Return the airline's schedule, with times relative to `now`."""
    rows = ["flight,origin,destination,alternates,condition,std,sta,etd,status,aircraft"]
    for name, *cells, std_h, sta_h in FLIGHTS:
        std, sta = (floor_time(now, HOUR) + hours * HOUR for hours in (std_h, sta_h))
        etd = format_time(std + DELAYS_H[name] * HOUR) if name in DELAYS_H else ""
        times = format_time(std), format_time(sta), etd
        rows.append(",".join([name, *cells, *times, STATUSES.get(name, ""), AIRCRAFT_TYPE]))
    return "\n".join(rows) + "\n"


def build_metar_entries(airports: Sequence[Airport], start: datetime, now: datetime) -> list[Entry]:
    """Return METARs as aviationweather.gov does: newest first, and no key for a missing value."""
    entries: list[Entry] = []
    for airport, time, wind in _iter_reports(airports, start, now):
        entry: Entry = {"icaoId": airport.icao, "obsTime": int(time.timestamp()), "metarType": "METAR"}
        entry["rawOb"] = f"METAR {_format_metar(airport, time, wind)}"
        entries.append(entry | {key: item for key, item in _to_wind_fields(wind).items() if item is not None})
    return entries[::-1][:FEED_MAX_ENTRIES]


def build_bulk_file(airports: Sequence[Airport], now: datetime) -> bytes:
    """Return aviationweather.gov's `metars.cache.csv.gz`: the newest report of every station."""
    rows = ["raw_text,station_id,observation_time,wind_dir_degrees,wind_speed_kt,wind_gust_kt"]
    for airport, time, wind in _iter_reports(airports, floor_time(now, REPORT_INTERVAL), now):
        numbers = ",".join("" if value is None else str(value) for value in _to_wind_fields(wind).values())
        metar = _format_metar(airport, time, wind)
        rows.append(f'"METAR {metar}",{airport.icao},{format_time(time)},{numbers}')
    return gzip.compress("\n".join([*rows, ""]).encode())


def build_taf_entry(airport: Airport, now: datetime) -> Entry:
    """Return the newest TAF. It is issued an hour before it starts, and its showers scale with the wind."""
    start = floor_time(now + HOUR, TAF_INTERVAL)
    issued = start - HOUR
    early, middle, late = (simulate_reported_wind(airport, start + hours * HOUR) for hours in (4, 14, 25))
    shower, storm = _scale_for_shower(early, 1.15), _scale_for_shower(middle, 1.3)
    has_thunder = airport.icao == THUNDERSTORM_AIRPORT
    shower_hours = (0, 10) if has_thunder else (2, 7)
    weather = "4000 TSRA BKN014CB" if has_thunder else "6000 -SHRA BKN014"

    def format_period(first: int, last: int) -> str:
        return f"{start + first * HOUR:%d%H}/{start + last * HOUR:%d%H}"

    def to_epoch_s(hours: int) -> int:
        return int((start + hours * HOUR).timestamp())

    def build_group(change: str | None, first: int, last: int, wind: ReportedWind, **extra: object) -> Entry:
        """Return a TAF group's JSON entry for the hours `first` to `last` after the TAF's start."""
        times = {"timeFrom": to_epoch_s(first), "timeTo": to_epoch_s(last), "timeBec": None}
        return {**times, "fcstChange": change, "probability": None, **_to_wind_fields(wind), **extra}

    return {
        "icaoId": airport.icao,
        "issueTime": format_time(issued),
        "validTimeFrom": to_epoch_s(0),
        "validTimeTo": to_epoch_s(30),
        "rawTAF": f"TAF {airport.icao} {issued:%d%H%M}Z {format_period(0, 30)} {early} 9999 FEW020 "
        f"TEMPO {format_period(*shower_hours)} {shower} {weather} "
        f"BECMG {format_period(8, 10)} {middle} "
        f"PROB30 TEMPO {format_period(12, 17)} {storm} 3000 SHRA FEW018CB "
        f"FM{start + 20 * HOUR:%d%H%M} {late} 9999 SCT025",
        "fcsts": [
            build_group(None, 0, 8, early),
            build_group("TEMPO", *shower_hours, shower),
            build_group("BECMG", 8, 20, middle, timeBec=to_epoch_s(10)),
            build_group("TEMPO", 12, 17, storm, probability=30),
            build_group("FM", 20, 30, late),
        ],
    }


def build_archive_csv(airports: Sequence[Airport], start: datetime, end: datetime) -> str:
    """Return reports as the Iowa Environmental Mesonet does, without the K of an American code."""
    rows = ["station,valid,drct,sknt,gust,metar"]
    for airport, time, wind in _iter_reports(airports, start, end):
        numbers = ",".join("M" if number is None else f"{number:.2f}" for number in wind)
        metar = _format_metar(airport, time, wind)
        rows.append(f"{airport.icao.removeprefix('K')},{time:%Y-%m-%d %H:%M},{numbers},{metar}")
    return "\n".join(rows) + "\n"


def build_runways_csv(airports: Sequence[Airport]) -> str:
    """Return OurAirports' `runways.csv`. An airport that is not in `RUNWAYS` gets one generated runway."""
    columns = ("ident", "latitude_deg", "longitude_deg", "heading_degT")
    ends = ",".join(f"{end}_{name}" for end in ("le", "he") for name in columns)
    rows = [f"airport_ident,closed,length_ft,surface,{ends}"]
    for airport in airports:
        runways = RUNWAYS.get(airport.icao) or [_generate_runway(airport)]
        for low, high, heading, length_ft, surface in runways:
            reciprocal = (heading + 180) % 360
            rows.append(f"{airport.icao},0,{length_ft},{surface},{low},,,{heading},{high},,,{reciprocal}")
    return "\n".join(rows) + "\n"


def _generate_runway(airport: Airport) -> tuple[str, str, float, int, str]:
    """Return a runway that is seeded by the ICAO code: both ends, true heading, length and surface."""
    number = random.Random(airport.icao).randint(1, 18)
    heading = round(10 * number + get_variation(airport, EPOCH)) % 360
    return f"{number:02d}", str(number + 18), heading, 9000, "ASP"


def _iter_reports(
    airports: Sequence[Airport], start: datetime, end: datetime
) -> Iterator[tuple[Airport, datetime, ReportedWind]]:
    """Yield the reports from `start` to `end`, inclusive, oldest first."""
    time = floor_time(start - timedelta.resolution, REPORT_INTERVAL)
    while (time := time + REPORT_INTERVAL) <= end:
        for airport in airports:
            yield airport, time, simulate_reported_wind(airport, time)


def _format_metar(airport: Airport, time: datetime, wind: ReportedWind) -> str:
    return f"{airport.icao} {time:%d%H%M}Z {wind} 9999 FEW020 19/13 Q1013"


def _to_wind_fields(wind: ReportedWind) -> Entry:
    """Return `wind` as aviationweather.gov's `wdir`, `wspd` and `wgst` fields."""
    direction = "VRB" if wind.direction_deg_true is None else wind.direction_deg_true
    return {"wdir": direction, "wspd": wind.speed_kt, "wgst": wind.gust_kt}


def _scale_for_shower(wind: ReportedWind, factor: float) -> ReportedWind:
    """Return `wind` scaled by `factor`, with a gust if the mean reaches 15 kt."""
    speed_kt = max(3, round(wind.speed_kt * factor))
    gust_kt = max(speed_kt + 10, round((wind.gust_kt or 0) * factor)) if speed_kt >= 15 else None
    return ReportedWind(wind.direction_deg_true or None, speed_kt, gust_kt)


def build_open_meteo_entries(query: Mapping[str, str], now: datetime) -> list[Entry]:
    """Return an object for each position of a request for one model, with no hours outside its region."""
    model, today_h = query["models"], to_epoch_h(now) // 24 * 24
    valid_h = np.arange(today_h - 24 * int(query["past_days"]), today_h + 24 * int(query["forecast_days"]))
    south, north, west, east = MODEL_REGIONS.get(model.rpartition("_")[2], (-90, 90, -180, 180))
    latitudes, longitudes = (map(float, query[key].split(",")) for key in ("latitude", "longitude"))
    entries: list[Entry] = []
    for latitude, longitude in zip(latitudes, longitudes, strict=True):
        entries.append({"latitude": latitude, "longitude": longitude, "utc_offset_seconds": 0})
        if south <= latitude <= north and west <= longitude <= east:
            uv_ms = simulate_point_winds_ms(model, latitude, longitude, to_epoch_h(now) // 3 * 3, valid_h)
            entries[-1]["hourly_units"] = {"wind_speed_10m": "m/s", "wind_direction_10m": "°"}
            entries[-1]["hourly"] = {
                "time": (valid_h * 3600).tolist(),
                "wind_speed_10m": compute_speed(uv_ms).round(2).tolist(),
                "wind_direction_10m": compute_direction(uv_ms).round().astype(int).tolist(),
            }
    return entries
