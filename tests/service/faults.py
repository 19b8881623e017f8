"""Known faults of the sources. A fault takes a request, and returns a response or None."""

import json
import re
import time
from dataclasses import replace
from itertools import repeat

from tests.service.faulty_sources import StreamedResponse
from windvane.demo.server import Response

HTML = b"<html><body>Request for future data</body></html>"
MIDDLE_INDEX, MIDDLE_GRIB = (".f021.idx", "-21h-oper-fc.index"), (".f021", "-21h-oper-fc.grib2")


def on_index(change):
    """Apply `change` to one middle step's index, so that a cycle fails only after it has begun."""
    return lambda request: change(request) if request.target.endswith(MIDDLE_INDEX) else None


def on_grib(change):
    return lambda request: change(request) if request.target.endswith(MIDDLE_GRIB) else None


def limit_to_model(model, fault):
    return lambda request: fault(request) if request.target.startswith(f"/{model.name}/") else None


def transform_body(change):
    return lambda request: replace(response := request.build_response(), body=change(response.body))


def replace_bytes(position, new):
    return transform_body(lambda body: body[:position] + new + body[position + len(new) :])


def shift_offsets(index):
    offset = rb'(?m)(^\d+:|"_offset": )(\d+)'
    return re.sub(offset, lambda match: b"%s%d" % (match[1], int(match[2]) + 17), index)


def truncate_response(request):
    response = request.build_response()
    return StreamedResponse(
        206, [response.body[:100]], {**response.headers, "Content-Length": str(len(response.body))}
    )


def serve_entire_file(request):
    return request.sources.build_response(request.target, "")


def replace_mirror_responses(response):
    return lambda request: response if request.target.startswith(("/gfs/", "/ifs/")) else None


def corrupt_bit(body):
    position = body.index(b"7777") - 2
    return body[:position] + bytes([body[position] ^ 0x80]) + body[position + 1 :]


def serve_other_cycle(request):
    return request.build_response(re.sub(r"20\d{6}", "20260101", request.target))


def serve_other_step(request):
    return request.build_response(request.target.replace("f021", "f024").replace("-21h", "-24h"))


def serve_v17_layout(request):
    if "/atmos/gfs." in request.target:
        return Response(404)
    old = re.sub(r"products/atmos/grib2/0p25/(.*)pres_a(.*)\.grib2", r"atmos/\1pgrb2\2", request.target)
    return request.build_response(old)


MIRROR_FAULTS = {
    "a stale index": (on_index(transform_body(shift_offsets)), "stale"),
    "GRIB without its index": (on_index(lambda _: Response(404)), "not there yet"),
    "an index without its GRIB": (on_grib(lambda _: Response(404)), "not there yet"),
    "403 for a step to come": (on_index(lambda _: Response(403, HTML)), "not there yet"),
    "an empty index": (on_index(lambda _: Response(200)), "f021"),
    "HTML for an index": (on_index(lambda _: Response(200, HTML)), "f021"),
    "an endless index": (on_index(lambda _: StreamedResponse(200, repeat(b"1:0:" * 9999))), "longer than"),
    "an empty object": (on_grib(lambda _: Response(416)), "empty"),
    "a cut reply": (on_grib(truncate_response), "cut short"),
    "an endless reply": (
        on_grib(lambda r: StreamedResponse(206, repeat(b"GRIB" * 9999), r.build_response().headers)),
        "longer",
    ),
    "200 for a range": (on_grib(serve_entire_file), "byte range"),
    "HTML for GRIB": (on_grib(transform_body(lambda body: HTML.ljust(len(body)))), "no GRIB"),
    "another step": (on_grib(serve_other_step), "f024"),
    "another cycle": (on_grib(serve_other_cycle), "2026-01-01"),
    "another centre's model": (on_grib(replace_bytes(21, (78).to_bytes(2))), "Offenbach"),
    "a flipped bit in the values": (on_grib(transform_body(corrupt_bit)), "f021"),
    "a damaged packing header": (on_grib(replace_bytes(148, b"\x7f\xff\xff\xff\x00\x03")), "f021"),
    "a section of no length": (on_grib(replace_bytes(37, bytes(4))), "f021"),
    "NOMADS's 302": (replace_mirror_responses(Response(302, b"Over Rate Limit")), "too often"),
    "an outage": (replace_mirror_responses(Response(503, HTML)), "out of service"),
}


def on_feed(change):
    return lambda request: change(request) if request.target.startswith(("/feed/metar", "/asos.py")) else None


def transform_entries(change):
    def inject(request):
        if request.target.startswith("/asos.py"):
            return Response(503)
        return Response(
            200,
            json.dumps(
                [entry | change(entry) for entry in json.loads(request.build_response().body)]
            ).encode(),
        )

    return on_feed(inject)


def set_wind(entry, direction_deg, speed_kt):
    raw = re.sub(r"\S+KT", f"{direction_deg:03d}{speed_kt:02d}KT", entry["rawOb"])
    return {"wdir": direction_deg, "wspd": speed_kt, "wgst": None, "rawOb": raw}


def simulate_stall(request):
    """Return the feed's reports from at least four hours ago."""
    if request.target.startswith("/asos.py"):
        return Response(503)
    hours = float(re.search(r"hours=([\d.]+)", request.target)[1])
    entries = json.loads(
        request.build_response(re.sub(r"hours=[\d.]+", f"hours={hours + 4}", request.target)).body
    )
    until = entries[0]["obsTime"] - 4 * 3600
    return Response(200, json.dumps([entry for entry in entries if entry["obsTime"] <= until]).encode())


def transform_text(change):
    return transform_entries(lambda entry: {"rawOb": change(set_wind(entry, 180, 30)["rawOb"], entry)})


def shift_report_time(text, entry):
    return re.sub(r"\d{6}Z", time.strftime("%d%H%MZ", time.gmtime(entry["obsTime"] - 3 * 86_400)), text)


def truncate_archive(rows):
    """Truncate the archive's response after `rows` rows, and empty the feed so that the archive is needed."""

    def inject(request):
        if request.target.startswith("/feed/metar"):
            return Response(204)
        return Response(200, b"".join(request.build_response().body.splitlines(keepends=True)[: 1 + rows]))

    return on_feed(inject)


FEED_FAULTS = {
    "stalled": on_feed(simulate_stall),
    "old text under a fresh time": transform_text(shift_report_time),
    "another station's text": transform_text(lambda text, entry: text.replace(entry["icaoId"], "EGLL")),
    "NIL": transform_text(lambda text, _: re.sub("Z .*", "Z NIL", text)),
    "empty": on_feed(lambda _: Response(204)),
    "throttled": on_feed(lambda _: Response(429)),
    "HTML": on_feed(lambda _: Response(200, HTML)),
    "cut JSON": on_feed(transform_body(lambda body: body[:-9])),
    "malformed entries": transform_entries(lambda _: {"obsTime": "soon", "rawOb": {}, "wspd": []}),
    "dated in the future": transform_entries(
        lambda e: set_wind(e, 180, 30) | {"obsTime": e["obsTime"] + 86_400}
    ),
}
STUCK_ANEMOMETER = transform_entries(lambda entry: set_wind(entry, 180, 23))
