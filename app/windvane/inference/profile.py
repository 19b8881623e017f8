"""Runs the profile model, a Bi-LSTM that predicts each level's next hour from the last five.

The network reads one level at a time, with the wind at fixed distances above and below it, so a profile
may have any levels. Its card names the columns that it takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from windvane.domain.records import Floats
from windvane.domain.sun import compute_solar_angle
from windvane.inference.bundle import Bundle, BundleError, Card, Tensor

PAST_HOURS = 5
WIND = ("u", "v")
NEIGHBOURS_HPA = (25, -25, 50, -50, 125, -125)
NEARBY_WIND = {f"{name}{offset:+d}hpa": (name, offset) for offset in NEIGHBOURS_HPA for name in WIND}
CONTEXT = ("level_hpa", "hemisphere", "solar_angle", "utc_hour")
OUTPUT = Tensor(name="next_uv", shape=(2,), columns=WIND, unit="m/s")


@dataclass(frozen=True, slots=True)
class Profiles:
    """Runs of consecutive hours, each at one location, all on the same levels."""

    epoch_h: Floats  # (profile, hour)
    level_hpa: Floats  # from the ground up
    latitude: Floats
    longitude: Floats
    fields: Mapping[str, Floats]  # (profile, hour, level), by ERA5's short name and in its units

    def __len__(self) -> int:
        return len(self.epoch_h)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        fields = {name: values[rows] for name, values in self.fields.items()}
        return type(self)(
            self.epoch_h[rows], self.level_hpa, self.latitude[rows], self.longitude[rows], fields
        )

    def select_levels(self, levels: slice | NDArray[Any]) -> Self:
        fields = {name: values[..., levels] for name, values in self.fields.items()}
        return replace(self, level_hpa=self.level_hpa[levels], fields=fields)

    @property
    def uv_ms(self) -> Floats:
        """The wind as (profile, hour, level, component)."""
        return np.stack([self.fields[name] for name in WIND], axis=-1)


def describe_history_tensor(columns: Sequence[str]) -> Tensor:
    """Return the card's description of the profile model's `history` input, with `columns`."""
    return Tensor(
        name="history",
        shape=(PAST_HOURS, len(columns)),
        columns=tuple(columns),
        unit="ERA5's own; the level in hPa, the hemisphere 1 or -1, the sun's time in radians from noon",
    )


def get_required_variables(card: Card) -> list[str]:
    """Return the variables that a profile must have for the network of `card`."""
    columns = card.inputs[0].columns
    if (card.inputs, card.outputs) != ((describe_history_tensor(columns),), (OUTPUT,)) or not card.levels_hpa:
        raise BundleError(f"Bundle {card.name} lacks the inputs, outputs or levels_hpa of a profile model.")
    return [column for column in columns if column not in (*NEARBY_WIND, *CONTEXT)]


def build_history(profiles: Profiles, columns: Sequence[str]) -> Floats:
    """Return the first `PAST_HOURS` hours as (profile and level, hour, column)."""
    shape = profiles.fields["u"].shape
    values = np.stack(
        [np.broadcast_to(_get_column(profiles, name), shape) for name in columns], dtype=np.float32
    )
    return values[:, :, :PAST_HOURS].transpose(1, 3, 2, 0).reshape(-1, PAST_HOURS, len(columns))


def predict_next_hour(bundle: Bundle, profiles: Profiles) -> Floats:
    """Return the next hour's wind as (profile, level, component)."""
    history = build_history(profiles, bundle.card.inputs[0].columns)
    return bundle.run(history=history)[OUTPUT.name].reshape(len(profiles), -1, 2)


def _get_column(profiles: Profiles, name: str) -> Floats:
    """Return the input feature `name`, in a shape that broadcasts to (profile, hour, level)."""
    if name in NEARBY_WIND:
        component, offset_hpa = NEARBY_WIND[name]
        return _shift_levels(profiles.fields[component], profiles.level_hpa, offset_hpa)
    match name:
        case "level_hpa":
            return profiles.level_hpa
        case "hemisphere":
            return np.where(profiles.latitude < 0, -1.0, 1.0)[:, None, None]
        case "solar_angle":
            # Solar time is one hour later for each 15° east.
            return compute_solar_angle(profiles.epoch_h + profiles.longitude[:, None] / 15, 0)[..., None]
        case "utc_hour":
            return (profiles.epoch_h % 24)[..., None]
    return profiles.fields[name]


def _shift_levels(values: Floats, level_hpa: Floats, offset_hpa: float) -> Floats:
    """Return `values` at `offset_hpa` from each level: linear in pressure, and constant beyond the ends."""
    weights = [np.interp(-level_hpa - offset_hpa, -level_hpa, level) for level in np.eye(len(level_hpa))]
    flat = values.reshape(-1, len(level_hpa)) @ np.array(weights, dtype=np.float32)
    return flat.reshape(values.shape)
