"""Runs the risk model, which adjusts the station model's output to the TAF and the reported weather."""

import numpy as np

from windvane.domain.records import VARIABLE, ConvectiveGusts, Floats, Integers
from windvane.features.bulletins import FEATURE_NAMES
from windvane.inference import station
from windvane.inference.bundle import Bundle, Tensor
from windvane.inference.station import StationOutput

# A smaller probability changes no quoted one, and a zero saves the work and the storage.
MIN_CONVECTIVE_P = 4e-4
STATION_PREFIX = "station_"
BULLETINS = Tensor(name="bulletins", shape=(len(FEATURE_NAMES),), columns=FEATURE_NAMES, unit="as named")
_ADJUSTED = tuple(tensor for tensor in station.OUTPUTS if tensor.name != "coded_excess_ms")
INPUTS = (*(t.model_copy(update={"name": STATION_PREFIX + t.name}) for t in _ADJUSTED), BULLETINS)
OUTPUTS = (
    *_ADJUSTED,
    Tensor(name="p_convective_by_direction", shape=(VARIABLE + 1,), unit="chance, as p_direction"),
    Tensor(name="convective_gust_ms", shape=(), unit="m/s"),
    Tensor(name="convective_spread", shape=(2,), unit="1"),
)


def build_risk_inputs(output: StationOutput, rows: Integers, features: Floats) -> dict[str, Floats]:
    """Return `INPUTS` for `rows` of `output`, whose bulletins have `features`."""
    inputs = {STATION_PREFIX + tensor.name: getattr(output, tensor.name)[rows] for tensor in _ADJUSTED}
    return inputs | {BULLETINS.name: features}


def run_risk_model(
    bundle: Bundle, output: StationOutput, rows: Integers, features: Floats
) -> tuple[StationOutput, ConvectiveGusts]:
    """Return `output` with `rows` adjusted to their bulletins' `features`, and its convective gusts."""
    arrays = bundle.run_in_batches(build_risk_inputs(output, rows, features), station.BATCH_SIZE)
    p_convective = np.einsum("hc,hc->h", arrays["p_direction"], arrays["p_convective_by_direction"])
    convective, has_tail = ConvectiveGusts.build_empty(len(output.speed_ms)), p_convective >= MIN_CONVECTIVE_P
    for name, values in convective._asdict().items():
        values[rows[has_tail]] = arrays.pop(name)[has_tail]
    adjusted = station.build_station_output(**arrays, coded_excess_ms=output.coded_excess_ms[rows])
    merged = StationOutput(*(values.copy() for values in output))
    for values, adjusted_values in zip(merged, adjusted, strict=True):
        values[rows] = adjusted_values
    return merged, convective
