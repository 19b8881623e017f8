"""Times that are read from JSON share the `UTC` object, which keeps their comparisons fast."""

from datetime import UTC, datetime, timedelta, timezone

from windvane.aviation.taf import parse_taf
from windvane.domain.flights import Flight
from windvane.storage.schedule import SCHEDULE_KEYS
from windvane.storage.serialization import build_json_adapter, pack_taf, unpack_taf

NOW = datetime(2026, 3, 4, 5, tzinfo=UTC)


def test_unpacked_taf_has_utc_times():
    taf = parse_taf("LPMA", NOW, "TAF LPMA 040500Z 0406/0512 02012KT BECMG 0410/0412 35020KT")
    unpacked = unpack_taf(pack_taf(taf))
    group = unpacked.groups[-1]
    assert unpacked == taf
    assert all(time.tzinfo is UTC for time in (unpacked.valid_to, group.start, group.becoming_until))


def test_stored_flight_keeps_its_instant_in_utc():
    adapter = build_json_adapter(Flight, SCHEDULE_KEYS)
    flight = Flight("XY1", "LPMA", NOW, etd=NOW.astimezone(timezone(timedelta(hours=2))))
    stored = adapter.validate_json(adapter.dump_json(flight))
    assert stored == flight
    assert all(time.tzinfo is UTC for time in (stored.eta, stored.etd))
