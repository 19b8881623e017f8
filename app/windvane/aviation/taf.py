"""Parse TAFs (WMO code form FM 51), and resolve which TAF and groups are in force at each time.

A part that may contain a surface wind is either parsed or listed in `Taf.unreadable`, never silently skipped.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import lru_cache

from windvane.aviation.metar import MISSING_WIND, parse_wind, sanitize_text
from windvane.aviation.weather import parse_weather, update_weather
from windvane.domain.records import Taf, TafGroup, Weather
from windvane.domain.times import DAY, HOUR, floor_time

MAX_VALIDITY = 30 * HOUR
# A TAF is valid for 30 h at most, from an hour or two after it is issued.
TAF_LOOKBACK = 33 * HOUR
# Increment it when the same text gives another result: stored TAFs are then parsed again.
PARSER_VERSION = 2

Period = tuple[datetime, datetime]

_PERIOD = r"(?P<start>\d{4})/(?P<end>\d{4})\b"
_WIND = r"(?:\d{3}|VRB)P?\d{2,3}(?:GP?\d{2,3})?"
_BULLETIN_PART = re.compile(r"\bPART \d+ OF \d+(?: PARTS)? ?")
_NEXT_TAF = re.compile(
    r"(?<!TAF)(?<!AMD)(?<!COR)(?<!RTD) "
    r"(?=TAF (?:(?:TAF|AMD|COR|RTD) )*[A-Z][A-Z0-9]{3} "
    r"|(?:(?:AMD|COR|RTD) )*[A-Z]{4} \d{6}Z (?:\d{4}/\d{4}|NIL|CNL))",
    re.ASCII,
)
_END_MARK_BEFORE_HEADING = re.compile(r"=\s*(?=[A-Z]{4} (?:\d{6}Z? )?\d{4}/\d{4} (?:\d{5}|VRB))")
_HEADING = re.compile(
    r"(?:(?:TAF|AMD|COR|RTD) )*(?P<icao>[A-Z][A-Z0-9]{3})\b(?: (?:AMD|COR|RTD|CC[A-Z]|AA[A-Z]|\d{6}Z?)\b)*"
    rf"(?: {_PERIOD})?",
    re.ASCII,
)
# A US remark on amendments, whose period is no change group.
_AMENDMENT_NOTE = re.compile(r" AMD (?:NOT SKED|LTD TO [A-Z ]+?) \d{4}/\d{4}")
_CANCELLED = re.compile(r"\b(?:CNL|CNCLD|CANCELL?ED)\b")
_NOT_ISSUED = re.compile(r"\b(?:NIL|NOT AVBL)\b")
_MISSING_SPACE = re.compile(
    r"(?<=\S)(?=BECMG|TEMPO|PROB\d\d|FM\d{6})|(?<=\d{4}/\d{4})(?=(?:\d{5}|VRB))|(?<=\dKT)(?!S\b)(?=\w)"
    r"|(?<=\d{4})(?=[+-]?(?:TS|SH|FZ|RA|SN|DZ)|VC)|(?<=[A-Z])(?=(?:FEW|SCT|BKN|OVC)\d{3})"
)
_WORD_BEFORE_PERIOD = re.compile(r"(?<!\S)(?!TEMPO|BECMG)([A-Z][A-Z0]{2,6}) ?(?=\d{4}/\d{4})", re.ASCII)
_KEYWORD_AFTER_PERIOD = re.compile(
    r"(?<!TEMPO )(?<!BECMG )(?<!INTER )(?<!PROB\d\d )\b(\d{4}/\d{4}) "
    r"(PROB\d\d TEMPO|PROB\d\d|TEMPO|BECMG) (?=\d{5}|VRB)"
)
_MISTYPED_UNIT = re.compile(
    rf"(?<!\S)({_WIND})(?:(?!(?:KTS?|MPS|KMH|Z)\b)([A-Z]{{1,3}})|(?<=G\d\d))(?!\S| (?:KT|MPS|KMH))", re.ASCII
)
# In New Zealand, the changes after `2000FT WIND` that give nothing but a wind are changes of that wind.
_WIND_ALOFT = re.compile(
    rf"\bWI?ND \d+ ?FT {_WIND}KT|\b\d+ ?FT WI?ND:? {_WIND}KT"
    rf"(?: (?:BECMG \d{{4}}/\d{{4}}|FM\d{{6}}) {_WIND}KT(?= BECMG| FM| QNH| RMK|$))*"
)
# US military TAFs give a later wind as a remark: `WND 32008KT AFT 1502`.
_WIND_REMARK = re.compile(rf" ?\bWI?ND (?P<wind>{_WIND}\w*)(?: AFT(?:ER)? (?P<time>\d{{4}}(?:\d\d)?)Z?\b)?")
# A period without a keyword starts a part too.
_CHANGE = re.compile(
    r"(?<!\S)(?:FM ?(?P<from>\d+)Z?"
    r"|(?:PROB ?(?P<probability>\d\d)\b(?: (?P<likely>TEMPO|INTER|BECMG))?|(?P<word>BECMG|TEMPO|INTER)"
    r"|(?=\d{4}/\d{4}))"
    rf"(?: ?{_PERIOD})?)(?!\S)",
    re.ASCII,
)
# Wind shear (WS020/05065KT) is a wind aloft. Six digits are a time, or a layer of icing or turbulence.
_WIND_LIKE = re.compile(
    r"(?<!\S)(?!WS)(?:(?:\d{3}|VRB)[\dPG]+ (?:KT|MPS|KMH)|\S*(?:KT|MPS|KMH|VRB|\dG\d)\S*"
    r"|[0-3]\d[05]\d\d(?:[^\s\d]\S*)?)(?!\S)",
    re.ASCII,
)


@lru_cache(maxsize=4000)  # the feed repeats each TAF at each poll
def parse_taf(icao: str, issued_at: datetime, text: str, period: Period | None = None) -> Taf:
    """Parse a TAF. `issued_at` gives the month, and `period` is the validity if `text` has none.

    An opening, FM or BECMG group ends where the next FM or BECMG with a wind starts. INTER is read as TEMPO.
    """
    raw = sanitize_text(text)
    tokens = _END_MARK_BEFORE_HEADING.sub(" TAF ", raw.upper()).replace("=", " ").replace(",", " ").split()
    normalized = _BULLETIN_PART.sub("", " ".join(tokens))
    heading, body = _select_airport_text(icao, normalized)
    stated = _parse_period(heading, issued_at) if heading else None
    body = _AMENDMENT_NOTE.sub("", _WIND_ALOFT.sub("", body) if "FT" in body else body)
    body, _, remarks = _repair_typos(body).partition(" RMK")
    parts = list(_split_groups(body))
    is_cancelled = bool(_CANCELLED.search(parts[0]))
    if (is_cancelled or _NOT_ISSUED.search(parts[0])) and not _WIND_LIKE.search(body):
        start, end = stated or (issued_at, issued_at + MAX_VALIDITY)
        return Taf(icao, issued_at, start, end, raw, (), withdrawn=True, is_cancelled=is_cancelled)

    valid = stated or period or (issued_at, issued_at + MAX_VALIDITY)
    groups: list[TafGroup] = []
    unreadable = []
    for index, part in enumerate(parts):
        if not _append_groups(groups, part, valid, is_opening=not index):
            unreadable.append(part or normalized)
    if _WIND_LIKE.search(remarks):
        unreadable.append(f"RMK{remarks}")
    return Taf(
        icao, issued_at, *valid, raw, tuple(_truncate_superseded(groups)), unreadable=tuple(unreadable)
    )


def _select_airport_text(icao: str, text: str) -> tuple[re.Match[str] | None, str]:
    """Return the heading and the body of `icao`'s TAF, or else of the first. `text` may hold several."""
    tafs = [(_HEADING.match(taf), taf) for taf in _NEXT_TAF.split(text)]
    selected = [(heading, taf) for heading, taf in tafs if heading and heading["icao"] == icao] or tafs[:1]
    bodies = (taf[heading.end() if heading else 0 :].strip() for heading, taf in selected)
    return selected[0][0], " ".join(dict.fromkeys(bodies))


