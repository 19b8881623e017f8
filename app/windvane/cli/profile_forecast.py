"""Forecasts the next hour of a user's wind profile with the Bi-LSTM."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from windvane.briefing.winds import build_winds_aloft
from windvane.domain.errors import UserFileError
from windvane.domain.times import HOUR, format_time
from windvane.inference.profile import get_required_variables, predict_next_hour
from windvane.inference.registry import load_profile_bundle
from windvane.readers.profile import read_recent_profile
from windvane.settings.schema import Settings

NO_POSITION_NOTE = (
    "The file names no place, so the sun's time is Greenwich's and the hemisphere the northern. "
    "Give --airport, or columns latitude and longitude."
)


def forecast_profile(settings: Settings, path: Path, icao: str | None) -> dict[str, Any]:
    """Return the next hour's wind on each level of the profile at `path` that the model covers."""
    bundle = load_profile_bundle(settings.data_dir)
    airport = settings.find_airport(icao) if icao else None
    position = (airport.latitude, airport.longitude) if airport else None
    recent = read_recent_profile(path, get_required_variables(bundle.card), position)

    top, bottom = min(bundle.card.levels_hpa), max(bundle.card.levels_hpa)
    is_covered = (top <= recent.hours.level_hpa) & (recent.hours.level_hpa <= bottom)
    coverage = f"the network answers from {bottom:g} to {top:g} hPa"
    if not is_covered.any():
        raise UserFileError(f"{path} has no level to forecast: {coverage}.")
    notes = [] if recent.has_position else [NO_POSITION_NOTE]
    if not is_covered.all():
        skipped_count = (~is_covered).sum()
        notes.append(f"{skipped_count} of the file's {len(is_covered)} levels are left out: {coverage}.")

    hours = recent.hours.select_levels(is_covered)
    winds = zip(hours.level_hpa.tolist(), build_winds_aloft(predict_next_hour(bundle, hours)[0]), strict=True)
    levels = [{"level_hpa": level_hpa, **wind} for level_hpa, wind in winds]
    if recent.height_m is not None:
        for level, height_m in zip(levels, recent.height_m[is_covered], strict=True):
            level["height_m"] = round(float(height_m), 1)
    return {
        "valid_time": format_time(datetime.fromtimestamp(round(hours.epoch_h[0, -1] * 3600), UTC) + HOUR),
        "latitude": float(hours.latitude[0]) if recent.has_position else None,
        "longitude": float(hours.longitude[0]) if recent.has_position else None,
        "levels": levels,
        "model": bundle.card.name,
        "trained_on": bundle.card.trained_on,
        "notes": notes,
    }
