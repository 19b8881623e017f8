from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.grib.factories import join_messages, make_message
from windvane.sources.grib.decoder import split_messages
from windvane.sources.grib.fields import GribError

U, V = make_message("10u"), make_message("10v")


@pytest.mark.parametrize(
    "content", [U + V, join_messages(U, V), b"\1\r\r\nHTXA50 KWBC\r\r\n" + U + b"\0" * 7 + V + b"\r\r\n\3"]
)
def test_each_field_becomes_its_own_message(content):
    assert list(split_messages(content)) == [U, V]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html>GRIB filter", "web page"),
        (b"BZh91AY", "compressed"),
        (b"\x89HDF\r\n", "NetCDF"),
        (b"time,u,v\n", "is not GRIB"),
        (U[:10], "cut short"),
        (U + V[:-1], "cut short"),
        (U + b"GR", "damaged after byte"),
        (U[:-4] + b"7778", "does not end where it says"),
        (U[:8] + b"\xff" * 8 + U[16:], "a message of over"),
        (U[:16] + b"\0\0\0\0" + U[20:], "sections are damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_cause(content, cause):
    with pytest.raises(GribError, match=cause):
        list(split_messages(content))


@given(
    st.sampled_from([U + V, join_messages(U, V)]),
    st.integers(0, 200),
    st.integers(0, 8),
    st.binary(max_size=8),
)
def test_corrupt_content_gives_complete_messages_or_an_error(content, position, removed, added):
    with suppress(GribError):
        for message in split_messages(content[:position] + added + content[position + removed :]):
            assert (message[:4], int.from_bytes(message[8:16]), message[-4:]) == (
                b"GRIB",
                len(message),
                b"7777",
            )
