import json

from sqlalchemy import delete, insert, select

from windvane.alerts import states
from windvane.settings.schema import Settings
from windvane.storage.database import open_database
from windvane.storage.tables import risks, told

# In the format of release b7f7a10.
RISK_JSON = (
    '{"level":"high","places":{"LPPT":["high",0.75,{"report":1,"taf":2}]},"row":3,"last_change":'
    '{"time":"2026-03-04T10:30:00Z","previous_level":"low","previous_chance":0.01,"causes":["report"]}}'
)
NOTIFICATION_JSON = (
    '{"level":"high","time":"2026-03-04T10:30:00Z","icao":"LPPT","chance":0.75,"levels":{"LPPT":"high"},'
    '"below_since":"2026-03-04T11:00:00Z","passed_since":"2026-03-04T12:00:00Z"}'
)


def test_states_round_trip_with_released_json_keys(tmp_path):
    engine = open_database(Settings(data_dir=tmp_path))
    with engine.begin() as connection:
        connection.execute(insert(risks).values(subject="LPPT", content=RISK_JSON))
        connection.execute(insert(told).values(destination="key", subject="LPPT", content=NOTIFICATION_JSON))
        risk_states = states.read_risk_states(connection)
        notifications = states.read_notification_states(connection)
        for table in risks, told:
            connection.execute(delete(table))
        states.save_risk_states(connection, risk_states)
        states.save_notification_states(connection, notifications)
        assert json.loads(connection.scalar(select(risks.c.content))).items() >= json.loads(RISK_JSON).items()
        stored = json.loads(connection.scalar(select(told.c.content)))
        assert stored.items() >= json.loads(NOTIFICATION_JSON).items()
    engine.dispose()
    assert risk_states["LPPT"].last_change.previous_probability == 0.01
    assert notifications["key", "LPPT"].resolved_since.hour == 12
