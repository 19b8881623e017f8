"""A study's training, validation and test periods, which share no hour."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from windvane.domain.errors import WindvaneError
from windvane.domain.times import from_epoch_h, to_epoch_h

HOLDOUT_FRACTION = 0.15


class Periods(NamedTuple):
    """A mask of the cases in each period."""

    training: NDArray[np.bool_]
    validation: NDArray[np.bool_]
    test: NDArray[np.bool_]


def split_by_time(
    epoch_h: np.ndarray, validation_from: datetime | None = None, test_from: datetime | None = None
) -> Periods:
    """Assign each row of `epoch_h`, (case, hour), to a period. A case across a boundary is in none."""
    first, last = epoch_h.min(axis=1), epoch_h.max(axis=1)

    def find_start_h(requested: datetime | None, remaining: NDArray[np.bool_]) -> float:
        """Return the `requested` hour, or else the start of the last `HOLDOUT_FRACTION` of `remaining`."""
        starts = np.unique(first[remaining])
        if requested or not len(starts):
            return to_epoch_h(requested) if requested else np.inf
        return float(starts[int((1 - HOLDOUT_FRACTION) * len(starts))])

    test_h = find_start_h(test_from, np.ones(len(first), dtype=bool))
    validation_h = find_start_h(validation_from, last < test_h)
    periods = Periods(last < validation_h, (validation_h <= first) & (last < test_h), test_h <= first)
    for name, rows in periods._asdict().items():
        if not rows.any():
            extent = f"runs from {_format_range(epoch_h)}" if len(epoch_h) else "has too few hours in a row"
            raise WindvaneError(f"No case is left for {name}: the record {extent}.")
    return periods


def build_period_table(epoch_h: np.ndarray, periods: Periods) -> pd.DataFrame:
    """Tabulate the time range and the count of cases of each period."""
    rows = [(name, _format_range(epoch_h[rows]), int(rows.sum())) for name, rows in periods._asdict().items()]
    return pd.DataFrame(rows, columns=["period", "hours", "cases"]).set_index("period")


def _format_range(epoch_h: np.ndarray) -> str:
    return " to ".join(f"{from_epoch_h(hour):%Y-%m-%d %HZ}" for hour in (epoch_h.min(), epoch_h.max()))
