from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.service.faulty_sources import FaultySources
from tests.service.harness import START, FakeClock
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import HOUR
from windvane.jobs.clock import ClockMonitor
from windvane.sources.http import SourceError, open_client


@pytest.fixture
def network():
    """Yield the local clock, three sources' clocks, the sources, the monitor, and a request function."""
    clock, clocks = FakeClock(), [FakeClock(), FakeClock(), FakeClock()]
    with ExitStack() as stack:
        sources = [
            stack.enter_context(FaultySources([find_airport("LPMA")], each_clock)) for each_clock in clocks
        ]
        http = stack.enter_context(open_client(trust_env=False))
        monitor = ClockMonitor(http, [source.url for source in sources], clock)
        yield clock, clocks, sources, monitor, lambda index: http.get(sources[index].url)


def test_source_with_wrong_date_is_outvoted_by_probed_hosts(network):
    _, clocks, sources, monitor, send_request = network
    assert not monitor.check()
    clocks[0].now += 20 * HOUR
    send_request(0)
    monitor.check()
    assert monitor.get_problem() is None
    assert [len(source.requests) for source in sources] == [1, 1, 0]


@pytest.mark.parametrize(
    ("hours", "expected"), [(-20, "20 h behind"), (20, "20 h ahead"), (-0.5, "30 minutes")]
)
def test_clock_jump_is_reported_until_corrected(network, hours, expected):
    clock, _, _, monitor, send_request = network
    for index in range(3):
        send_request(index)
    assert monitor.check()
    clock.now += hours * HOUR
    send_request(0)
    with pytest.raises(SourceError, match=f"clock is {expected}"):
        monitor.check()
    assert not monitor.is_confirmed()
    clock.now = START
    send_request(0)
    assert monitor.check()


def test_machine_suspension_is_no_clock_problem(network):
    clock, clocks, _, monitor, send_request = network
    send_request(1), send_request(2)
    for each_clock in (clock, *clocks):
        each_clock.now += 3 * HOUR
    assert monitor.get_problem() is None
    send_request(0)
    assert monitor.check()


@pytest.mark.parametrize(
    ("headers", "is_confirmed"),
    [({"Date": "Wed, 04 Mar 2026 07:00:00 GMT", "Age": "10800"}, True), ({"Date": "soon"}, False)],
)
def test_cached_response_or_malformed_date_is_no_clock_problem(network, headers, is_confirmed):
    _, _, sources, monitor, send_request = network
    sources[0].fault = lambda request: replace(request.build_response(), headers=headers)
    send_request(0)
    assert (monitor.get_problem(), monitor.is_confirmed()) == (None, is_confirmed)
