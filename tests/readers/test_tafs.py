import pytest

from windvane.domain.errors import UserFileError
from windvane.readers.tafs import read_tafs

ROWS = [
    "2026-06-04T17:20Z,TAF AMD KOKC 041720Z 0417/0518 27020G30KT P6SM VCTS BKN050CB",
    "2026-06-04T11:20Z,TAF KOKC 041120Z 0412/0512 18010KT P6SM SKC",
    "2026-06-04T11:00Z,TAF EHAM 041100Z 0412/0518 24015KT 9999 FEW030",
]


def read_text(tmp_path, text, icaos=("KOKC",), encoding="utf-8"):
    (path := tmp_path / "tafs.csv").write_text(text, encoding)
    return read_tafs(path, icaos)


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_tafs_are_sorted_and_assigned_to_their_airports(tmp_path, separator, encoding):
    text = "\r\n".join(["Issued,TAF", *ROWS]).replace(",", separator)
    tafs = read_text(tmp_path, text, ["KOKC", "EHAM", "LPMA"], encoding)
    hours = {icao: [taf.valid_from.hour for taf in items] for icao, items in tafs.items()}
    assert hours == {"KOKC": [12, 17], "EHAM": [12], "LPMA": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(ROWS), "needs a header with issued and taf"),
        (f"issued,taf\n{ROWS[2]}", "no TAF for KOKC, only for EHAM"),
        ("issued,taf\n2026-06-04,TAF KOKC 041720Z 0417/0518 27020KT", "no time of day"),
    ],
)
def test_unusable_file_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(UserFileError, match=message):
        read_text(tmp_path, text)
