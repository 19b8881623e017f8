"""Defines the tables. A change here needs a migration in `migrations/versions`."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sa


class EpochSeconds(sa.TypeDecorator[datetime]):
    """Whole seconds since 1970, which mean the same in every database and time zone."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        """Convert a time to whole seconds since 1970 for storage."""
        return None if value is None else int(value.timestamp())

    def result_processor(
        self, dialect: sa.Dialect, coltype: object
    ) -> Callable[[int | None], datetime | None]:
        """Return the function that converts stored seconds back to a UTC time."""
        return _to_datetime


@lru_cache(maxsize=2000)
def _to_datetime(epoch_s: int | None) -> datetime | None:
    """Convert epoch seconds to UTC. It is cached, since cycle and issue times repeat across rows."""
    return None if epoch_s is None else datetime.fromtimestamp(epoch_s, UTC)


metadata = sa.MetaData()


def _define_airport_table(name: str, *columns: sa.Column[Any], clustered: bool = False) -> sa.Table:
    """Define a table keyed by ICAO code. `clustered` keeps an airport's rows adjacent, for one read."""
    icao = sa.Column("icao", sa.String(4), primary_key=True)
    return sa.Table(name, metadata, icao, *columns, sqlite_with_rowid=not clustered)


airports = _define_airport_table(
    "airports",
    # The north-west point of the grid cell. Cycles stored for another cell do not apply to this airport.
    sa.Column("north_deg", sa.Double, nullable=False),
    sa.Column("west_deg", sa.Double, nullable=False),
    # Incremented by every change that a response could show.
    sa.Column("revision", sa.BigInteger, nullable=False),
    # The forecast is out of date while these two differ.
    sa.Column("inputs_revision", sa.BigInteger, nullable=False),
    sa.Column("issued_inputs_revision", sa.BigInteger),
    sa.Column("issued_at", EpochSeconds),
    sa.Column("summed_until", EpochSeconds),
    sa.Column("runways", sa.JSON(none_as_null=True)),
    sa.Column("gfs_history_pct", sa.Integer),
    sa.Column("report_history_pct", sa.Integer),
)

# Each weather model's steps at each airport.
cycles = _define_airport_table(
    "cycles",
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("cycle", EpochSeconds, primary_key=True),
    sa.Column("north_deg", sa.Double, nullable=False),
    sa.Column("west_deg", sa.Double, nullable=False),
    sa.Column("last_lead", sa.Integer, nullable=False),
    sa.Column("layout", sa.Text, nullable=False),
    sa.Column("steps", sa.LargeBinary, nullable=False),
    clustered=True,
)

grids = _define_airport_table(
    "grids",
    sa.Column("steps", sa.LargeBinary, nullable=False),
    sa.Column("hourly", sa.LargeBinary, nullable=False),
)

# The input cache.
prepared = _define_airport_table(
    "prepared",
    sa.Column("part", sa.Text, primary_key=True),
    sa.Column("north_deg", sa.Double, nullable=False),
    sa.Column("west_deg", sa.Double, nullable=False),
    sa.Column("made_by", sa.Text, nullable=False),
    sa.Column("day", EpochSeconds, nullable=False),
    sa.Column("until", EpochSeconds, nullable=False),
    sa.Column("arrays", sa.LargeBinary, nullable=False),
)

aloft = _define_airport_table(
    "aloft",
    sa.Column("cycle", EpochSeconds, nullable=False),
    sa.Column("levels_hpa", sa.JSON, nullable=False),
    sa.Column("steps", sa.LargeBinary, nullable=False),
)


def _define_report_table(name: str, *extra_columns: sa.Column[Any]) -> sa.Table:
    return _define_airport_table(
        name,
        sa.Column("time", EpochSeconds, primary_key=True),
        sa.Column("speed_ms", sa.Double),
        sa.Column("direction_deg_true", sa.Double),
        sa.Column("gust_ms", sa.Double),
        sa.Column("raw", sa.Text, nullable=False),
        sa.Column("corrected", sa.Boolean, nullable=False),
        sa.Column("received_at", EpochSeconds),  # null where it is not known
        *extra_columns,
        clustered=True,
    )


reports = _define_report_table("reports")
# Reports that a later one of the same time replaced, for `issued_before`.
replaced_reports = _define_report_table(
    "replaced_reports", sa.Column("replaced_at", EpochSeconds, primary_key=True)
)

