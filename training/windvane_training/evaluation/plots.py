"""The figures that reports share. None uses pyplot, so none needs a display."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from windvane.aviation.wind_coding import TARGET_HIT_RATE
from windvane.domain.records import Floats
from windvane.domain.wind import compute_direction, compute_speed

WIDTH_IN = 9.0
ROSE_SECTORS = 12  # each holds three of a report's tens of degrees
ROSE_SPEEDS_MS = (0.5, 2, 4, 6, 9, 12, np.inf)

MIN_BIN_CASES = 30


def create_panels(rows: int, columns: int, height_in: float, **options: Any) -> tuple[Figure, list[Any]]:
    """Create a figure with rows of `height_in` inches, and return it with its axes in row order."""
    figure = Figure((WIDTH_IN, rows * height_in), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def create_grid(count: int, height_in: float, **options: Any) -> tuple[Figure, list[Any]]:
    """Create a figure with exactly `count` panels, at most four in a row."""
    columns = min(4, count)
    figure, axes = create_panels(-(-count // columns), columns, height_in, **options)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def plot_lines(frames: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot a panel for each frame, labelled by its key, with a line for each column along the index."""
    figure, axes = create_panels(1, len(frames), 3.2)
    for panel, (metric, frame) in zip(axes, frames.items(), strict=True):
        for name, values in frame.items():
            panel.plot(frame.index, values, marker="o", markersize=3, label=name)
        panel.set(xlabel=frame.index.name, ylabel=metric)
        panel.grid(alpha=0.3)
    axes[0].legend(fontsize="small")
    return figure


def compute_rose_percentages(uv_ms: Floats) -> Floats:
    """Return the percentage of winds by (speed class, sector from north). Calms are in no class."""
    finite = uv_ms[np.isfinite(uv_ms).all(axis=-1)]
    sector = (compute_direction(finite) / 360 * ROSE_SECTORS + 0.5) % ROSE_SECTORS
    counts = np.histogram2d(compute_speed(finite), sector, (ROSE_SPEEDS_MS, np.arange(ROSE_SECTORS + 1)))[0]
    return 100 * counts / max(len(finite), 1)


def plot_wind_roses(winds_uv_ms: Mapping[str, Floats]) -> Figure:
    """Plot a rose for each title, on a common scale, pointing to where the wind comes from."""
    figure, axes = create_grid(len(winds_uv_ms), 2.8, subplot_kw={"projection": "polar"})
    roses = {title: compute_rose_percentages(uv) for title, uv in winds_uv_ms.items()}
    max_pct = max(1, *(percentages.sum(axis=0).max() for percentages in roses.values()))
    for panel, (title, percentages) in zip(axes, roses.items(), strict=True):
        _draw_rose(panel, percentages, max_pct)
        panel.set_title(title, fontsize="medium")
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), fontsize="small")
    return figure


def _draw_rose(panel: Any, percentages: Floats, max_pct: float) -> None:
    width = 2 * np.pi / ROSE_SECTORS
    colours = colormaps["viridis"](np.linspace(0, 1, len(percentages)))
    inner = percentages.cumsum(axis=0) - percentages
    for min_ms, pct, start, colour in zip(ROSE_SPEEDS_MS, percentages, inner, colours, strict=False):
        label = f"from {min_ms:g} m/s"
        panel.bar(width * np.arange(ROSE_SECTORS), pct, 0.9 * width, start, color=colour, label=label)
    panel.set(theta_zero_location="N", theta_direction=-1, ylim=(0, max_pct))
    panel.set_thetagrids([0, 90, 180, 270], list("NESW"))
    panel.yaxis.set_major_formatter("{x:g}%")
    panel.yaxis.set_major_locator(MaxNLocator(3))
    panel.tick_params(labelsize="x-small", pad=0)


def plot_reliability(forecasters: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot the observed against the forecast probability of a direction within 20°, in bins of 0.1."""
    figure = Figure((5, 4.5), layout="constrained")
    panel = figure.subplots()
    panel.axline((0, 0), slope=1, color="grey", linewidth=1)
    panel.axvline(TARGET_HIT_RATE, color="grey", linestyle=":", label="the flag is raised")
    for name, cases in forecasters.items():
        pairs = pd.DataFrame({"forecast": cases.p_hit, "observed": cases.within_20deg_pct / 100}).dropna()
        bins = pairs.groupby((pairs.forecast * 10).clip(upper=9).astype(int))
        means = bins.mean()[bins.size() >= MIN_BIN_CASES]
        panel.plot(means.forecast, means.observed, marker="o", label=name)
    panel.set(xlabel="Stated chance", ylabel="Share within 20°", xlim=(0, 1), ylim=(0, 1))
    panel.legend(fontsize="small")
    return figure