def _repair_typos(body: str) -> str:
    """Separate glued words, and correct the keywords and units that have only one reading."""

    def repair_keyword(match: re.Match[str]) -> str:
        keywords = get_close_matches(match[1], ("TEMPO", "BECMG", "INTER"), n=1, cutoff=0.7)
        return f"{keywords[0]} " if keywords else match[0]

    def repair_unit(match: re.Match[str]) -> str:
        is_metric = ((match[2] or "").startswith("M") and match[2] != "MPH") or "MPS" in body
        return match[1] + ("MPS" if is_metric else "KT")

    body = _WORD_BEFORE_PERIOD.sub(repair_keyword, " ".join(map(_separate_words, body.split(" "))))
    return _MISTYPED_UNIT.sub(repair_unit, _KEYWORD_AFTER_PERIOD.sub(r"\2 \1 ", body))


@lru_cache(maxsize=10_000)  # the expression is slow, and most tokens recur
def _separate_words(token: str) -> str:
    """Insert the spaces that `token` lacks."""
    return _MISSING_SPACE.sub(" ", token.replace("PR0B", "PROB"))


def _split_groups(body: str) -> Iterator[str]:
    """Yield the text of the opening group, and then that of each change group."""
    start = 0
    for change in _CHANGE.finditer(body):
        yield body[start : change.start()].strip()
        start = change.start()
    yield body[start:].strip()


