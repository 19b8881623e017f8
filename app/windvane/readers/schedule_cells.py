"""Parses the cells of a schedule that are not times: airports, runways, statuses and weekdays."""

import re
from functools import lru_cache

from windvane.aviation.metar import sanitize_text
from windvane.domain.airport_directory import get_time_zone_name, to_icao
from windvane.domain.airports import parse_runway_end
from windvane.domain.errors import UserFileError
from windvane.domain.schedule import EVERY_DAY, StatedStatus

MAX_ALTERNATES = 10
MAX_NAME_LENGTH = 60
WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_FALSE_VALUES = ("0", "0.0", "false", "no", "n")

# Each matches a status's words, without any time that follows them. No two differ by one typing error.
_STATUSES: dict[StatedStatus | None, str] = {
    "cancelled": "cancell?ed( .*)?|cancel|canc|cnl|cncl|cnx|cnld|cx|cxl|cxld|cxd",
    "arrived": "(diverted )?(arrived|landed)( .*)?|arr|arrd|lnd|ldd|on blocks?|in blocks?|completed?"
    "|(first|last) bag|baggage.*",
    "diverted": "diverted( .*)?|diverting( .*)?|diversion|div|dvt|dvtd|redirected",
    "departed": "departed( .*)?|dep|depd|airborne|en ?route( .*)?|in ?(air|flight)|took off|approach(ing)?"
    "|on approach|landing|holding",
    "held": "(.* )?delayed( .*)?|delay|dly|dlyd|dla|del|late|(now )?boarding|boarded|brd|check ?in( .*)?"
    "|(go to )?gate( .*)?|(final|last) call|taxi(ing)?( out)?|push ?back|off blocks?|de ?icing|on hold"
    "|not departed|next info.*|returned to (gate|stand)|postponed",
    None: "scheduled( on time)?|sched|sch|skd|planned|plan|on ?time|on schedule|expected|exp|estimated|est"
    "|early|confirmed|ok|active|open|filed|released|operating|rescheduled|retimed|new time|unknown",
}


def sanitize_name(cell: str | None) -> str | None:
    """Return `cell` as printable text of at most `MAX_NAME_LENGTH`, or None if it is empty."""
    return sanitize_text(cell[:MAX_NAME_LENGTH]) if cell else None


@lru_cache(maxsize=4096)
def parse_airport(cell: str) -> str:
    """Return the ICAO code of `FNC`, `Funchal (FNC/LPMA)` or `FNC - Funchal`, or else the upper-case text."""
    text = sanitize_text(cell[: 2 * MAX_NAME_LENGTH]).removesuffix(".") or "."
    for scope in (*re.findall(r"[(\[]([^()\[\]]*)", text), text):
        parts = map(str.strip, re.split(r"[()\[\]/,:]| [-\u2013] ", scope))
        # Only capitals: the name Faro is also an ICAO code.
        codes = {to_icao(part) for part in parts if part.isupper() and get_time_zone_name(to_icao(part))}
        if len(codes) == 1:
            return codes.pop()
    return to_icao(text[:MAX_NAME_LENGTH])


@lru_cache(maxsize=4096)
def parse_alternates(text: str) -> tuple[str, ...]:
    """Return the distinct airports that `text` lists, and reject more than `MAX_ALTERNATES`."""
    entries = re.findall(r"[^,;|+()]*\([^()]*\)|[^\s,;/|+]+" if "(" in text else r"[^\s,;/|+]+", text)
    if len(alternates := dict.fromkeys(map(parse_airport, entries))) > MAX_ALTERNATES:
        raise UserFileError(f"This row has over {MAX_ALTERNATES} alternates.")
    return tuple(alternates)


def parse_runway(cell: str) -> str | None:
    """Return the name of one runway end, or None if `cell` is none."""
    end = parse_runway_end(re.sub(r"(?i)^(runway|rwy?)| |\.0$", "", cell[:MAX_NAME_LENGTH]))
    return end[0] if end else None


@lru_cache(maxsize=1024)
def parse_status(cell: str) -> StatedStatus | None:
    """Return what a status says, or None if it says nothing of the flight's progress."""
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=\d)z", "", cell[:MAX_NAME_LENGTH].lower())))
    words = words.removeprefix("flight ").removesuffix(" at")
    return next(
        (status for status, pattern in _STATUSES.items() if re.fullmatch(pattern, words)), "unreadable"
    )


def parse_diversion(cell: str, status: str) -> str | None:
    """Return the airport under `diverted_to`, or else that of a status such as "Diverted to FNC"."""
    if cell.lower() not in ("", *_FALSE_VALUES):
        return parse_airport(cell)
    match = re.match(r"(?i)divert(?:ed|ing)\W+(?:to )?(.+)", status)
    return icao if match and get_time_zone_name(icao := parse_airport(match[1])) else None


def parse_active(cell: str) -> bool:
    """Parse a cell of the `active` column as a boolean, or raise `UserFileError`."""
    if (text := cell.lower()) in (*_FALSE_VALUES, "off", "inactive", "disabled"):
        return False
    if text in ("1", "1.0", "-1", "true", "yes", "y", "x", "on", "active", "enabled"):
        return True
    raise UserFileError(f"The cell {cell[:40]!r} under active is neither 1 nor 0.")


@lru_cache(maxsize=1024)
def parse_weekdays(cell: str) -> tuple[int, ...]:
    """Parse `67`, `1...5..`, `1-5`, `Mon-Fri`, `0000011`, `X67` (except) or `daily` into ISO weekdays."""
    text = cell[:MAX_NAME_LENGTH].upper().replace("\u2026", "...")
    if text in ("DAILY", "D", "ALL", "EVERY DAY"):
        return EVERY_DAY
    for number, name in enumerate(WEEKDAYS, start=1):
        text = re.sub(rf"\b{name}[A-Z]*", str(number), text)
    if re.fullmatch(r"[01]{2,7}|[YN]{7}", text):  # A spreadsheet drops the leading zeros of 0000011.
        text = "".join(str(day) for day, flag in enumerate(text.zfill(7), start=1) if flag in "1Y")
    # In 1-3-5-- and 12-4567, each day stands at its own position, and a dash is a day off.
    is_positional = len(text) == 7 and all(char in f"{day}-" for day, char in enumerate(text, start=1))
    if not is_positional:
        text = re.sub(r"([1-7]) ?[-\u2013] ?([1-7])", _expand_range, text)
    days = {int(digit) for digit in re.findall("[1-7]", text)}
    days = set(EVERY_DAY) - days if text.startswith("X") and days else days
    if not days or not re.fullmatch(r"X?[0-7 .,;/_-]+", text):
        raise UserFileError(
            f"The days {cell[:40]!r} are not ISO weekdays, such as 67 or 1...5.. (Monday is 1)."
        )
    return tuple(sorted(days))


def _expand_range(match: re.Match[str]) -> str:
    """Expand a matched range of ISO weekdays to its digits, wrapping after Sunday: 6-1 gives "671"."""
    first, last = int(match[1]), int(match[2])
    return "".join(str((first + offset - 1) % 7 + 1) for offset in range((last - first) % 7 + 1))
