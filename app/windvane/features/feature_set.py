"""The container of named features, and wind roses, which are the features by direction bin."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from windvane.domain.records import DIRECTIONS_DEG, Floats, Integers
from windvane.domain.wind import compute_angle_diff
from windvane.features.timeline import Winds, get_direction_bin

NamedArrays = dict[str, NDArray[Any]]
BIN_COUNT = len(DIRECTIONS_DEG)
_ONE_HOT = np.eye(BIN_COUNT + 1, BIN_COUNT, dtype=np.float32)
_ALL_BINS = np.ones((BIN_COUNT, 1), np.float32)
_ROTATIONS = (np.arange(BIN_COUNT) - np.arange(BIN_COUNT)[:, None] - 1) % BIN_COUNT
_PRIOR_COUNT, _PRIOR_SHARE = 0.02, 0.001  # added to each bin of a rose: in reports, and of all its reports


@dataclass(frozen=True, slots=True)
class FeatureSet:
    """Features by the names that cards list. Each broadcasts to (timeline, issue, hour).

    A rose also has a bin axis.
    """

    scalars: NamedArrays = field(default_factory=dict)
    """Values of about unit size that are invariant under rotation and reflection of the map."""
    speeds: NamedArrays = field(default_factory=dict)  # candidates for the speed, in m/s
    winds: NamedArrays = field(default_factory=dict)  # complex candidates for the direction
    roses: NamedArrays = field(default_factory=dict)
    site: NamedArrays = field(default_factory=dict)
    """Complex values that depend on the compass and the calendar. Only a site model may read them."""

    def __or__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) | getattr(other, name) for name in self.__slots__))


def encode_one_hot(classes: Integers) -> Floats:
    """Return a one-hot row of direction bins for each class, and zeros for `VARIABLE`."""
    return _ONE_HOT.take(classes, axis=0)


def rotate_counts(offset_counts: Floats, reference: Winds) -> Floats:
    """Convert counts by direction offset from `reference` to counts by direction. Bins are the last axis."""
    starts = np.arange(0, offset_counts.size, BIN_COUNT).reshape(*reference.shape, 1)
    counts: Floats = offset_counts.take(starts + _ROTATIONS.take(get_direction_bin(reference), axis=0))
    return counts


def build_blur_matrix(width_deg: float) -> Floats:
    """Return a matrix that smooths direction bins with a Gaussian of standard deviation `width_deg`."""
    gaussian = np.exp(-0.5 * (compute_angle_diff(DIRECTIONS_DEG[:, None], DIRECTIONS_DEG) / width_deg) ** 2)
    matrix: Floats = (gaussian / gaussian.sum(axis=0)).astype(np.float32)
    return matrix


SHARP_BLUR, FINE_BLUR, MEDIUM_BLUR, BROAD_BLUR = map(build_blur_matrix, (6, 9, 12, 22))


def compute_rose(counts: Floats, blur: Floats = FINE_BLUR) -> Floats:
    """Return half the log ratio of each direction's smoothed count to a uniform one; 0 without reports.

    The first axis of `counts` is the timeline, and the last the bin.
    """
    rows = counts.reshape(len(counts), -1, BIN_COUNT)
    rose: Floats = rows @ (blur + _PRIOR_SHARE)
    rose += _PRIOR_COUNT
    rose /= rows @ _ALL_BINS * (1 / BIN_COUNT + _PRIOR_SHARE) + _PRIOR_COUNT
    np.log(rose, out=rose)
    rose *= 0.5
    return rose.reshape(counts.shape)
