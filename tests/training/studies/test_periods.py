import numpy as np
import pytest

from windvane.domain.times import from_epoch_h
from windvane_training.studies.periods import split_by_time


def make_windows(hours):
    return np.arange(hours - 5)[:, None] + np.arange(6)


@pytest.mark.parametrize("hours", [29, 1000])
def test_periods_are_consecutive_and_disjoint(hours):
    training, validation, test = (make_windows(hours)[rows] for rows in split_by_time(make_windows(hours)))
    assert training.max() + 1 == validation.min()
    assert validation.max() + 1 == test.min()
    assert (training.min(), test.max()) == (0, hours - 1)


def test_explicit_times_start_the_periods_and_an_empty_period_is_an_error():
    periods = split_by_time(make_windows(100), from_epoch_h(50), from_epoch_h(80))
    assert [make_windows(100)[rows].min() for rows in periods] == [0, 50, 80]
    with pytest.raises(ValueError, match="No case is left for test"):
        split_by_time(make_windows(100), test_from=from_epoch_h(200))
    with pytest.raises(ValueError, match="too few hours"):
        split_by_time(make_windows(5))