# The time spans that have been fetched. The gaps between them are fetched from the archive.
report_spans = _define_airport_table(
    "report_spans",
    sa.Column("start", EpochSeconds, primary_key=True),
    sa.Column("end", EpochSeconds, nullable=False),
    clustered=True,
)

tafs = _define_airport_table(
    "tafs",
    sa.Column("issued_at", EpochSeconds, primary_key=True),
    sa.Column("taf", sa.LargeBinary, nullable=False),
    sa.Column("received_at", EpochSeconds),
)

replaced_tafs = _define_airport_table(
    "replaced_tafs",
    sa.Column("issued_at", EpochSeconds, primary_key=True),
    sa.Column("taf", sa.LargeBinary, nullable=False),
    sa.Column("received_at", EpochSeconds),
    sa.Column("replaced_at", EpochSeconds, primary_key=True),
)

forecasts = _define_airport_table(
    "forecasts",
    sa.Column("issued_at", EpochSeconds, primary_key=True),
    sa.Column("cycle", EpochSeconds, nullable=False),
    sa.Column("last_valid_time", EpochSeconds, nullable=False),
    sa.Column("basis", sa.Text, nullable=False),
    sa.Column("models", sa.JSON, nullable=False),
    sa.Column("last_report_at", EpochSeconds),
    sa.Column("persistence_speed_ms", sa.Double),
    sa.Column("persistence_direction_deg_true", sa.Double),
    sa.Column("reporting_hours", sa.Integer, nullable=False),  # a bit for each UTC hour
    sa.Column("hours", sa.LargeBinary, nullable=False),
    sa.Column("further_models", sa.JSON),  # [cycle in seconds since 1970, weight] by name
)

daily_sums = _define_airport_table(
    "daily_sums",
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("sums", sa.LargeBinary, nullable=False),
)

# The status of each job.
sources = sa.Table(
    "sources",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("succeeded_at", EpochSeconds),
    sa.Column("failures", sa.BigInteger, nullable=False),
    sa.Column("problem", sa.Text),
)

# Each version of the settings that a response depends on, such as an airport's limits.
versions = sa.Table(
    "versions",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("since", EpochSeconds, primary_key=True),
    sa.Column("content", sa.Text, nullable=False),
)

# The last valid version of the watched schedule: one row.
schedule = sa.Table(
    "schedule",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("changed_at", EpochSeconds, nullable=False),
    sa.Column("airports", sa.JSON, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sa.Column("flights", sa.Text, nullable=False),
    sa.Column("settings_digest", sa.Text),
)

# The rows, problems and states of each version of the schedule, and its changes, which last no time.
schedule_history = sa.Table(
    "schedule_history",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("since", EpochSeconds, primary_key=True),
    sa.Column("until", EpochSeconds),  # null while it is in force
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("content", sa.Text, nullable=False),
    sa.Index("ix_schedule_history_interval", "until", "since", "kind"),
)

# The risk of each watched flight or airport at its last evaluation, and its last change.
risks = sa.Table(
    "risks",
    metadata,
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("content", sa.Text, nullable=False),
)

# Each change of those risks, for `issued_before`.
risk_changes = sa.Table(
    "risk_changes",
    metadata,
    sa.Column("time", EpochSeconds, primary_key=True),
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("content", sa.Text, nullable=False),
)

# The notification state of each destination and subject.
told = sa.Table(
    "told",
    metadata,
    sa.Column("destination", sa.Text, primary_key=True),
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("content", sa.Text, nullable=False),
)

# The outbox, and the record of what was sent.
alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("created_at", EpochSeconds, nullable=False, index=True),
    sa.Column("destination", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("sent_at", EpochSeconds),
    sa.Column("problem", sa.Text),
    sa.Column("receiver", sa.Text),  # its name at that time
    sa.Column("closed_at", EpochSeconds, index=True),  # null while the alert is in force
    sa.Column("delivered_targets", sa.Text, index=True),  # their digests, while other targets are retried
)

# The identity of each receiver. `key` is the `destination` of the tables above.
receivers = sa.Table(
    "receivers",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("url_digest", sa.Text, nullable=False),
    sa.Column("scheme", sa.Text, nullable=False),
    sa.Column("filter_digest", sa.Text, nullable=False),
)

# When the risks were last evaluated: one row, by which a gap is detected.
last_evaluation = sa.Table(
    "last_evaluation", metadata, sa.Column("time", EpochSeconds, primary_key=True, autoincrement=False)
)
