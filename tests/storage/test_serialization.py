from dataclasses import fields, make_dataclass, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.aviation.exceedance import Exceedance
from windvane.aviation.limits import apply_limit
from windvane.aviation.shear import LevelWinds
from windvane.aviation.wind_coding import QuotedWinds
from windvane.domain.airports import Limit
from windvane.domain.errors import CorruptDataError
from windvane.domain.records import VARIABLE, Distribution, Forecast, ModelForecast
from windvane.domain.times import DAY, HOUR
from windvane.domain.weather_models import GFS
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import ModelRegistry
from windvane.storage import serialization
from windvane.storage.array_codec import Precision, pack_compressed, unpack_compressed
from windvane.verification.daily_sums import get_limit_prefix

STEPS = make_gfs_cycles(4, leads=GFS.leads_h)
FIRST_CYCLE = STEPS[: len(GFS.leads_h)]


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    models = ModelRegistry(tmp_path_factory.mktemp("data")).get_models("LPMA")
    (issued,) = issue_forecasts(
        models, [ForecastInputs(LPMA, STEPS, make_reports(4))], START + 4 * DAY - 2 * HOUR
    )
    uv_ms = np.where(np.arange(len(issued.gfs_uv_ms))[:, None] < 45, issued.gfs_uv_ms * 1.1, np.nan)
    return replace(
        issued,
        further_models={"ifs": ModelForecast(issued.cycle, 0.4, uv_ms)},
        is_mixed=np.isnan(uv_ms[:, 0]),
    )


def test_forecast_round_trip_is_exact_for_quoted_values_and_close_for_others(forecast):
    stored = serialization.unpack_forecast(serialization.pack_forecast(forecast))
    for field in fields(Forecast):
        if field.name != "distribution":
            np.testing.assert_equal(getattr(stored, field.name), getattr(forecast, field.name))
    before, after = forecast.distribution, stored.distribution
    for field in fields(Distribution):
        np.testing.assert_allclose(
            getattr(after, field.name), getattr(before, field.name), rtol=0.032, atol=2e-4
        )
    for limit_kt in (5, 10, 20):
        (ceilings,) = apply_limit(Limit(name="wind", max_wind_kt=limit_kt), (), 0).ceilings
        assert Exceedance(after).compute_probability(ceilings) == pytest.approx(
            Exceedance(before).compute_probability(ceilings), abs=0.01
        )
    for name in ("direction_deg_true", "p_direction_within_20deg", "p_gust", "gust_ms", "gust_p90_ms"):
        np.testing.assert_equal(getattr(after, name), getattr(before, name).astype("f4"))
    assert (
        QuotedWinds.from_distribution(after).split_by_hour()
        == QuotedWinds.from_distribution(before).split_by_hour()
    )
    np.testing.assert_equal(after.speed_ms[:, [2, 5, 8]], before.speed_ms[:, [2, 5, 8]].astype("f4"))
    np.testing.assert_equal(after.p_direction[:, VARIABLE], before.p_direction[:, VARIABLE].astype("f4"))


def test_two_day_forecast_is_no_larger_than_one_day_in_version_1(forecast):
    assert len(forecast.valid_epoch_h) == 49
    assert len(serialization.pack_forecast(forecast)["hours"]) <= 6751


SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=18)


@settings(max_examples=30)
@given(
    st.dictionaries(
        st.text("a :,%\né", max_size=5), arrays(st.sampled_from(["f4", "i2", "?"]), SHAPES), max_size=3
    )
)
def test_arrays_round_trip_with_names_shapes_and_values(named_arrays):
    unpacked = unpack_compressed("test", pack_compressed("test", named_arrays, {}))
    assert [(n, a.shape, a.dtype.kind) for n, a in unpacked.items()] == [
        (n, a.shape, a.dtype.kind) for n, a in named_arrays.items()
    ]
    np.testing.assert_equal(unpacked, named_arrays)


@pytest.mark.parametrize("floor", [0, 2**-9])
def test_rounding_preserves_small_probabilities_and_certainty(floor):
    probabilities = np.append(np.logspace(-9, 0, 72), [0, np.nan]).reshape(2, 37)
    unpacked = unpack_compressed(
        "test", pack_compressed("test", {"p": probabilities}, {"p": Precision(5, floor)})
    )
    np.testing.assert_allclose(unpacked["p"], probabilities, rtol=2**-6, atol=floor * 2**-6)
    assert unpacked["p"][1, 34:36].tolist() == [1, 0]


