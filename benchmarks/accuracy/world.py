"""The world benchmark: the wind at 57 test airports, and the risk level beside the TAF at 16 of them."""

from benchmarks.accuracy import wide
from benchmarks.tables import format_table

GROUP_TITLES = {
    "north": "North, 23 airports",
    "south": "South, 8 airports",
    "taf": "US with TAFs, 16 airports",
    "tropics": "Tropics, 10 airports",
}
BANDS = wide.BANDS[:3]
RISK_HEADER = [
    *(
        "Limit",
        "Ahead",
        "Windows over",
        "TAF: missed",
        "Windvane: `low`",
        "TAF: warned",
        "Windvane: not `low`",
    ),
    *("`high` was right", "Brier skill"),
]
RISK_KEYS = ("taf_missed", "false_low", "taf_warned", "not_low", "high_right", "brier_skill")


def build_tables(runner, pool):
    wide.run_hindcasts(runner, pool, "world", hour_count=24)
    directories = runner.data_directory / "world", runner.work_directory / "world"
    yield from wide.format_scores(
        "world", runner.run_scorer("score_wide.py", *directories), GROUP_TITLES, BANDS
    )
    by_event = runner.run_scorer("score_risk.py", *directories)
    rows = [
        [
            title,
            horizon,
            f"{scores['windows_over']:,}",
            *(f"{scores[f'{key}_pct']:.1f}%" for key in RISK_KEYS),
        ]
        for event, title in wide.EVENTS.items()
        for horizon, scores in by_event[event].items()
    ]
    yield "risk level", format_table(RISK_HEADER, rows)
