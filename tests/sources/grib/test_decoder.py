import threading
from itertools import islice

import numpy as np
import psutil
import pytest

from tests.sources.grib.factories import CYCLE, compute_expected_wind, make_message
from windvane.domain.weather_models import find_cell
from windvane.sources.grib import decoder as decoder_module
from windvane.sources.grib.decoder import DecoderError, GribDecoder, stack_cell_points
from windvane.sources.grib.fields import WIND_10M, GribError

LPMA = (32.694, -16.778)


@pytest.fixture(scope="module")
def decoder():
    with GribDecoder() as running:
        yield running


def decode(decoder, content, *positions):
    return list(
        decoder.decode(content, WIND_10M, stack_cell_points([find_cell(*p) for p in positions or [LPMA]]))
    )


def assert_decodes_correctly(decoder, content, *positions):
    (decoded,) = decode(decoder, content, *positions)
    points = np.array([find_cell(*position).points for position in positions])
    assert (decoded.field, decoded.cycle, decoded.lead) == (WIND_10M[0], CYCLE, 3)
    np.testing.assert_allclose(
        decoded.values, compute_expected_wind(points[..., 0], points[..., 1]), atol=0.01
    )


@pytest.mark.parametrize(("latitudes", "longitudes"), [((90, -90), (0, 359.75)), ((-90, 90), (-180, 180))])
def test_global_grid_has_no_seam(decoder, latitudes, longitudes):
    positions = [
        LPMA,
        (51.5, -0.05),
        (51.5, 0),
        (-16.7, 179.9),
        (-16.7, 180),
        (-16.7, -179.9),
        (90, 10),
        (-90, 0),
    ]
    assert_decodes_correctly(decoder, make_message(latitudes=latitudes, longitudes=longitudes), *positions)


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("longitudes", [(-2, 0.25), (0.25, -2)])
@pytest.mark.parametrize("latitudes", [(1, -1), (-1, 1)])
def test_any_scan_order_is_decoded_across_greenwich(decoder, latitudes, longitudes, by_column):
    content = make_message(latitudes=latitudes, longitudes=longitudes, by_column=by_column)
    assert_decodes_correctly(decoder, content, (0.9, 0.1), (-1, -2), (0, -0.01))


NCEP_EDITION_1 = {"edition": 1, "centre": 7, "table2Version": 2, "indicatorOfParameter": 33}
NCEP_EDITION_1 |= {"indicatorOfTypeOfLevel": 105, "level": 10}


@pytest.mark.parametrize("keys", [NCEP_EDITION_1, {"packingType": "grid_complex_spatial_differencing"}])
def test_other_editions_and_packings_are_decoded(decoder, keys):
    assert_decodes_correctly(decoder, make_message(**keys), LPMA)


@pytest.mark.parametrize("position", [(34.1, -16), (30.9, -16), (32, -18.1), (32, -14.9), (32, 164)])
def test_position_outside_the_grid_is_rejected(decoder, position):
    with pytest.raises(GribError, match="covers only latitudes 31 to 34 and longitudes -18 to -15"):
        decode(decoder, make_message(), LPMA, position)


def make_value_setter(row, column, value):
    def set_value(values):
        values[row, column] = value
        return values

    return set_value


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"change": make_value_setter(0, 0, 140)}, "impossible values"),
        ({"change": make_value_setter(5, 4, 9999), "bitmapPresent": 1}, "no value"),
        ({"latitudes": (34.1, 31.1)}, "lie between"),
        ({"latitudeOfLastGridPointInDegrees": 28}, "0.5° by 0.25°"),
        ({"alternativeRowScanning": 1}, "scanning mode 16"),
        ({"dataTime": 630}, "whole hour"),
    ],
)
def test_invalid_message_is_rejected(decoder, options, cause):
    with pytest.raises(GribError, match=cause):
        decode(decoder, make_message(**options))


def test_missing_values_elsewhere_and_other_fields_are_ignored(decoder):
    assert_decodes_correctly(
        decoder,
        make_message("2t") + make_message(change=make_value_setter(0, 0, 9999), bitmapPresent=1),
        LPMA,
    )


@pytest.mark.parametrize("hangs", [False, True])
def test_decoder_recovers_from_a_crash_or_a_hang(decoder, monkeypatch, hangs):
    assert_decodes_correctly(decoder, make_message(), LPMA)
    process = psutil.Process(decoder._worker.process.pid)
    process.suspend()
    with monkeypatch.context() as patch:
        if hangs:
            patch.setattr(decoder_module, "DECODE_TIMEOUT_S", 0.2)
        else:
            threading.Timer(0.1, process.kill).start()
        with pytest.raises(GribError, match="crashes or hangs"):
            decode(decoder, make_message())
    assert not process.is_running()
    assert_decodes_correctly(decoder, make_message(), LPMA)


def test_broken_installation_is_not_reported_as_a_bad_file(monkeypatch, tmp_path):
    (tmp_path / "eccodes.py").write_text("raise RuntimeError('Cannot find the ecCodes library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with GribDecoder() as decoder, pytest.raises(DecoderError, match="selfcheck"):
        decode(decoder, make_message())


ECMWF = {"centre": 98, "generatingProcessIdentifier": 161}
WITH_CLASS = ECMWF | {"setLocalDefinition": 1}


@pytest.mark.parametrize(
    ("keys", "model"),
    [
        ({}, "gfs"),
        (NCEP_EDITION_1, "gfs"),
        ({"generatingProcessIdentifier": 84}, "another model of NCEP (process 84)"),
        ({"productDefinitionTemplateNumber": 1, "perturbationNumber": 3}, "an ensemble of NCEP"),
        (ECMWF, "ifs"),
        (WITH_CLASS | {"marsClass": "od"}, "ifs"),
        (WITH_CLASS | {"marsClass": "ai"}, "ECMWF's AIFS"),
        (WITH_CLASS | {"marsClass": "ea"}, "ERA5"),
        (ECMWF | {"generatingProcessIdentifier": 4}, "another model of ECMWF"),
        ({"centre": 78}, "a model of Offenbach"),
        ({"centre": 4321}, "a model of centre 4321"),
    ],
)
def test_model_is_identified_from_the_header(decoder, keys, model):
    assert decode(decoder, make_message(**keys))[0].model.startswith(model)


def test_real_gfs_is_identified_after_repacking(decoder, real_data):
    positions = {"madeira-iberia": LPMA, "adriatic": (43.5, 16.3), "galicia-biscay": (43.4, -8.4)}
    for region, position in positions.items():
        for path in (real_data / "gfs/regional").glob(f"*.{region}.grib2"):
            fields = decoder.decode(path.read_bytes(), WIND_10M, stack_cell_points([find_cell(*position)]))
            assert {decoded.model for decoded in islice(fields, 4)} == {"gfs"}
