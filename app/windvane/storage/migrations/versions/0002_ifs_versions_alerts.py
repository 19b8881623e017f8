"""A second weather model, what was known when, and alerts. No stored row is changed."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.rename_table("tallies", "daily_sums")
    op.alter_column("airports", "tallied_until", new_column_name="summed_until")
    op.create_table(
        "ifs",
        sa.Column("icao", sa.String(4), primary_key=True),
        sa.Column("cycle", sa.BigInteger, primary_key=True),
        sa.Column("north_deg", sa.Double, nullable=False),
        sa.Column("west_deg", sa.Double, nullable=False),
        sa.Column("last_lead", sa.Integer, nullable=False),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("steps", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "prepared",
        sa.Column("icao", sa.String(4), primary_key=True),
        sa.Column("part", sa.Text, primary_key=True),
        sa.Column("north_deg", sa.Double, nullable=False),
        sa.Column("west_deg", sa.Double, nullable=False),
        sa.Column("made_by", sa.Text, nullable=False),
        sa.Column("day", sa.BigInteger, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
        sa.Column("arrays", sa.LargeBinary, nullable=False),
    )
    op.add_column("forecasts", sa.Column("ifs_cycle", sa.BigInteger))
    op.add_column("reports", sa.Column("received_at", sa.BigInteger))
    op.add_column("tafs", sa.Column("received_at", sa.BigInteger))
    op.create_table(
        "replaced_reports",
        sa.Column("icao", sa.String(4), primary_key=True),
        sa.Column("time", sa.BigInteger, primary_key=True),
        sa.Column("speed_ms", sa.Double),
        sa.Column("direction_deg_true", sa.Double),
        sa.Column("gust_ms", sa.Double),
        sa.Column("raw", sa.Text, nullable=False),
        sa.Column("corrected", sa.Boolean, nullable=False),
        sa.Column("received_at", sa.BigInteger),
        sa.Column("replaced_at", sa.BigInteger, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "replaced_tafs",
        sa.Column("icao", sa.String(4), primary_key=True),
        sa.Column("issued_at", sa.BigInteger, primary_key=True),
        sa.Column("taf", sa.LargeBinary, nullable=False),
        sa.Column("received_at", sa.BigInteger),
        sa.Column("replaced_at", sa.BigInteger, primary_key=True),
    )
    op.create_table(
        "versions",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("since", sa.BigInteger, primary_key=True),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "schedule",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("changed_at", sa.BigInteger, nullable=False),
        sa.Column("airports", sa.JSON, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("flights", sa.Text, nullable=False),
    )
    op.create_table(
        "risks",
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "told",
        sa.Column("destination", sa.Text, primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "alerts",
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("destination", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("sent_at", sa.BigInteger),
        sa.Column("problem", sa.Text),
    )
