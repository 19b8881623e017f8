import json

import numpy as np
import pandas as pd

from windvane.domain.wind import compute_vector
from windvane_training.evaluation.plots import compute_rose_percentages, plot_lines, plot_wind_roses
from windvane_training.evaluation.report import Plot, Section, Table, write_study


def test_report_embeds_its_figures_and_escapes_text(tmp_path):
    frame = pd.DataFrame({"MAE": [0.1234, np.nan], "cases": [7, 8]}, pd.Index(["<i>", "b"], name="model"))
    parts = [
        "<script>",
        Table("Errors", frame, decimals=3),
        Plot("Roses", plot_wind_roses({"A": compute_vector([5, 7], [90, 360])})),
        Plot("Lines", plot_lines({"MAE": frame})),
    ]
    page = write_study(tmp_path, "<b>", [Section("One", parts)], {"errors": frame}).read_text("utf-8")

    assert not any(tag in page for tag in ("<script>", "<i>", "<b>"))
    assert "<td>0.123</td><td>7</td>" in page
    assert "<td>–</td>" in page
    assert page.count('src="data:image/png') == page.count("src=") == 2
    assert json.loads((tmp_path / "scores.json").read_text())["errors"] == [
        {"model": "<i>", "MAE": 0.1234, "cases": 7},
        {"model": "b", "MAE": None, "cases": 8},
    ]


def test_wind_rose_bins_by_source_direction_and_excludes_calms():
    percentages = compute_rose_percentages(compute_vector([5, 5, 20, 0, np.nan], [350, 10, 90, 0, 0]))
    assert (percentages[2, 0], percentages[-1, 3], percentages.sum()) == (50, 25, 75)
