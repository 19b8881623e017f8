"""Builds the input tensors that a station bundle's card names, and computes no other feature groups.

A feature is identified by its tensor and column, and never changes its meaning: to change one, add another.
To add one, return it from a function in `FEATURE_GROUPS`, or list a new function there.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from windvane.compat.station_v1 import compute_v1_analog_features
from windvane.domain.airports import Airport
from windvane.domain.records import Floats, GridWinds, Integers, ReportSeries
from windvane.domain.times import ISSUED_HOURS
from windvane.features import recent
from windvane.features.analogs import compute_analog_features, compute_outcomes
from windvane.features.climatology import compute_climatology_features
from windvane.features.diurnal import compute_diurnal_features
from windvane.features.feature_set import BIN_COUNT, FeatureSet, NamedArrays
from windvane.features.first_guess import compute_weather_features, fit_first_guess
from windvane.features.gusts import GustModel, compute_gust_features, fit_gust_model
from windvane.features.timeline import Timeline, build_timeline, compute_gale_factor
from windvane.features.timeline_stack import TimelineStack
from windvane.inference.bundle import Tensor


class TensorKind(NamedTuple):
    get_features: Callable[[FeatureSet], NamedArrays]
    dtype: type
    shape: tuple[int, ...]  # of one feature, with a complex number as two floats
    unit: str


# From the tensor names on cards, which are a stored format, to the fields of `FeatureSet`.
TENSOR_KINDS = {
    "facts": TensorKind(lambda f: f.scalars, np.float32, (), "1"),
    "speeds": TensorKind(lambda f: f.speeds, np.float32, (), "m/s"),
    "winds": TensorKind(lambda f: f.winds, np.complex64, (2,), "m/s from the north and from the east"),
    "roses": TensorKind(lambda f: f.roses, np.float32, (BIN_COUNT,), "log ratio, from 10° to 360°"),
    "place": TensorKind(lambda f: f.site, np.complex64, (2,), "1"),
}
CAPPED_PREFIX = "capped_"  # marks a tensor that is computed from a `TimelineStack` with capped speeds
GALE_FACTOR = Tensor(name="gale_factor", shape=(1,), unit="1")


class FeatureContext:
    """The intermediate results that feature groups share."""

    def __init__(self, stack: TimelineStack, now: Floats, targets: Integers) -> None:
        """Take the issue times `now` as fractional slots, and the (issue, hour) slots `targets`."""
        self.stack, self.guess = stack, fit_first_guess(stack)
        self.now, self.targets = now[:, None], targets
        self.hours, self.hour_index = np.unique(targets, return_inverse=True)
        self.outcomes = compute_outcomes(stack, self.guess)
        self.recent = recent.RecentReports(stack, self.now)

    @cached_property
    def gusts(self) -> GustModel:
        return fit_gust_model(self.stack)

    def compute_hourly(self, compute: Callable[..., FeatureSet], *arguments: object) -> FeatureSet:
        """Call `compute(stack, *arguments, hours)` on the distinct hours, and expand it to every issue.

        Its features are (timeline, hour), or (timeline, 1) if they are the same in every hour.
        """
        hourly = compute(self.stack, *arguments, self.hours)
        is_one_issue = np.array_equal(self.targets, [self.hours])

        def expand_hours(features: NamedArrays) -> NamedArrays:
            return {
                name: values[:, None]
                if is_one_issue or values.shape[1] == 1
                else values.take(self.hour_index, 1)
                for name, values in features.items()
            }

        return FeatureSet(*map(expand_hours, (hourly.scalars, hourly.speeds, hourly.winds, hourly.roses)))


FEATURE_GROUPS: dict[str, Callable[[FeatureContext], FeatureSet]] = {
    "weather": lambda c: compute_weather_features(c.stack, c.guess, c.now, c.targets),
    "analogs": lambda c: c.compute_hourly(compute_analog_features, c.guess, c.outcomes, c.gusts),
    "diurnal": lambda c: compute_diurnal_features(c.stack, c.guess, c.now, c.targets),
    "gusts": lambda c: c.compute_hourly(compute_gust_features, c.gusts),
    "climatology": lambda c: c.compute_hourly(compute_climatology_features, c.guess, c.gusts),
    "persistence": lambda c: recent.compute_persistence_features(
        c.stack, c.guess, c.recent, c.now, c.targets
    ),
    "recent_analogs": lambda c: recent.compute_recent_analog_features(
        c.stack, c.guess, c.outcomes, c.recent, c.hours, c.hour_index
    ),
    "recent_gusts": lambda c: recent.compute_recent_gust_features(c.stack, c.gusts, c.recent),
}
# Installed bundles may still read these, but no new one is trained on them.
_RETIRED_GROUPS: dict[str, Callable[[FeatureContext], FeatureSet]] = {
    "v1_analogs": lambda c: c.compute_hourly(compute_v1_analog_features, c.guess, c.outcomes),
}


def get_valid_hours(issued_epoch_s: Integers, hours: int = ISSUED_HOURS) -> Integers:
    """Return the (issue, hour) valid times, in hours since 1970."""
    return issued_epoch_s[:, None] // 3600 + np.arange(1, hours + 1)


def build_station_inputs(
    tensors: tuple[Tensor, ...], timeline: Timeline, issued_epoch_s: Integers, valid_epoch_h: Integers
) -> dict[str, Floats]:
    """Return `tensors` with a row for each (issue, hour) of `valid_epoch_h`, from the reports known by then.

    The issues are in the timeline's day. A slot holds one report, so an issue inside a slot lacks that slot's
    report if `timeline` has a later one.
    """
    now, targets = timeline.get_position(issued_epoch_s), timeline.get_slot(valid_epoch_h * 3600)
    return build_stacked_inputs(tensors, [timeline], now, targets)


def build_stacked_inputs(
    tensors: tuple[Tensor, ...], timelines: Sequence[Timeline], now: Floats, targets: Integers
) -> dict[str, Floats]:
    """Return `build_station_inputs` of each of `timelines`, concatenated.

    They share the issue times `now`, as fractional slots, and the (issue, hour) slots `targets`.
    """
    inputs, groups = {}, FEATURE_GROUPS | _RETIRED_GROUPS
    if GALE_FACTOR in tensors:
        grid = np.array([timeline.grid[targets] for timeline in timelines])
        inputs[GALE_FACTOR.name] = compute_gale_factor(grid).reshape(-1, 1)
    for is_capped, (selected, group_names) in _plan_groups(tensors).items():
        context = FeatureContext(TimelineStack(timelines, is_capped=is_capped), now, targets)
        features = reduce(or_, (groups[name](context) for name in group_names))
        row_shape = len(timelines), *targets.shape
        inputs |= {tensor.name: _stack_features(tensor, features, row_shape) for tensor in selected}
    return inputs


def describe_capped_tensors() -> tuple[Tensor, ...]:
    """Return the input tensors of a new bundle's card, with every feature of `FEATURE_GROUPS`."""
    tensors = []
    for name, (_, _, shape, unit) in TENSOR_KINDS.items():
        columns = tuple(
            column for column, group in _map_features_to_groups()[name].items() if group in FEATURE_GROUPS
        )
        tensors.append(
            Tensor(name=CAPPED_PREFIX + name, shape=(len(columns), *shape), columns=columns, unit=unit)
        )
    return (*tensors, GALE_FACTOR)