def _append_groups(groups: list[TafGroup], part: str, valid: Period, *, is_opening: bool) -> bool:
    """Append the groups of `part` to the earlier `groups`. Return False if a wind or weather is in doubt."""
    remarks = list(_WIND_REMARK.finditer(part)) if "ND " in part else []
    text = _WIND_REMARK.sub("", part) if remarks else part
    coded = _WIND_LIKE.findall(text)
    wind = parse_wind(coded[0].replace(" ", "")) if coded else None
    needs_wind = bool(coded) or is_opening or part.startswith("FM")
    follows_temporary = bool(groups) and not is_prevailing(groups[-1])
    if is_opening:
        group: TafGroup | None = TafGroup(None, None, *valid, None, *MISSING_WIND)
    else:
        group = _parse_change(part, valid, groups[-1] if follows_temporary else None)
    weather = parse_weather(text)
    if not group:
        return not (needs_wind or remarks or weather & ~Weather.CUMULONIMBUS)
    if group.change == "BECMG":
        weather = update_weather(next((g.weather for g in groups[::-1] if is_prevailing(g)), weather), text)
    if wind or weather or not needs_wind:
        times = group.start, group.end, group.becoming_until
        group = TafGroup(group.change, group.probability_pct, *times, *(wind or MISSING_WIND), weather)
        groups.append(group)
    later = [_parse_wind_remark(remark, group, valid) for remark in remarks]
    groups.extend(filter(None, later))
    # The keyword may have been BECMG, whose wind would outlast the period.
    is_keyword_missing = bool(coded) and not (is_opening or follows_temporary) and part[0].isdigit()
    return bool(wind or not needs_wind) and len(coded) < 2 and all(later) and not is_keyword_missing


def _parse_change(part: str, valid: Period, previous_temporary: TafGroup | None) -> TafGroup | None:
    """Parse a change group's type and times, but not its wind. Return None if they are invalid.

    A period without a keyword is a second period of `previous_temporary`, or else read as TEMPO.
    """
    if not (change := _CHANGE.match(part)):
        return None
    valid_from, valid_to = valid
    if change["from"]:
        start = _parse_day_time(change["from"], valid_from) if len(change["from"]) == 6 else None
        if not start or not valid_from - HOUR <= start <= valid_to:
            return None
        return TafGroup("FM", None, start, valid_to, None, *MISSING_WIND)
    period = _parse_period(change, valid_from)
    if not period or period[0] > valid_to or period[1] < valid_from:
        return None
    start, end = period
    if change["word"] == "BECMG":
        return TafGroup("BECMG", None, start, valid_to, end, *MISSING_WIND)
    if change["likely"] == "BECMG":  # it may last, but it ends no prevailing wind
        return TafGroup("PROB", int(change["probability"]), start, valid_to, None, *MISSING_WIND)
    kind: str | None = "PROB" if change["probability"] and not change["likely"] else "TEMPO"
    probability_pct = int(change["probability"]) if change["probability"] else None
    if previous_temporary and not (change["word"] or change["probability"]):
        kind, probability_pct = previous_temporary.change, previous_temporary.probability_pct
    return TafGroup(kind, probability_pct, start, end, None, *MISSING_WIND)


def _parse_wind_remark(remark: re.Match[str], parent: TafGroup, valid: Period) -> TafGroup | None:
    """Parse a `WND` remark with an `AFT` time as a change of `parent`'s wind.

    Return None if its wind or time is invalid.
    """
    wind = parse_wind(remark["wind"])
    start = _parse_day_time(remark["time"], valid[0]) if remark["time"] else None
    if not (wind and start and valid[0] <= start <= valid[1]):
        return None
    if is_prevailing(parent):
        return TafGroup("BECMG", None, start, valid[1], start, *wind, parent.weather)
    return TafGroup(parent.change, parent.probability_pct, start, valid[1], None, *wind)


