"""The collection on disk: GFS and reports in a database like the service's, and ERA5 files by box."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import SecretStr
from sqlalchemy import Engine

from windvane.domain.times import DAY
from windvane.domain.weather_models import GFS_SPACING_DEG, Cell
from windvane.settings.schema import Settings
from windvane.storage.database import get_database_url, open_database

# A month of ERA5's 10 m wind is 2.6 MB in a box of this side.
MAX_SIDE_DEG = 5

SURFACE_DIRECTORY = "era5-surface"


class Box(NamedTuple):
    north: float
    west: float
    south: float
    east: float

    @classmethod
    def from_cell(cls, cell: Cell) -> Self:
        return cls(*cell.points[0], *cell.points[-1])

    def merge(self, other: "Box") -> "Box":
        """Return the smallest box that contains this one and `other`."""
        north, east = max(self.north, other.north), max(self.east, other.east)
        return Box(north, min(self.west, other.west), min(self.south, other.south), east)

    def contains(self, other: "Box") -> bool:
        return self.merge(other) == self

    def align_to_grid(self) -> "Box":
        """Round the edges outward to the GFS grid: the CDS interpolates to a grid from the box's corner."""
        roundings = zip((math.ceil, math.floor, math.floor, math.ceil), self, strict=True)
        return Box(*(rounding(edge / GFS_SPACING_DEG) * GFS_SPACING_DEG for rounding, edge in roundings))

    def expand(self, margin_deg: float) -> "Box":
        north, south = min(90, self.north + margin_deg), max(-90, self.south - margin_deg)
        return Box(north, self.west - margin_deg, south, self.east + margin_deg)


def merge_boxes(boxes: Iterable[Box]) -> list[Box]:
    """Merge nearby boxes, up to `MAX_SIDE_DEG` on a side, so that their airports share a request."""
    merged: list[Box] = []
    for box in sorted(set(boxes)):
        for index, union in enumerate(box.merge(other) for other in merged):
            if max(union.north - union.south, union.east - union.west) <= MAX_SIDE_DEG:
                merged[index] = union
                break
        else:
            merged.append(box)
    return merged


@dataclass(frozen=True, slots=True)
class Era5File:
    """A file's area and days. Its name encodes them, so missing days are found without opening it."""

    box: Box
    first: date
    last: date

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Parse the days and the box from the file's name."""
        first, last, *edges = path.stem.split("_")
        return cls(Box(*map(float, edges)), date.fromisoformat(first), date.fromisoformat(last))

    @property
    def days(self) -> list[date]:
        return [self.first + n * DAY for n in range((self.last - self.first).days + 1)]

    @property
    def name(self) -> str:
        return f"{self.first}_{self.last}_{'_'.join(f'{edge:g}' for edge in self.box)}.nc"


def get_collection_directory(settings: Settings) -> Path:
    return settings.data_dir / "collected"


def get_collection_settings(settings: Settings) -> Settings:
    """Return settings for the collection's own database, since the service's has a bounded size."""
    directory = get_collection_directory(settings)
    return settings.model_copy(update={"data_dir": directory, "database_url": SecretStr("")})


def list_era5_files(settings: Settings, kind: str, box: Box) -> dict[Path, Era5File]:
    """Return the files in the collection's subdirectory `kind` that cover `box`, oldest first."""
    paths = sorted(get_collection_directory(settings).glob(f"{kind}/????-??-??_????-??-??_*_*_*_*.nc"))
    return {path: file for path in paths if (file := Era5File.from_path(path)).box.contains(box)}


@contextmanager
def open_existing_databases(settings: Settings) -> Iterator[list[Engine]]:
    """Open the collection's database and the service's, without creating either."""
    with ExitStack() as stack:
        engines = []
        for database_settings in (get_collection_settings(settings), settings):
            url = get_database_url(database_settings)
            if url.drivername != "sqlite" or Path(str(url.database)).exists():
                engines.append(open_database(database_settings))
                stack.callback(engines[-1].dispose)
        yield engines