def find_unknown_features(tensors: Sequence[Tensor]) -> list[str]:
    """Return the "tensor/column" names that no feature group computes."""
    return [
        f"{tensor.name}/{column}"
        for tensor in tensors
        for column in tensor.columns or ("",)
        if tensor != GALE_FACTOR and column not in _map_features_to_groups().get(_get_tensor_kind(tensor), ())
    ]


def _get_tensor_kind(tensor: Tensor) -> str:
    """Return the tensor's key in `TENSOR_KINDS`: its name without `CAPPED_PREFIX`."""
    return tensor.name.removeprefix(CAPPED_PREFIX)


@cache
def _map_features_to_groups() -> dict[str, dict[str, str]]:
    """Return each feature's group, by tensor kind and column, from a run of every group on empty data."""
    zero = np.zeros(1, np.int64)
    calm = GridWinds(zero, zero, np.zeros((1, 4, 2)))
    timeline = build_timeline(Airport("", "", 0, 0), 0, calm, ReportSeries.from_rows([]))
    context = FeatureContext(
        TimelineStack([timeline], is_capped=False),
        timeline.get_position(zero),
        timeline.get_slot(zero[:, None]),
    )
    features = {group: compute(context) for group, compute in (FEATURE_GROUPS | _RETIRED_GROUPS).items()}
    return {
        name: {column: group for group in features for column in kind.get_features(features[group])}
        for name, kind in TENSOR_KINDS.items()
    }


@cache
def _plan_groups(tensors: tuple[Tensor, ...]) -> dict[bool, tuple[list[Tensor], set[str]]]:
    """Return the tensors and the groups that they need, keyed by whether the timeline is capped."""
    plan: dict[bool, tuple[list[Tensor], set[str]]] = {}
    for tensor in tensors:
        if tensor != GALE_FACTOR:
            selected, groups = plan.setdefault(tensor.name.startswith(CAPPED_PREFIX), ([], set()))
            selected.append(tensor)
            groups.update(
                _map_features_to_groups()[_get_tensor_kind(tensor)][column] for column in tensor.columns
            )
    return plan


def _stack_features(tensor: Tensor, features: FeatureSet, row_shape: tuple[int, ...]) -> Floats:
    """Stack the `features` that `tensor` lists as its columns into one float32 input array."""
    kind = TENSOR_KINDS[_get_tensor_kind(tensor)]
    arrays, shape = kind.get_features(features), () if kind.dtype is np.complex64 else kind.shape
    columns: Any = np.empty((*row_shape, len(tensor.columns), *shape), kind.dtype)
    for index, name in enumerate(tensor.columns):
        columns[:, :, :, index] = arrays[name]
    stacked: Floats = columns.view(np.float32).reshape(-1, *tensor.shape)
    return stacked
