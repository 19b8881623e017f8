import csv
import io

from tests.api.harness import ApiHarness
from windvane.briefing.csv_export import encode_forecast_csv


def read_rows(response):
    return list(csv.reader(io.StringIO(encode_forecast_csv(response).decode())))


def test_new_hourly_field_gets_column_after_released_ones(tmp_path):
    response = ApiHarness(tmp_path).issue().get_forecast(hours=1)
    headers, cells = read_rows(response)
    response["hours"] = [{"p_shear": 0.25} | hour for hour in response["hours"]]
    assert read_rows(response) == [[*headers, "p_shear"], [*cells, "0.25"]]
