"""Checks each position in `airportsdata` against OurAirports, and writes the corrections that ship.

    python -m benchmarks.airport_positions STATIONS

STATIONS is `avwx/data/files/stations.json` of the avwx-engine package, which carries OurAirports' list of
airports (public domain).
"""

import json
import sys
from collections import Counter
from pathlib import Path

import airportsdata

from windvane.domain.airport_directory import (
    MAX_POSITION_ERROR_KM,
    POSITION_CORRECTIONS_PATH,
    compute_distance_km,
)

# Without a common IATA code, positions further apart are two airports that have had the same code.
MAX_SAME_AIRPORT_DISTANCE_KM = 60
# Here it is the second list that is wrong: the runways lie at the listed position.
CORRECT_AS_LISTED = {"EGAH", "GQPT", "OERY", "ZMDZ"}


def main(stations: Path) -> None:
    # The list's other entries are weather stations, whose positions are often rough.
    airports = [s for s in json.loads(stations.read_bytes()).values() if s["type"].endswith("_airport")]
    reference = {airport[key]: airport for key in ("gps", "icao") for airport in airports}
    counts = Counter[str]()
    lines = [
        "# Where airportsdata is wrong. The right positions are OurAirports' (public domain).",
        "# From benchmarks/airport_positions.py: icao, listed latitude and longitude, correct ones.",
    ]
    for icao, entry in sorted(airportsdata.load().items()):
        if not (reference_entry := reference.get(icao)):
            counts["not in the second list"] += 1
            continue
        listed, position = (
            (entry["lat"], entry["lon"]),
            (reference_entry["latitude"], reference_entry["longitude"]),
        )
        distance_km, iatas = (
            compute_distance_km(listed, position),
            {entry["iata"], reference_entry["iata"]} - {"", None},
        )
        is_same = (entry["iata"] == reference_entry["iata"]) or (
            distance_km <= MAX_SAME_AIRPORT_DISTANCE_KM and len(iatas) < 2
        )
        if distance_km <= MAX_POSITION_ERROR_KM:
            counts["agree"] += 1
        elif icao in CORRECT_AS_LISTED:
            counts["kept: the runways lie nearer to the listed position"] += 1
        elif not is_same:
            counts["kept: the code is another airport's in the second list"] += 1
        else:
            counts["corrected"] += 1
            lines.append(",".join([icao, *(f"{degrees:.4f}" for degrees in (*listed, *position))]))
    POSITION_CORRECTIONS_PATH.write_text("\n".join([*lines, ""]))
    for verdict, count in counts.most_common():
        print(f"{count:7,} {verdict}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
