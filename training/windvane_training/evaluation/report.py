"""One self-contained HTML report: sections of prose, tables and figures."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

REPORT_FILE = "report.html"
SCORES_FILE = "scores.json"


@dataclass(frozen=True, slots=True)
class Table:
    caption: str
    frame: pd.DataFrame
    """Its index gives the row headers."""
    decimals: int = 2

    @property
    def header(self) -> list[str]:
        corner = [str(name or "") for name in self.frame.index.names]
        return corner + [" ".join(_format_labels(column)) for column in self.frame.columns]

    @property
    def rows(self) -> list[tuple[list[str], list[str]]]:
        """The index labels and the formatted cells of each row."""
        return [
            (_format_labels(key), [self._format_cell(value) for value in row])
            for key, *row in self.frame.itertuples()
        ]

    def _format_cell(self, value: Any) -> str:
        if pd.isna(value):
            return "–"
        return f"{value:,.{self.decimals}f}" if isinstance(value, float) else str(value)


@dataclass(frozen=True, slots=True)
class Plot:
    caption: str
    figure: Figure

    @property
    def data_url(self) -> str:
        """The figure as a PNG in a `data:` URL."""
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=110)
        return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    parts: Sequence[str | Table | Plot]
    """A string is a paragraph of plain text."""


def write_report(path: Path, title: str, sections: Sequence[Section]) -> None:
    """Render `sections` as one HTML page at `path`."""
    loader = PackageLoader(__package__, ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html").render(title=title, sections=sections)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def write_study(directory: Path, title: str, sections: Sequence[Section], scores: Mapping[str, Any]) -> Path:
    """Write a study's report and scores, and return the report's path. A frame becomes a list of rows."""
    write_report(directory / REPORT_FILE, title, sections)
    scores_json = json.dumps(scores, indent=1, default=_to_records)
    (directory / SCORES_FILE).write_text(scores_json + "\n", encoding="utf-8")
    return directory / REPORT_FILE


def _format_labels(key: Any) -> list[str]:
    """Return the parts of an index or column `key` as strings."""
    return [str(part) for part in (key if isinstance(key, tuple) else [key])]


def _to_records(frame: pd.DataFrame) -> Any:
    """Convert `frame`, with its index, to a list of JSON-compatible rows."""
    return json.loads(frame.reset_index().to_json(orient="records", double_precision=4, date_format="iso"))
