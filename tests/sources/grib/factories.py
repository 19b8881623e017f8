"""GRIB messages written by ecCodes, whose values encode their position."""

from datetime import UTC, datetime

import eccodes
import numpy as np

CYCLE = datetime(2026, 3, 4, 6, tzinfo=UTC)


def compute_expected_wind(latitude, longitude):
    """Return a value that is unique within 5°, and the same at 180°E as at 180°W."""
    return np.asarray(latitude) % 5 * 8 + np.asarray(longitude) % 5 / 4 - 20


def make_message(
    name="10u", lead=3, latitudes=(34, 31), longitudes=(-18, -15), by_column=False, change=None, **keys
):
    """Encode a grid between the first and last `latitudes` and `longitudes`. `change` alters the values."""
    axes = [
        np.linspace(first, last, round(abs(last - first) * 4) + 1) for first, last in (latitudes, longitudes)
    ]
    values = compute_expected_wind(axes[0][:, None], axes[1][None, :]) * (1 if name == "10u" else -1)
    values = change(values) if change else values
    handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{keys.pop('edition', 2)}")
    header = {
        "centre": 7,
        "generatingProcessIdentifier": 96,
        "shortName": name,
        "dataDate": int(f"{CYCLE:%Y%m%d}"),
        "dataTime": CYCLE.hour * 100,
        "step": lead,
        "Nj": len(axes[0]),
        "Ni": len(axes[1]),
        "latitudeOfFirstGridPointInDegrees": latitudes[0],
        "latitudeOfLastGridPointInDegrees": latitudes[1],
        "longitudeOfFirstGridPointInDegrees": longitudes[0] % 360,
        "longitudeOfLastGridPointInDegrees": longitudes[1] % 360,
        "iDirectionIncrementInDegrees": 0.25,
        "jDirectionIncrementInDegrees": 0.25,
        "jScansPositively": int(latitudes[0] < latitudes[1]),
        "iScansNegatively": int(longitudes[0] > longitudes[1]),
        "jPointsAreConsecutive": int(by_column),
        "bitsPerValue": 16,
    }
    packing = keys.pop("packingType", None)
    for key, value in (header | keys).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, (values.T if by_column else values).ravel())
    if packing:
        eccodes.codes_set(handle, "packingType", packing)
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def make_wind_messages(lead=3, **options):
    return make_message("10u", lead, **options) + make_message("10v", lead, **options)


def find_section_offset(content, number):
    position = 16
    while content[position + 4] != number:
        position += int.from_bytes(content[position : position + 4])
    return position


def join_messages(first, second):
    """Return one message with both fields, as RAP and older GFS write u and v."""
    body = first[16:-4] + second[find_section_offset(second, 4) :]
    return first[:8] + (16 + len(body)).to_bytes(8) + body
