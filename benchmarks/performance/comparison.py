"""Interleaved measurements of two versions, and the table of their ratios."""

import time

from benchmarks.tables import format_table


def measure_interleaved(measure, subjects, min_round_count, min_duration_s):
    """Return a list of `measure(subject)` results for each of `subjects`, with the order reversed each round.

    A change in the machine's load then affects the subjects equally.
    """
    samples, order = [[] for _ in subjects], list(enumerate(subjects))
    deadline = time.monotonic() + min_duration_s
    while len(samples[0]) < min_round_count or time.monotonic() < deadline:
        for index, subject in order:
            samples[index].append(measure(subject))
        order.reverse()
    return samples


def format_ratios(heading, value_heading, columns, value_column):
    """Return a table with the current version's values in `value_column`, and a ratio for each of `columns`.

    `columns` maps each heading to the (release's value, current value) of each row, by row name.
    """
    rows = [
        [name, format_value(value), *(_format_ratio(column.get(name)) for column in columns.values())]
        for name, (_, value) in columns[value_column].items()
    ]
    return format_table([heading, value_heading, *columns], rows)


def format_value(value):
    return f"{value:,{'.0f' if value >= 100 else '.3g'}}"


def _format_ratio(values):
    return f"{values[1] / values[0]:.2f}" if values and values[0] else ""
