"""Any number of weather models, and the tables of flights and alerts that go with this release."""

import json
from contextlib import suppress
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Apply each change in turn."""
    _name_receivers()
    _merge_cycle_tables()
    _key_forecast_models_by_name()
    _add_schedule_history()


def _add_schedule_history() -> None:
    """Add the table of the schedule's versions, and turn the stored flights into rows, with the same ids.

    A row without a day now repeats daily. `settings_digest` stays null, so the job reads the file again.
    """
    op.create_table(
        "schedule_history",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("since", sa.BigInteger, primary_key=True),
        sa.Column("until", sa.BigInteger),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_index("ix_schedule_history_interval", "schedule_history", ["until", "since", "kind"])
    op.add_column("schedule", sa.Column("settings_digest", sa.Text))
    connection, daily = op.get_bind(), [[1, 2, 3, 4, 5, 6, 7], "", ""]
    try:
        old = json.loads(connection.scalar(sa.text("SELECT flights FROM schedule")))
        rows = [
            {
                "key": item["id"],
                "row": {"plan": item["flight"], "recurrence": None if item["has_day"] else daily},
            }
            for item in sorted(old["flights"], key=lambda item: item["id"])
        ]
        new = json.dumps({"rows": rows, "bad_rows": old["bad_rows"]})
    except (ValueError, KeyError, TypeError):  # There is no schedule, or a corrupt one that the job replaces.
        return
    connection.execute(sa.text("UPDATE schedule SET flights = :flights"), {"flights": new})


def _key_forecast_models_by_name() -> None:
    """Replace each forecast's `ifs_cycle` by an entry in `further_models`, with an unknown weight."""
    op.add_column("forecasts", sa.Column("further_models", sa.JSON))
    connection, entry = op.get_bind(), """'{"ifs": [' || ifs_cycle || ', null]}'"""
    entry = f"CAST({entry} AS JSON)" if connection.dialect.name == "postgresql" else entry
    update = f"UPDATE forecasts SET further_models = {entry} WHERE icao = :icao AND ifs_cycle IS NOT NULL"
    for icao in connection.scalars(sa.text("SELECT icao FROM airports")).all():
        connection.execute(sa.text(update), {"icao": icao})
    op.drop_column("forecasts", "ifs_cycle")


def _merge_cycle_tables() -> None:
    """Move the rows of `gfs` and `ifs`, unchanged, into one table that is keyed by model."""
    op.create_table(
        "cycles",
        sa.Column("icao", sa.String(4), primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("cycle", sa.BigInteger, primary_key=True),
        sa.Column("north_deg", sa.Double, nullable=False),
        sa.Column("west_deg", sa.Double, nullable=False),
        sa.Column("last_lead", sa.Integer, nullable=False),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("steps", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    connection, columns = op.get_bind(), "icao, cycle, north_deg, west_deg, last_lead, layout, steps"
    for model in ("gfs", "ifs"):
        airport_rows = f"FROM {model} WHERE icao = :icao"
        copy_rows = f"INSERT INTO cycles (model, {columns}) SELECT '{model}', {columns} {airport_rows}"
        # One airport at a time, so that no statement times out and SQLite reuses the freed pages.
        for icao in connection.scalars(sa.text(f"SELECT DISTINCT icao FROM {model}")).all():
            connection.execute(sa.text(copy_rows), {"icao": icao})
            connection.execute(sa.text(f"DELETE {airport_rows}"), {"icao": icao})
        op.drop_table(model)


def _name_receivers() -> None:
    """Give each alert its receiver's default name and the time at which it ceased to be in force."""
    op.create_table(
        "receivers",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("url_digest", sa.Text, nullable=False),
        sa.Column("scheme", sa.Text, nullable=False),
        sa.Column("filter_digest", sa.Text, nullable=False),
    )
    op.create_table(
        "last_evaluation", sa.Column("time", sa.BigInteger, primary_key=True, autoincrement=False)
    )
    changes = op.create_table(
        "risk_changes",
        sa.Column("time", sa.BigInteger, primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("content", sa.Text, nullable=False),
    )
    for subject, content in op.get_bind().execute(sa.text("SELECT subject, content FROM risks")).all():
        with suppress(ValueError, LookupError, TypeError):  # no change yet, or a corrupt row
            change = json.loads(content)["last_change"]
            time_s = int(datetime.fromisoformat(change["time"]).timestamp())
            op.bulk_insert(changes, [{"time": time_s, "subject": subject, "content": json.dumps(change)}])
    op.add_column("alerts", sa.Column("receiver", sa.Text))
    op.add_column("alerts", sa.Column("closed_at", sa.BigInteger))
    op.add_column("alerts", sa.Column("delivered_targets", sa.Text))
    op.create_index("ix_alerts_delivered_targets", "alerts", ["delivered_targets"])
    name = "'receiver-' || substr(destination, 1, 4)"
    op.execute(f"INSERT INTO receivers SELECT DISTINCT destination, 0, {name}, destination, '', '' FROM told")
    # The end of an earlier alert is taken as the next alert of its subject. The job closes the latest ones.
    op.create_index("ix_alerts_key", "alerts", ["destination", "subject", "number"])
    op.execute(
        f"UPDATE alerts SET receiver = {name}, closed_at = CASE "
        """WHEN body LIKE '{"type":"risk.raised"%' OR body LIKE '{"type":"service.late"%' """
        "THEN (SELECT later.created_at FROM alerts AS later WHERE later.destination = alerts.destination "
        "AND later.subject = alerts.subject AND later.number > alerts.number ORDER BY later.number LIMIT 1) "
        "ELSE created_at END"
    )
    op.drop_index("ix_alerts_key", "alerts")
    op.create_index("ix_alerts_closed_at", "alerts", ["closed_at"])