@pytest.mark.parametrize("horizons", [24, 48])
def test_sums_round_trip_with_names_and_length(horizons):
    sums = {"cases": np.arange(horizons), "limit: 05, gusts": np.full(horizons, 0.25)}
    np.testing.assert_equal(serialization.unpack_sums(serialization.pack_sums(sums)), sums)


@pytest.mark.parametrize(("prefix", "expected"), [("site/", ["site/hits", "site/gusts"]), ("none/", [])])
def test_sums_are_selected_by_prefix(prefix, expected):
    sums = {name: np.arange(48.0) + len(name) for name in ("site/hits", "cases", "site/gusts")}
    unpacked = serialization.unpack_sums(serialization.pack_sums(sums), prefix)
    np.testing.assert_equal(unpacked, {name: sums[name] for name in expected})


def test_header_dictionary_still_opens_stored_arrays():
    packed = bytes.fromhex(
        "02c49d6723140078f9dca53c19aba6a0b880998b612800c6c11b3c"
        "28b52ffd2008100000808010000080801000000000100000bf81010000"
    )
    assert unpack_compressed("forecast", packed)["p_gust"].tolist() == [0.25, 0.5]


def test_cycles_of_different_lengths_unpack_to_one_series():
    parts = [FIRST_CYCLE[:4], STEPS[len(FIRST_CYCLE) :][:9], STEPS[2 * len(FIRST_CYCLE) :][:9]]
    series = serialization.unpack_grid(map(serialization.pack_grid, parts))
    for field in fields(series):
        np.testing.assert_equal(
            getattr(series, field.name), np.concatenate([getattr(p, field.name) for p in parts])
        )


def test_cycle_row_needs_no_sqlite_overflow_page():
    assert len(serialization.pack_grid(FIRST_CYCLE)) + max(map(len, GFS.layouts)) < 960


def test_grid_of_another_model_is_rejected():
    with pytest.raises(CorruptDataError):
        serialization.unpack_grid([serialization.pack_grid(FIRST_CYCLE, "ifs")], "gfs")


def test_any_changed_or_missing_byte_is_detected(forecast):
    row, levels = serialization.pack_forecast(forecast), np.array([1000, 975])
    aloft = LevelWinds(5, levels, np.array([8]), np.ones((1, 2, 3)), np.ones((1, 3)))
    for packed, unpack in [
        (row["hours"], lambda packed: serialization.unpack_forecast(row | {"hours": packed})),
        (serialization.pack_grid(FIRST_CYCLE), lambda packed: serialization.unpack_grid([packed])),
        (serialization.pack_sums({"cases": np.ones(48)}), serialization.unpack_sums),
        (
            serialization.pack_level_winds(aloft),
            lambda packed: serialization.unpack_level_winds(5, levels, packed),
        ),
    ]:
        unpack(packed)
        for offset in range(0, len(packed), 1 + len(packed) // 300):
            changed = packed[:offset] + bytes([packed[offset] ^ 3]) + packed[offset + 1 :]
            for corrupt in (changed, packed[:offset], bytes(offset)):
                with pytest.raises(CorruptDataError):
                    unpack(corrupt)


def test_renamed_field_keeps_its_stored_json_key():
    record_type = make_dataclass("Record", [("icao", str), ("is_withdrawn", bool)])
    stored_names = serialization.map_stored_names("icao", is_withdrawn="withdrawn")
    adapter = serialization.build_json_adapter(record_type, stored_names)
    stored = b'{"icao":"LPMA","withdrawn":true}'
    assert adapter.dump_json(record_type("LPMA", True)) == stored
    assert adapter.validate_json(stored) == record_type("LPMA", True)
    with pytest.raises(KeyError, match="is_withdrawn"):
        serialization.build_json_adapter(record_type, serialization.map_stored_names("icao withdrawn"))


def test_limit_key_is_the_released_hash():
    sectors = [{"from_deg": 1, "to_deg": 2, "gust_kt": 25}]
    speeds_kt = {"crosswind_kt": 20, "tailwind_kt": 5.5, "max_wind_kt": 3}
    limit = Limit(name="any", north="true", runway="05", phase="landing", sectors=sectors, **speeds_kt)
    assert get_limit_prefix(limit) == "limit-19eec022dc/"
