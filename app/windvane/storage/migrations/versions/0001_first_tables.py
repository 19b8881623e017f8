"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _create(name: str, *columns: sa.Column[Any], clustered: bool = False) -> None:
    icao = sa.Column("icao", sa.String(4), primary_key=True)
    op.create_table(name, icao, *columns, sqlite_with_rowid=not clustered)


def upgrade() -> None:
    _create(
        "airports",
        sa.Column("north_deg", sa.Double, nullable=False),
        sa.Column("west_deg", sa.Double, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("inputs_revision", sa.BigInteger, nullable=False),
        sa.Column("issued_inputs_revision", sa.BigInteger),
        sa.Column("issued_at", sa.BigInteger),
        sa.Column("tallied_until", sa.BigInteger),
        sa.Column("runways", sa.JSON),
        sa.Column("gfs_history_pct", sa.Integer),
        sa.Column("report_history_pct", sa.Integer),
    )
    _create(
        "gfs",
        sa.Column("cycle", sa.BigInteger, primary_key=True),
        sa.Column("north_deg", sa.Double, nullable=False),
        sa.Column("west_deg", sa.Double, nullable=False),
        sa.Column("last_lead", sa.Integer, nullable=False),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("steps", sa.LargeBinary, nullable=False),
        clustered=True,
    )
    _create(
        "grids",
        sa.Column("steps", sa.LargeBinary, nullable=False),
        sa.Column("hourly", sa.LargeBinary, nullable=False),
    )
    _create(
        "aloft",
        sa.Column("cycle", sa.BigInteger, nullable=False),
        sa.Column("levels_hpa", sa.JSON, nullable=False),
        sa.Column("steps", sa.LargeBinary, nullable=False),
    )
    _create(
        "reports",
        sa.Column("time", sa.BigInteger, primary_key=True),
        sa.Column("speed_ms", sa.Double),
        sa.Column("direction_deg_true", sa.Double),
        sa.Column("gust_ms", sa.Double),
        sa.Column("raw", sa.Text, nullable=False),
        sa.Column("corrected", sa.Boolean, nullable=False),
        clustered=True,
    )
    _create(
        "report_spans",
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("end", sa.BigInteger, nullable=False),
        clustered=True,
    )
    _create(
        "tafs",
        sa.Column("issued_at", sa.BigInteger, primary_key=True),
        sa.Column("taf", sa.LargeBinary, nullable=False),
    )
    _create(
        "forecasts",
        sa.Column("issued_at", sa.BigInteger, primary_key=True),
        sa.Column("cycle", sa.BigInteger, nullable=False),
        sa.Column("last_valid_time", sa.BigInteger, nullable=False),
        sa.Column("basis", sa.Text, nullable=False),
        sa.Column("models", sa.JSON, nullable=False),
        sa.Column("last_report_at", sa.BigInteger),
        sa.Column("persistence_speed_ms", sa.Double),
        sa.Column("persistence_direction_deg_true", sa.Double),
        sa.Column("reporting_hours", sa.Integer, nullable=False),
        sa.Column("hours", sa.LargeBinary, nullable=False),
    )
    _create(
        "tallies",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("sums", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "sources",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("succeeded_at", sa.BigInteger),
        sa.Column("failures", sa.BigInteger, nullable=False),
        sa.Column("problem", sa.Text),
    )