def _truncate_superseded(groups: Sequence[TafGroup]) -> Iterator[TafGroup]:
    """End each group but TEMPO and PROB at the start of the next FM or BECMG that has a wind."""
    for index, group in enumerate(groups):
        successors = [
            later.start
            for later in groups[index + 1 :]
            if later.change in ("FM", "BECMG") and later.speed_ms is not None and later.start >= group.start
        ]
        is_temporary = group.change in ("TEMPO", "PROB")
        yield group if is_temporary or not successors else replace(group, end=min(successors))


def _parse_period(coded: re.Match[str], reference_time: datetime) -> Period | None:
    """Return the start and end of a matched period, or None if it is absent or invalid."""
    if not coded["start"]:
        return None
    start, end = (_parse_day_time(text, reference_time) for text in coded.group("start", "end"))
    return (start, end) if start and end and start < end else None


@lru_cache(maxsize=100)
def _map_nearby_days(reference_time: datetime) -> dict[int, datetime]:
    """Return the midnights from a day before `reference_time` to two days after, by day of the month."""
    midnights = (floor_time(reference_time, DAY) + days * DAY for days in range(-1, 3))
    return {midnight.day: midnight for midnight in midnights}


@lru_cache(maxsize=10_000)
def _parse_day_time(coded: str, reference_time: datetime) -> datetime | None:
    """Parse DDHH or DDHHMM within a few days of `reference_time`. The hour may be 24."""
    day, hour, minute = int(coded[:2]), int(coded[2:4]), int(coded[4:] or 0)
    midnight = _map_nearby_days(reference_time).get(day)
    if not midnight or hour > 24 or minute > 59:
        return None
    return midnight + timedelta(hours=hour, minutes=minute)


@dataclass(frozen=True, slots=True)
class TafInForce:
    """A period that `taf` covers and no newer TAF does. `end` is exclusive."""

    taf: Taf
    start: datetime
    end: datetime


@dataclass(frozen=True, slots=True)
class GroupInForce:
    taf: Taf
    group: TafGroup
    start: datetime
    end: datetime


def is_prevailing(group: TafGroup) -> bool:
    """Return whether `group` gives the prevailing conditions, unlike TEMPO and PROB."""
    return group.change in (None, "FM", "BECMG") and not group.probability_pct


def resolve_tafs_in_force(tafs: Sequence[Taf]) -> list[TafInForce]:
    """Split time into consecutive periods, each with the newest TAF that covers it. NIL covers none."""
    periods: list[TafInForce] = []
    for taf in sorted(tafs, key=lambda taf: taf.issued_at):
        start, end = taf.valid_from, taf.valid_to
        if taf.withdrawn and not taf.is_cancelled:
            continue
        if taf.is_cancelled:  # it may have no period, and it cancels every earlier TAF
            start, end = min(start, taf.issued_at), max([end, *(older.end for older in periods)])
        periods = [
            TafInForce(older.taf, *remainder)
            for older in periods
            for remainder in ((older.start, min(older.end, start)), (max(older.start, end), older.end))
            if remainder[0] < remainder[1]
        ] + [TafInForce(taf, start, end)] * (start < end)
    return sorted(periods, key=lambda period: period.start)


def iter_groups_in_force(periods: Sequence[TafInForce]) -> Iterator[GroupInForce]:
    """Yield each group with the period in which its wind applies."""
    for period in periods:
        groups = () if period.taf.withdrawn else period.taf.groups
        for index, group in enumerate(groups):
            start = max(group.start, period.start)
            end = min(_find_group_end(group, groups[index + 1 :]), period.end)
            if start < end:
                yield GroupInForce(period.taf, group, start, end)


def iter_weather_in_force(periods: Sequence[TafInForce]) -> Iterator[GroupInForce]:
    """Yield each group that has weather, with the period in which that applies.

    Prevailing weather lasts until the next prevailing group is fully established, with or without a wind.
    """
    for period in periods:
        groups = period.taf.groups
        for index, group in enumerate(groups):
            if not group.weather:
                continue
            end = group.end
            if is_prevailing(group):
                later = (g for g in groups[index + 1 :] if is_prevailing(g) and g.start >= group.start)
                end = min((g.becoming_until or g.start for g in later), default=period.taf.valid_to)
            if (start := max(group.start, period.start)) < (end := min(end, period.end)):
                yield GroupInForce(period.taf, group, start, end)


def _find_group_end(group: TafGroup, later: tuple[TafGroup, ...]) -> datetime:
    """Return when `group` ends. A prevailing wind lasts until a later one is fully established."""
    end = group.end
    if is_prevailing(group) and group.speed_ms is not None:
        for following in filter(is_prevailing, later):
            if following.speed_ms is not None:
                return max(end, following.becoming_until or following.start)
            end = max(end, following.end)
    return end
