"""Parse a user's CSV or JSON table, whatever its encoding, separator and title lines."""

import csv
import gzip
import io
import json
import re
import zlib
from array import array
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from windvane.domain.errors import UserFileError
from windvane.readers.layouts import Layout, normalize_heading
from windvane.readers.table import Table

MAX_BYTES, MAX_ROWS = 200_000_000, 10_000_000
MAX_HEADER_LINE = 50
SEPARATORS = ",;\t|"
MAX_SKIPPED_LINES = 100_000
MAX_NESTING_CHECKS = 2000
QUOTING_HINT = "a decimal comma or a list needs quotes"

Rows = Iterator[tuple[int, Sequence[str]]]


class NoHeaderError(UserFileError):
    pass


class TooLargeError(UserFileError):
    pass


class BadLineError(UserFileError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def read_content(path: Path) -> bytes:
    """Return the file's content as UTF-8, decompressed if gzipped, or raise `UserFileError`."""
    try:
        with path.open("rb") as file:
            return as_utf8(file.read(MAX_BYTES + 1), str(path), MAX_BYTES)
    except OSError as error:
        raise UserFileError(f"Cannot read {path}: {error.strerror}.") from None


def as_utf8(data: bytes, source: str, max_bytes: int) -> bytes:
    """Convert `data` in UTF-8, -16 or -32, gzipped or not, to UTF-8.

    Our fields are ASCII, so legacy code pages lose nothing.
    """
    try:
        if data.startswith(b"\x1f\x8b") and len(data) <= max_bytes:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserFileError(f"Cannot read {source}: {error}.") from None
    if len(data) > max_bytes:
        raise TooLargeError(f"{source} is over the limit of {max_bytes / 1e6:g} MB.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserFileError(f"{source} is a workbook or a zip archive: save the table as CSV.")
    if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
        data = data.decode(encoding, errors="replace").encode()
    data = data.replace(b"\xef\xbb\xbf", b"").rstrip(b"\x1a\0")
    if data[:1000].count(0) > 10:
        raise UserFileError(f"{source} is not text: save the table as CSV.")
    if not data or data.isspace():
        raise UserFileError(f"{source} is empty.")
    return data


def read_table(path: Path, layouts: Collection[Layout]) -> Table:
    return parse_table(read_content(path), str(path), layouts)


def iter_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", "replace")


def parse_table(
    content: bytes,
    source: str,
    layouts: Collection[Layout],
    max_rows: int = MAX_ROWS,
    *,
    is_hand_typed: bool = False,
) -> Table:
    """Parse `content` with the first of `layouts` whose markers the header has, or else the last.

    A short last row is complete if `is_hand_typed`, and otherwise counts as a truncated download.
    """
    if re.match(rb'\s*(\[\s*[{\]]|\{\s*")', content):
        table, rows = _parse_json(content, source, layouts)
    else:
        table, rows = _parse_csv(content, source, layouts, is_hand_typed)
    # Cells repeat, and sharing them saves most of the memory.
    intern, cells, lines = lru_cache(16_384)(str.strip), list[str](), array("q")
    for line, row in islice(rows, max_rows + 1):
        lines.append(line)
        cells += map(intern, row)
    if len(lines) + len(table.skipped_lines) > max_rows:
        raise TooLargeError(f"{source} is over the limit of {max_rows:,} rows.")
    table.line_numbers = lines
    for index, column in enumerate(table.column_indices):
        table.cells[column] = cells[index :: len(table.column_indices)]
        if pattern := table.layout.value_patterns.get(column):
            extract_value = lru_cache(16_384)(partial(re.compile(f"(?s)^(?:{pattern})$").sub, r"\1", count=1))
            table.cells[column] = list(map(extract_value, table.cells[column]))
    if table.layout.preamble and "utcoffset" in normalize_heading(table.title):
        preamble = parse_table(table.title.encode(), source, [table.layout.preamble])
        for column, values in preamble.cells.items():
            by_location = dict(zip(preamble.get_cells("location"), values, strict=True))
            table.cells[column] = [by_location.get(location, "") for location in table.get_cells("location")]
    return table


def _match_layout(header: Sequence[str], source: str, layouts: Collection[Layout]) -> tuple[Table, list[str]]:
    """Return an empty table for `header`, and the required columns that are missing."""
    names = {normalize_heading(heading): index for index, heading in enumerate(header)}
    layout = next((entry for entry in layouts if names.keys() & entry.markers.split()), [*layouts][-1])
    matches = {column: [n for n in aliases if n in names] for column, aliases in layout.columns.items()}
    indices = {column: names[aliases[0]] for column, aliases in matches.items() if aliases}
    missing = [either.split("|")[0] for either in layout.required if not indices.keys() & either.split("|")]
    return Table(source, layout, header, indices), missing


def _parse_csv(
    content: bytes, source: str, layouts: Collection[Layout], is_hand_typed: bool
) -> tuple[Table, Rows]:
    """Find the header: the first line with the required columns, and more columns than a title may match."""
    top = [line[:50_000] for line in islice(iter_lines(content), MAX_HEADER_LINE)]
    fewest_missing, nearest = _match_layout([], source, layouts)[1], ""
    for number, line in enumerate(top):
        splits = {s: next(csv.reader([line], delimiter=s, skipinitialspace=True)) for s in SEPARATORS}
        separator = max(splits, key=lambda s: len(splits[s]))
        header, skip = splits[separator], number + 1
        for pattern, implied in filter(None, (layout.headerless for layout in layouts)):
            if re.fullmatch(pattern, ",".join(map(str.strip, header))):
                header, skip = implied.split(","), number
        table, missing = _match_layout(header, source, layouts)
        if not missing and len(set(table.column_indices.values())) + len(table.list_unused_headings()) > 1:
            names = [normalize_heading(heading) for heading in header]
            for index in table.column_indices.values():
                if names.count(names[index]) > 1:
                    raise UserFileError(f"{source} has two columns named {header[index][:40]!r}: remove one.")
            table.header_line, table.title = skip, "".join(top[:number])
            return table, _iter_csv_rows(table, content, separator, is_hand_typed)
        if 0 < len(missing) < len(fewest_missing):
            fewest_missing, nearest = missing, f" The nearest is {line.strip()[:200]!r}."
    raise NoHeaderError(f"{source} has no header with a column named {' or '.join(fewest_missing)}.{nearest}")


def _iter_csv_rows(table: Table, content: bytes, separator: str, is_hand_typed: bool) -> Rows:
    """Yield each row's line number and used cells, skipping empty rows, comments and repeated headers."""
    lines = islice(iter_lines(content), table.header_line, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    pick, width, heading = itemgetter(*table.column_indices.values(), 0), len(table.header), table.header[0]
    last_line = max(content.count(b"\n"), content.count(b"\r")) + 1
    line, is_in_table, may_be_short = table.header_line, True, is_hand_typed
    try:
        for row in reader:
            line = table.header_line + reader.line_num
            first = row[0] if row else ""
            if not is_in_table or len(row) != width or first[:1] in " #" or first == heading:
                is_comment = first.startswith("#") and not (is_hand_typed and len(row) > 2)
                if is_comment or not "".join(row).strip():
                    continue
                # Joined files repeat the header, and Open-Meteo has a block of days under another.
                if heading and first == heading and (is_in_table := row == table.header):
                    continue
                faults = {
                    "stands under another header": not is_in_table,
                    "starts with #": first.startswith("#"),
                    "is cut off": len(row) < width and line == last_line and not may_be_short,
                    f"has {len(row)} cells, not {width}; {QUOTING_HINT}": "".join(row[width:]).strip(),
                }
                if reason := next(filter(faults.get, faults), None):
                    table.skipped_lines[line] = reason
                    if len(table.skipped_lines) > MAX_SKIPPED_LINES:
                        raise UserFileError(f"{table.source}: line {line} {reason}.")
                    continue
                may_be_short |= len(row) < width
                if is_hand_typed and len(row) > width:
                    table.overlong_lines.add(line)
                row += [""] * (width - len(row))
            yield line, pick(row)[:-1]
    except csv.Error as error:
        cause = "a cell is too long" if "limit" in str(error) else "a quotation mark is out of place"
        raise BadLineError(f"{table.source}, line {line + 1}: {cause}.", line + 1) from None


def _parse_json(content: bytes, source: str, layouts: Collection[Layout]) -> tuple[Table, Rows]:
    """Parse a list of objects, an object with such a list under `data` or `flights`, or JSON Lines."""
    text, index, records = content.decode(errors="replace"), 0, list[Any]()
    decoder, start = json.JSONDecoder(), re.compile(r"\S")
    try:
        while match := start.search(text, index):
            document, index = decoder.raw_decode(text, match.start())
            if isinstance(document, dict):
                document = document.get("data", document.get("flights", [document]))
            records += document if isinstance(document, list) else [document]
    except (ValueError, RecursionError) as error:
        raise UserFileError(f"{source} is not valid JSON: {error}.") from None
    normalize = cache(normalize_heading)
    keys = dict.fromkeys(key for record in records if isinstance(record, dict) for key in record)
    table, missing = _match_layout(list({normalize(key): key for key in keys}.values()), source, layouts)
    used_keys = keys if missing else {table.header[index] for index in table.column_indices.values()}
    if nested := _find_nested_key(records, used_keys):
        needed = ", ".join(either.split("|")[0] for either in table.layout.required)
        raise UserFileError(
            f"{source} is nested JSON: {nested[:40]!r} holds an object. It must be a list of flat objects, "
            f"one for each row, with a text for each of {needed}."
        )
    if missing and records:
        raise UserFileError(f"{source} is JSON, but not a list of objects with {' and '.join(missing)}.")
    selected = [normalize(table.header[index]) for index in table.column_indices.values()]

    def iter_rows() -> Rows:
        for number, record in enumerate(records, start=1):
            if isinstance(record, dict):
                values = dict(zip(map(normalize, record), record.values(), strict=True))
                yield number, [_format_cell(values.get(name)) for name in selected]
            else:
                table.skipped_lines[number] = "is not an object"

    return table, iter_rows()


def _find_nested_key(records: Sequence[Any], keys: Collection[str]) -> str | None:
    """Return one of `keys` under which one of the first records holds an object, or a list of them."""
    for record in records[:MAX_NESTING_CHECKS]:
        for key, value in record.items() if isinstance(record, dict) else ():
            if key in keys and isinstance(value[0] if value and isinstance(value, list) else value, dict):
                return str(key)
    return None


def _format_cell(value: object) -> str:
    """Return a JSON value as a cell's text: a list joined with spaces, and None as ""."""
    return " ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
